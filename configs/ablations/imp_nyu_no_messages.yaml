_BASE_: ../imp_nyu.yaml
OUTPUT_DIR: output/imp_nyu_no_messages
MODEL:
  SCENE_GRAPH:
    IMP:
      ITERATIONS: 0
