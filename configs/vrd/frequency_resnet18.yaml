# The frequency baseline. Only its object classifier and detector are trained.
_BASE_: ../base/resnet18_cpu.yaml
OUTPUT_DIR: output/vrd/frequency_resnet18
MODEL:
  SCENE_GRAPH:
    HEAD: FrequencyHead
