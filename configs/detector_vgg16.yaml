# The first stage of the two-stage recipes: a Faster R-CNN on VG150's boxes.
_BASE_: base/vgg16.yaml
OUTPUT_DIR: output/detector_vgg16
MODEL:
  TIMM:
    FROZEN: False
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 256
    SCORE_THRESH_TEST: 0.01
  SCENE_GRAPH:
    # The frequency head adds next to nothing to training, and makes this model the FREQ baseline as well.
    HEAD: FrequencyHead
DATASETS:
  TRAIN: [vg150_detection_train]
  TEST: [vg150_val]
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.008
  MAX_GRAD_NORM: 5.0
  STEPS: [60000, 80000]
  MAX_ITER: 90000
  CHECKPOINT_PERIOD: 30000
