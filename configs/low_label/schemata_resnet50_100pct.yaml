# BYOL + IC + ICP with every label.
_BASE_: ../schemata_vgg16.yaml
OUTPUT_DIR: output/low_label/schemata_resnet50_100pct
MODEL:
  WEIGHTS: output/low_label/byol_resnet50/model_final.pth
  TIMM:
    NAME: resnet50.a1_in1k
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 3
  SCENE_GRAPH:
    DETECTOR: none
SOLVER:
  EMBEDDER_LR_FACTOR: 1.0
