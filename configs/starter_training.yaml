# Trains the starter model's relation head, on labels and boxes alone. docs/starter.md has the full command.
_BASE_: schemata_triples.yaml
OUTPUT_DIR: output/starter
MODEL:
  SCENE_GRAPH:
    PAIRS_PER_IMAGE: 1024
    POSITIVE_FRACTION: 0.5
    SCHEMATA:
      FULL_GEOMETRY: True
      TEXT_ENCODER: sentence-transformers/all-MiniLM-L6-v2
      LABEL_DROPOUT: 0.05
TEST:
  TASKS: [predcls]
SOLVER:
  GRAPHS_PER_BATCH: 16
  EPOCHS: 8.0
