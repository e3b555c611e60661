# The small-data recipe from the model zoo's COCO-Detection/faster_rcnn_R_50_FPN_3x. All of it trains: use a GPU.
_BASE_: base/small_data.yaml
OUTPUT_DIR: output/small_data_faster_rcnn
MODEL:
  WEIGHTS: detectron2://COCO-Detection/faster_rcnn_R_50_FPN_3x/137849458/model_final_280758.pkl
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TRAIN: 1000
  ROI_HEADS:
    IN_FEATURES: [p2, p3, p4, p5]
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_SAMPLING_RATIO: 0
  SCENE_GRAPH:
    WEIGHTS_CLASSES: coco_2017_train
SOLVER:
  DETECTOR_LR_FACTOR: 0.025
  EMBEDDER_LR_FACTOR: 0.05
