# PE-Net on Scene-Graph-Benchmark's detector.
_BASE_: base/x101.yaml
OUTPUT_DIR: output/penet_x101
MODEL:
  SCENE_GRAPH:
    HEAD: PENetHead
    PAIRS_PER_IMAGE: 512
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.008
  STEPS: [28000, 48000]
  MAX_ITER: 60000
