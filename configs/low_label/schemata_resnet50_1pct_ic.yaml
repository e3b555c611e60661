# BYOL + IC: 1% of the images, one pass and no triples.
_BASE_: schemata_resnet50_1pct_icp.yaml
OUTPUT_DIR: output/low_label/schemata_resnet50_1pct_ic
MODEL:
  SCENE_GRAPH:
    SCHEMATA:
      TRAIN_PASSES: 1
      TEST_PASSES: 1
DATASETS:
  LOW_LABEL:
    WITHHELD: none
