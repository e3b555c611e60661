# A short BYOL run for two CPU cores. Name the folder of images: DATASETS.TRAIN FOLDER
_BASE_: ../low_label/byol_resnet50.yaml
OUTPUT_DIR: output/vrd/byol_resnet18
SEED: 0
MODEL:
  TIMM:
    NAME: resnet18.a1_in1k
  BYOL:
    CROP_SIZE: 96
    HIDDEN_DIM: 1024
    MOMENTUM: 0.98
DATASETS:
  TRAIN: [datasets/vrd/sg_train_images]
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  IMS_PER_BATCH: 16
  EPOCHS: 3.0
  WARMUP_ITERS: 10
