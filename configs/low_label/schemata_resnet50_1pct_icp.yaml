# BYOL + IC + ICP: 1% of the images, and the annotations of the others as triples.
_BASE_: schemata_resnet50_100pct.yaml
OUTPUT_DIR: output/low_label/schemata_resnet50_1pct_icp
DATASETS:
  LOW_LABEL:
    FRACTION: 0.01
SOLVER:
  TRIPLES_PER_BATCH: 256
  LR_SCHEDULER_NAME: WarmupCosineLR
