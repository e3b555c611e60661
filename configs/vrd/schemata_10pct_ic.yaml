# IC alone on a tenth of the photographs.
_BASE_: schemata_10pct_icp.yaml
OUTPUT_DIR: output/vrd/schemata_10pct_ic
MODEL:
  SCENE_GRAPH:
    SCHEMATA:
      TRAIN_PASSES: 1
      TEST_PASSES: 1
DATASETS:
  LOW_LABEL:
    WITHHELD: none
