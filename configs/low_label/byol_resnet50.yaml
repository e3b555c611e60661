# BYOL on Visual Genome's photographs, from ImageNet weights. The other configs here start from its result.
VERSION: 2
OUTPUT_DIR: output/low_label/byol_resnet50
MODEL:
  META_ARCHITECTURE: BYOL
  BACKBONE:
    NAME: TimmBackbone
  TIMM:
    NAME: resnet50.a1_in1k
    FROZEN: False
  RESNETS:
    NORM: BN
DATASETS:
  TRAIN: [datasets/vg]
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 128
  BASE_LR: 0.0003
  WEIGHT_DECAY: 0.01
  WEIGHT_DECAY_BIAS: 0.0
  MAX_ITER: 0
  EPOCHS: 50.0
  LR_SCHEDULER_NAME: WarmupCosineLR
