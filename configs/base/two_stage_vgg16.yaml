# A relation head on a frozen detector, whose fc6 and fc7 it copies and tunes slowly.
_BASE_: vgg16.yaml
MODEL:
  WEIGHTS: output/detector_vgg16/model_final.pth
  ROI_HEADS:
    SCORE_THRESH_TEST: 0.01
  SCENE_GRAPH:
    FREEZE_DETECTOR: True
    NODES_PER_IMAGE: 64
INPUT:
  MIN_SIZE_TRAIN: [592]
  MAX_SIZE_TRAIN: 592
  MIN_SIZE_TEST: 592
  MAX_SIZE_TEST: 592
SOLVER:
  MAX_ITER: 0
  EMBEDDER_LR_FACTOR: 0.1
  MAX_GRAD_NORM: 5.0
  CHECKPOINT_PERIOD: 25000
