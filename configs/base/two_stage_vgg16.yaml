# A relation head on a frozen detector, whose fc6 and fc7 it copies and tunes slowly.
_BASE_: faster_rcnn_vgg16.yaml
MODEL:
  WEIGHTS: output/detector_vgg16/model_final.pth
  SCENE_GRAPH:
    FREEZE_DETECTOR: True
SOLVER:
  MAX_ITER: 0
  EMBEDDER_LR_FACTOR: 0.1
  CHECKPOINT_PERIOD: 25000
