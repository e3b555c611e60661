# Schemata as in its paper, on the frozen detector that detector_vgg16.yaml trains.
_BASE_: base/two_stage_vgg16.yaml
OUTPUT_DIR: output/schemata_vgg16
MODEL:
  SCENE_GRAPH:
    HEAD: SchemataHead
    CONTEXT_PAIRS_PER_IMAGE: 4096
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 12
  BASE_LR: 0.00012
  WEIGHT_DECAY: 0.01
  EPOCHS: 31.0
  STEPS: [96000, 130000]
