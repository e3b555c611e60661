# What the starter model shares with the two runs that train it: the small-data recipe, made lighter.
_BASE_: ../small_data.yaml
MODEL:
  DETR:
    KEEP_KNOWN: True
    TUNED_LAYERS: 3
  SCENE_GRAPH:
    HEAD: NamesHead
    CONTEXT_PAIRS_PER_IMAGE: 0
    INVERSE_WEIGHT: 0.0
    # VRD's words for COCO's classes.
    ALIASES: [[bag, backpack, handbag], [ball, sports ball], [bike, bicycle], [hydrant, fire hydrant], [monitor, tv],
      [phone, cell phone], [plant, potted plant], [sofa, couch], [table, dining table]]
DATASETS:
  HELD_OUT: 0.0
INPUT:
  MIN_SIZE_TRAIN: [432]
  MIN_SIZE_TEST: 432
