# The first stage of the two-stage recipes: a Faster R-CNN on VG150's boxes.
_BASE_: base/faster_rcnn_vgg16.yaml
OUTPUT_DIR: output/detector_vgg16
MODEL:
  TIMM:
    FROZEN: False
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 256
  SCENE_GRAPH:
    # The frequency head adds next to nothing to training, and makes this model the FREQ baseline as well.
    HEAD: FrequencyHead
    SHARE_BOX_HEAD: True
DATASETS:
  TRAIN: [vg150_detection_train]
  TEST: [vg150_val]
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.008
  STEPS: [60000, 80000]
  MAX_ITER: 90000
  CHECKPOINT_PERIOD: 30000
