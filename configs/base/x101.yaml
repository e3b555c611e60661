# A relation head on Scene-Graph-Benchmark's X-101-FPN detector, frozen. `sgg-d2 import-detector` writes its weights.
_BASE_: faster_rcnn_fpn.yaml
MODEL:
  WEIGHTS: output/detector_x101.pth
  PIXEL_MEAN: [102.9801, 115.9465, 122.7717]
  RESNETS:
    DEPTH: 101
    NUM_GROUPS: 32
    WIDTH_PER_GROUP: 8
    STRIDE_IN_1X1: False
  ANCHOR_GENERATOR:
    NAME: LegacyAnchorGenerator
    ASPECT_RATIOS: [[0.23232838, 0.63365731, 1.28478321, 3.15089189]]
    OFFSET: 0.5
  PROPOSAL_GENERATOR:
    NAME: LegacyRPN
  RPN:
    PRE_NMS_TOPK_TRAIN: 6000
    PRE_NMS_TOPK_TEST: 6000
  ROI_HEADS:
    NAME: LegacySceneGraphROIHeads
  ROI_BOX_HEAD:
    POOLER_TYPE: ROIAlign
    FC_DIM: 4096
  SCENE_GRAPH:
    FREEZE_DETECTOR: True
  # One image's pyramid takes 50 MB, so no cache could hold a useful share of VG150.
  FEATURE_CACHE:
    GIGABYTES: 0.0
