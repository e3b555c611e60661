# A narrow Neural Motifs on a few hundred photographs and two CPU cores.
_BASE_: ../base/resnet18_cpu.yaml
OUTPUT_DIR: output/vrd/motifs_resnet18
MODEL:
  SCENE_GRAPH:
    HEAD: MotifsHead
    MOTIFS:
      WIDTH: 64
      LABEL_DIM: 32
      OBJECT_LAYERS: 1
      EDGE_LAYERS: 1
      DROPOUT: 0.3
