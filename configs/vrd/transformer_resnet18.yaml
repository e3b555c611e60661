# A narrow Transformer head on a few hundred photographs and two CPU cores.
_BASE_: ../base/resnet18_cpu.yaml
OUTPUT_DIR: output/vrd/transformer_resnet18
MODEL:
  SCENE_GRAPH:
    HEAD: TransformerHead
    TRANSFORMER:
      WIDTH: 96
      LABEL_DIM: 32
      OBJECT_LAYERS: 1
      EDGE_LAYERS: 1
      ATTENTION_HEADS: 4
      DROPOUT: 0.2
