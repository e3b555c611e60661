# The Transformer head on Scene-Graph-Benchmark's detector.
_BASE_: base/x101.yaml
OUTPUT_DIR: output/transformer_x101
MODEL:
  SCENE_GRAPH:
    HEAD: TransformerHead
