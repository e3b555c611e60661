# The first stage of the R50-FPN pair: the model zoo's COCO Faster R-CNN, fine-tuned to VG150's boxes.
_BASE_: base/faster_rcnn_fpn.yaml
OUTPUT_DIR: output/detector_r50_fpn
MODEL:
  WEIGHTS: detectron2://COCO-Detection/faster_rcnn_R_50_FPN_3x/137849458/model_final_280758.pkl
  SCENE_GRAPH:
    WEIGHTS_CLASSES: coco_2017_train
    # The frequency head adds next to nothing to training, and makes this model the FREQ baseline as well.
    HEAD: FrequencyHead
    SHARE_BOX_HEAD: True
DATASETS:
  TRAIN: [vg150_detection_train]
  TEST: [vg150_val]
SOLVER:
  STEPS: [30000, 45000]
  MAX_ITER: 50000
