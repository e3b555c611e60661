# VGG-16 on VG150: frozen convolutions up to conv5_3, and fc6 and fc7 on pooled boxes.
_BASE_: scene_graph.yaml
MODEL:
  TIMM:
    NAME: vgg16.tv_in1k
    STAGES: [4]
  ANCHOR_GENERATOR:
    SIZES: [[32, 64, 128, 256, 512]]
  RPN:
    IN_FEATURES: [stage4]
    POST_NMS_TOPK_TEST: 300
  ROI_HEADS:
    IN_FEATURES: [stage4]
  ROI_BOX_HEAD:
    NAME: TimmFCHead
DATASETS:
  TRAIN: [vg150_train]
  TEST: [vg150_test]
INPUT:
  MIN_SIZE_TRAIN: [600]
  MAX_SIZE_TRAIN: 1000
  MIN_SIZE_TEST: 600
  MAX_SIZE_TEST: 1000
