# What both stages of the two-stage recipes share: the image size, and Neural Motifs' way from detections to nodes.
_BASE_: vgg16.yaml
MODEL:
  ROI_HEADS:
    SCORE_THRESH_TEST: 0.01
    NMS_THRESH_TEST: 0.3
  SCENE_GRAPH:
    NODE_NMS_THRESH: 1.0
    ONE_LABEL_PER_BOX: True
    NODES_PER_IMAGE: 64
INPUT:
  MIN_SIZE_TRAIN: [592]
  MAX_SIZE_TRAIN: 592
  MIN_SIZE_TEST: 592
  MAX_SIZE_TEST: 592
SOLVER:
  MAX_GRAD_NORM: 5.0
TEST:
  DETECTIONS_PER_IMAGE: 1000
