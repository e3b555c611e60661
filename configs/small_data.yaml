# The recipe for a few hundred annotated photographs and no GPU. Name your data:
#   DATASETS.TRAIN train.json DATASETS.TEST test.json
_BASE_: base/resnet18_cpu.yaml
OUTPUT_DIR: output/small_data
MODEL:
  TIMM:
    NAME: vit_small_patch14_dinov2.lvd142m
    STAGES: [11]
  RPN:
    IN_FEATURES: [stage11]
  ROI_HEADS:
    IN_FEATURES: [stage11]
  ROI_BOX_HEAD:
    DROPOUT: 0.5
  SCENE_GRAPH:
    HEAD: PairMLPHead
    PAIRS_PER_IMAGE: 48
    POSITIVE_FRACTION: 1.0
    CONTEXT_PAIRS_PER_IMAGE: 160
SOLVER:
  BASE_LR: 0.003
  EPOCHS: 20.0
  MIN_ITER: 300
DATASETS:
  TRAIN: []
  TEST: []
