_BASE_: ../imp_vgg16.yaml
OUTPUT_DIR: output/imp_vgg16_no_messages
MODEL:
  SCENE_GRAPH:
    IMP:
      ITERATIONS: 0
