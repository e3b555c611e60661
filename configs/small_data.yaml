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
  SCENE_GRAPH:
    HEAD: PairMLPHead
    PAIRS_PER_IMAGE: 512
    POSITIVE_FRACTION: 0.5
DATASETS:
  TRAIN: []
  TEST: []
