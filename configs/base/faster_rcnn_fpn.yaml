# A Faster R-CNN with a feature pyramid on VG150, with Scene-Graph-Benchmark's sizes and its way to nodes.
_BASE_: scene_graph.yaml
MODEL:
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TRAIN: 1000
  ROI_HEADS:
    IN_FEATURES: [p2, p3, p4, p5]
    BATCH_SIZE_PER_IMAGE: 256
    SCORE_THRESH_TEST: 0.01
    NMS_THRESH_TEST: 0.3
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
  SCENE_GRAPH:
    NODE_NMS_THRESH: 1.0
    ONE_LABEL_PER_BOX: True
    NODES_PER_IMAGE: 80
    PAIRS_PER_IMAGE: 1024
DATASETS:
  TRAIN: [vg150_train]
  TEST: [vg150_test]
INPUT:
  MIN_SIZE_TRAIN: [600]
  MAX_SIZE_TRAIN: 1000
  MIN_SIZE_TEST: 600
  MAX_SIZE_TEST: 1000
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.016
  MAX_GRAD_NORM: 5.0
  STEPS: [10000, 16000]
  MAX_ITER: 20000
TEST:
  DETECTIONS_PER_IMAGE: 1000
