# The model behind `sgg-d2 predict` with no --model. docs/starter.md is its card.
_BASE_: base/starter_classes.yaml
OUTPUT_DIR: output/starter
MODEL:
  DETR:
    WEIGHTS: sgg_d2://starter/detector.safetensors
  SCENE_GRAPH:
    RELATION_WEIGHTS: sgg_d2://starter/relations.safetensors
# For fine-tuning.
DATASETS:
  HELD_OUT: 0.1
SOLVER:
  BASE_LR: 0.001
  MIN_ITER: 600
TEST:
  PREDICATES: ['on', in, has, wear, hold, ride, sit on, stand on, lie on, eat, look at, play with, next to, behind,
    in front of, above, under]
  SHOW_THRESHOLD: 0.08
  # For `--predicates`.
  TOGETHER: [['on', left of], ['on', right of], [behind, left of], [behind, right of], [in front of, left of],
    [in front of, right of]]
