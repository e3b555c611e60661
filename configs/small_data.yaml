# The recipe for a few hundred annotated photographs and no GPU: DETR and DINOv2, both pretrained. Name your data:
#   DATASETS.TRAIN train.json DATASETS.TEST test.json
_BASE_: base/small_data.yaml
OUTPUT_DIR: output/small_data
MODEL:
  TIMM:
    NAME: vit_small_patch14_dinov2.lvd142m
    STAGES: [11]
    STRIDE: 24
  FEATURE_CACHE:
    GIGABYTES: 3.5
    HALF: True
  DETR:
    TUNE: True
    CELL_DIM: 128
  RPN:
    IN_FEATURES: [stage11]
  ROI_HEADS:
    IN_FEATURES: [stage11]
  ROI_BOX_HEAD:
    NAME: DropoutFCHead
    POOLER_RESOLUTION: 2
    POOLER_SAMPLING_RATIO: 4
    FC_DIM: 256
    DROPOUT: 0.5
  SCENE_GRAPH:
    DETECTOR: facebook/detr-resnet-50
DATALOADER:
  NUM_WORKERS: 0
TEST:
  PRECISION: auto
