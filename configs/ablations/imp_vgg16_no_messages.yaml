_BASE_: ../imp_vgg16.yaml
OUTPUT_DIR: output/imp_vgg16_no_messages
MODEL:
  SCENE_GRAPH:
    # With no messages, an edge that has no loss changes nothing.
    CONTEXT_PAIRS_PER_IMAGE: 0
    IMP:
      ITERATIONS: 0
