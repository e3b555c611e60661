# Trains the starter model's relation head. docs/starter.md has the commands.
_BASE_: ../base/starter.yaml
OUTPUT_DIR: output/starter_relations
MODEL:
  SCENE_GRAPH:
    DETECTOR: none
    PAIRS_PER_IMAGE: 40
    ALIASES: []
DATASETS:
  TRAIN: [output/starter_data/vrd.json, output/starter_data/flickr.json]
  # VRD's graphs are the richest, so they are met twice as often.
  IMAGE_FREE: [output/starter_data/vrd_graphs.json, output/starter_data/vrd_graphs.json,
    output/starter_data/flickr_graphs.json, output/starter_data/vg_graphs.json]
INPUT:
  MIN_SIZE_TRAIN: [384]
SOLVER:
  IMS_PER_BATCH: 12
  GRAPHS_PER_BATCH: 40
  MAX_ITER: 4400
