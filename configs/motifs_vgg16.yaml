# Neural Motifs on the frozen detector that detector_vgg16.yaml trains.
_BASE_: base/two_stage_vgg16.yaml
OUTPUT_DIR: output/motifs_vgg16
MODEL:
  SCENE_GRAPH:
    HEAD: MotifsHead
SOLVER:
  IMS_PER_BATCH: 6
  BASE_LR: 0.006
  EPOCHS: 15.0
  STEPS: [96000, 130000]
