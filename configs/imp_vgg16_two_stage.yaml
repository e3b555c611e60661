# IMP as later papers run it ("IMP+"): three rounds on the detections of detector_vgg16.yaml.
_BASE_: base/two_stage_vgg16.yaml
OUTPUT_DIR: output/imp_vgg16_two_stage
MODEL:
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 64
    POSITIVE_FRACTION: 1.0
  SCENE_GRAPH:
    HEAD: IMPHead
    NODES: detections
    RELABEL_DETECTIONS: True
    IMP:
      ITERATIONS: 3
      GEOMETRY: True
SOLVER:
  IMS_PER_BATCH: 6
  BASE_LR: 0.006
  EPOCHS: 15.0
  STEPS: [96000, 130000]
