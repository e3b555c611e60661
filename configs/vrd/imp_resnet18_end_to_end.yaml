# IMP as in its paper, on raw proposals with the paper's sampling, at a size for two CPU cores.
_BASE_: imp_resnet18.yaml
OUTPUT_DIR: output/vrd/imp_resnet18_end_to_end
MODEL:
  ANCHOR_GENERATOR:
    SIZES: [[64, 128, 256, 512]]
  RPN:
    PRE_NMS_TOPK_TRAIN: 1000
    POST_NMS_TOPK_TRAIN: 300
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 128
    SCORE_THRESH_TEST: 0.0
    NMS_THRESH_TEST: 0.4
  ROI_BOX_HEAD:
    CLS_AGNOSTIC_BBOX_REG: False
  SCENE_GRAPH:
    NODES: proposals
    # The paper's 0.3 would lose a shirt to its wearer.
    NODE_NMS_THRESH: 0.5
    NODES_PER_IMAGE: 50
    PAIRS_PER_IMAGE: 128
    POSITIVE_FRACTION: 0.5
    CONTEXT_PAIRS_PER_IMAGE: 256
# IMP reads no labels, so all depends on its recognising the objects, and many are under two cells across at 448.
INPUT:
  MIN_SIZE_TRAIN: [640]
  MAX_SIZE_TRAIN: 640
  MIN_SIZE_TEST: 640
  MAX_SIZE_TEST: 640
SOLVER:
  EPOCHS: 15.0
