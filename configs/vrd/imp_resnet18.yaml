# IMP on a few hundred photographs and two CPU cores. The head trains on true boxes, and a detector beside it.
_BASE_: ../base/resnet18_cpu.yaml
OUTPUT_DIR: output/vrd/imp_resnet18
MODEL:
  SCENE_GRAPH:
    HEAD: IMPHead
    IMP:
      WIDTH: 256
