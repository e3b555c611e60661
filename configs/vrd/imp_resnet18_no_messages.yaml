_BASE_: imp_resnet18.yaml
OUTPUT_DIR: output/vrd/imp_resnet18_no_messages
MODEL:
  SCENE_GRAPH:
    IMP:
      ITERATIONS: 0
