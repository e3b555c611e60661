# A narrow Schemata on a few hundred photographs and two CPU cores.
_BASE_: ../base/resnet18_cpu.yaml
OUTPUT_DIR: output/vrd/schemata_resnet18
MODEL:
  SCENE_GRAPH:
    HEAD: SchemataHead
    CONTEXT_PAIRS_PER_IMAGE: 1024
    SCHEMATA:
      WIDTH: 96
      LAYERS: 2
      OBJECT_DROPOUT: 0.1
      RAMP_ITERS: 200
