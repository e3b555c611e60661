# A narrow VCTree on a few hundred photographs and two CPU cores.
_BASE_: ../base/resnet18_cpu.yaml
OUTPUT_DIR: output/vrd/vctree_resnet18
MODEL:
  SCENE_GRAPH:
    HEAD: VCTreeHead
    VCTREE:
      WIDTH: 64
      LABEL_DIM: 32
      DROPOUT: 0.3
