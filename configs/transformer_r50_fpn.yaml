# The Transformer head on the frozen detector that detector_r50_fpn.yaml trains. Any other HEAD fits too.
_BASE_: base/faster_rcnn_fpn.yaml
OUTPUT_DIR: output/transformer_r50_fpn
MODEL:
  WEIGHTS: output/detector_r50_fpn/model_final.pth
  SCENE_GRAPH:
    FREEZE_DETECTOR: True
    HEAD: TransformerHead
  # One image's pyramid takes 50 MB, so no cache could hold a useful share of VG150.
  FEATURE_CACHE:
    GIGABYTES: 0.0
