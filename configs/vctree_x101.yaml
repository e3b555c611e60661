# VCTree on Scene-Graph-Benchmark's detector.
_BASE_: base/x101.yaml
OUTPUT_DIR: output/vctree_x101
MODEL:
  SCENE_GRAPH:
    HEAD: VCTreeHead
SOLVER:
  IMS_PER_BATCH: 12
  BASE_LR: 0.12
  STEPS: [20000, 30000]
  MAX_ITER: 36000
