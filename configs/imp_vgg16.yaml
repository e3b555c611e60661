# Iterative Message Passing as in its paper, on VG150, from ImageNet weights. docs/imp.md lists the departures.
_BASE_: base/vgg16.yaml
OUTPUT_DIR: output/imp_vgg16
MODEL:
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 128
    POSITIVE_FRACTION: 0.5
    SCORE_THRESH_TEST: 0.0
    NMS_THRESH_TEST: 1.0
  SCENE_GRAPH:
    HEAD: IMPHead
    NODES: proposals
    NODE_NMS_THRESH: 0.3
    NODES_PER_IMAGE: 50
    PAIRS_PER_IMAGE: 128
    # A true relation is copied to every pair of proposals on its ends, which would leave no room for background.
    POSITIVE_FRACTION: 0.25
    # Background proposals need some edges too, or having one would give a real object away.
    CONTEXT_PAIRS_PER_IMAGE: 192
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 2
  BASE_LR: 0.0003
  EMBEDDER_LR_FACTOR: 0.05
  WEIGHT_DECAY: 0.0
  MAX_GRAD_NORM: 5.0
  WARMUP_ITERS: 50
  STEPS: [50000]
  MAX_ITER: 150000
  CHECKPOINT_PERIOD: 25000
