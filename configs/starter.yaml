# The model behind `sgg-d2 predict` with no --model: DETR's objects, related by their names and boxes.
_BASE_: base/starter_classes.yaml
MODEL:
  ROI_HEADS:
    SCORE_THRESH_TEST: 0.8
  SCENE_GRAPH:
    DETECTOR: facebook/detr-resnet-50
    RELATION_WEIGHTS: sgg_d2://starter/relations.safetensors
    NODE_NMS_THRESH: 0.7
INPUT:
  MIN_SIZE_TEST: 600
  MAX_SIZE_TEST: 1000
TEST:
  TASKS: [predcls, sgdet]
  SHOW_THRESHOLD: 0.2
