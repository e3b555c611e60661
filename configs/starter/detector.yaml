# Trains the starter model's detector of everyday things, and its rescorer. docs/starter.md has the commands.
_BASE_: ../base/starter.yaml
OUTPUT_DIR: output/starter_detector
MODEL:
  SCENE_GRAPH:
    # This run's relations are not kept.
    HEAD: FrequencyHead
DATASETS:
  # VRD's photographs have far more boxes, so they are met three times as often. A tenth is left for validation.
  TRAIN: ["output/starter_data/vrd.json[:90%]", "output/starter_data/vrd.json[:90%]",
    "output/starter_data/vrd.json[:90%]", output/starter_data/everyday_things.json]
SOLVER:
  MAX_ITER: 2400
