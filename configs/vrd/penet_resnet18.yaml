# A narrow PE-Net on a few hundred photographs and two CPU cores.
_BASE_: ../base/resnet18_cpu.yaml
OUTPUT_DIR: output/vrd/penet_resnet18
MODEL:
  SCENE_GRAPH:
    HEAD: PENetHead
    PENET:
      WIDTH: 128
      LABEL_DIM: 32
      DROPOUT: 0.1
