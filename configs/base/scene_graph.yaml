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
