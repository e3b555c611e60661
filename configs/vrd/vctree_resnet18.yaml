# A narrow VCTree on a few hundred photographs and two CPU cores.
_BASE_: ../base/resnet18_cpu.yaml
OUTPUT_DIR: output/vrd/vctree_resnet18
MODEL:
  ROI_BOX_HEAD:
    # Its predicates all pass through the union's features, which it would learn by heart.
    DROPOUT: 0.6
  SCENE_GRAPH:
    HEAD: VCTreeHead
    VCTREE:
      WIDTH: 64
      LABEL_DIM: 32
      DROPOUT: 0.1
