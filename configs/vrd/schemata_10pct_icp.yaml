# IC + ICP on a tenth of the photographs, with the annotations of the others as triples.
_BASE_: schemata_resnet18.yaml
OUTPUT_DIR: output/vrd/schemata_10pct_icp
MODEL:
  SCENE_GRAPH:
    DETECTOR: none
DATASETS:
  LOW_LABEL:
    FRACTION: 0.1
SOLVER:
  IMS_PER_BATCH: 4
  MAX_ITER: 300
