# The IMP paper's support relations: the same head on NYU Depth v2's true regions.
_BASE_: imp_vgg16.yaml
OUTPUT_DIR: output/imp_nyu
MODEL:
  SCENE_GRAPH:
    NODES: given
    DETECTOR: none
    SELF_RELATIONS: True
    # Every region needs its best pair.
    PAIR_PROPOSAL:
      ENABLED: False
    # Support is annotated for every region, so every pair has a true answer.
    PAIRS_PER_IMAGE: 2048
    POSITIVE_FRACTION: 1.0
DATASETS:
  TRAIN: [nyu_support_train]
  TEST: [nyu_support_test]
SOLVER:
  STEPS: [10000]
  MAX_ITER: 15000
