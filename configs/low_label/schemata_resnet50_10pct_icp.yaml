# BYOL + IC + ICP: 10% of the images, and the annotations of the others as triples.
_BASE_: schemata_resnet50_100pct.yaml
OUTPUT_DIR: output/low_label/schemata_resnet50_10pct_icp
DATASETS:
  LOW_LABEL:
    FRACTION: 0.1
SOLVER:
  TRIPLES_PER_BATCH: 256
  LR_SCHEDULER_NAME: WarmupCosineLR
