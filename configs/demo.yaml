# IMP on generated scenes, for `make demo`. tools/demo.py draws the scenes and names them here.
_BASE_: base/resnet18_cpu.yaml
OUTPUT_DIR: output/demo/model
MODEL:
  TIMM:
    PRETRAINED: False
    FROZEN: False
    NAME: resnet10t
    STAGES: [2]
  RESNETS:
    NORM: BN
  ANCHOR_GENERATOR:
    SIZES: [[24, 34, 48]]
    ASPECT_RATIOS: [[1.0]]
  RPN:
    IN_FEATURES: [stage2]
    CONV_DIMS: [64]
    POST_NMS_TOPK_TRAIN: 40
    POST_NMS_TOPK_TEST: 60
  ROI_HEADS:
    IN_FEATURES: [stage2]
    BATCH_SIZE_PER_IMAGE: 32
    SCORE_THRESH_TEST: 0.3
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 1
    FC_DIM: 128
    POOLER_RESOLUTION: 4
    POOLER_SAMPLING_RATIO: 2
  SCENE_GRAPH:
    HEAD: IMPHead
    NODE_NMS_THRESH: 0.45
    IMP:
      WIDTH: 96
      GEOMETRY: True
DATASETS:
  TRAIN: []
  TEST: []
INPUT:
  MIN_SIZE_TRAIN: [128]
  MIN_SIZE_TEST: 128
SOLVER:
  IMS_PER_BATCH: 4
  MAX_ITER: 500
