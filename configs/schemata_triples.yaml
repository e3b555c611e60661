# Schemata from a file of triples alone, with no backbone. Name the file: DATASETS.TRAIN triples.csv
_BASE_: base/scene_graph.yaml
OUTPUT_DIR: output/schemata_triples
SEED: 0
MODEL:
  BACKBONE:
    NAME: ""
  SCENE_GRAPH:
    HEAD: SchemataHead
    DETECTOR: none
    SCHEMATA:
      WIDTH: 128
      LAYERS: 2
      TRAIN_PASSES: 2
      TEST_PASSES: 2
DATALOADER:
  NUM_WORKERS: 0
TEST:
  TASKS: [prior]
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.1
  MAX_GRAD_NORM: 5.0
  TRIPLES_PER_BATCH: 256
  MAX_ITER: 0
  EPOCHS: 15.0
  MIN_ITER: 300
  WARMUP_ITERS: 50
  LR_SCHEDULER_NAME: WarmupCosineLR
