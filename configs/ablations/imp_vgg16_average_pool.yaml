_BASE_: ../imp_vgg16.yaml
OUTPUT_DIR: output/imp_vgg16_average_pool
MODEL:
  SCENE_GRAPH:
    IMP:
      POOLING: average
