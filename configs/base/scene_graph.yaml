# What every scene graph config shares.
VERSION: 2
MODEL:
  META_ARCHITECTURE: SceneGraphRCNN
  BACKBONE:
    NAME: TimmBackbone
  ROI_HEADS:
    NAME: SceneGraphROIHeads
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 7
    POOLER_SAMPLING_RATIO: 2
  SCENE_GRAPH:
    PAIR_PROPOSAL:
      ENABLED: True
      # More than the papers ever relate or train on. With 0, every image has its pairs proposed.
      ABOVE_OBJECTS: 128
SOLVER:
  WEIGHT_DECAY_BIAS: 0.0
