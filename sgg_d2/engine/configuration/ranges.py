"""The values that each config key can take."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ...config import FROM_DATA
from ...errors import MAX_OBJECTS_PER_IMAGE, InputError
from ...structures.relations import FOLDS
from .yaml_files import Settings

_TINY = 1e-12
_MAX_SIDE = 8192
_MAX_WIDTH = 16384

# The least and greatest value of the numbers in a key, by how its name ends. The first that fits counts.
_RANGES: dict[str, tuple[float, float]] = {
    r"SEED": (-1, 2**31),
    r"MIN_SIZE_(TRAIN|TEST)|PROPOSAL_GENERATOR\.MIN_SIZE": (0, _MAX_SIDE // 2),
    r"MAX_SIZE_(TRAIN|TEST)": (16, math.inf),
    r"CROP_SIZE": (16, _MAX_SIDE // 2),
    r"CROP\.SIZE|ANCHOR_GENERATOR\.SIZES": (0.01, _MAX_SIDE),
    r"ASPECT_RATIOS": (0.01, 100),
    r"ANGLES|IOU_LABELS|STAGES": (-360, 360),
    r"BOUNDARY_THRESH|DETECTIONS_PER_IMAGE": (-1, 1e6),
    r"RPN\.CONV_DIMS": (-1, _MAX_WIDTH),
    r"NODES_PER_IMAGE": (1, MAX_OBJECTS_PER_IMAGE),
    r"PAIR_PROPOSAL\.PAIRS": (1, MAX_OBJECTS_PER_IMAGE**2),
    r"CONTEXT_PAIRS_PER_IMAGE": (0, MAX_OBJECTS_PER_IMAGE**2),
    r"_PER_IMAGE(?<!KEYPOINTS_PER_IMAGE)|TOPK_(TRAIN|TEST)|SHOW_TOP_K|NUM_ITER": (1, 1e6),
    r"POOLER_RESOLUTION": (1, 64),
    r"SAMPLING_RATIO": (0, 16),
    r"TIMM\.STRIDE": (0, 128),
    r"NUM_WORKERS": (0, 256),
    r"(IMS|TRIPLES)_PER_BATCH": (1, 65536),
    r"GRAPHS_PER_BATCH|REFERENCE_WORLD_SIZE": (0, 65536),
    r"TUNED_LAYERS|ITERATIONS|NUM_FC|NUM_CONV|FREEZE_AT": (0, 64),
    r"LAYERS|PASSES|ATTENTION_HEADS": (1, 64),
    r"UNION_DIM|CELL_DIM": (0, _MAX_WIDTH),
    r"MEMBERS": (1, FOLDS),
    r"(PAIR_MLP|EXPERTS|NAMES)\.WIDTH": (4, _MAX_WIDTH // 4),
    r"WIDTH": (1, _MAX_WIDTH // 4),
    r"_DIMS?|CHANNELS|GROUPS?|NUM_KEYPOINTS|DILATION": (1, _MAX_WIDTH),
    r"LOW_LABEL\.FRACTION|BASE_LR|GAMMA": (_TINY, math.inf),
    r"PIXEL_STD|BBOX_REG_WEIGHTS|CLIP_VALUE|NORM_TYPE": (1e-6, 1e6),
    r"SOLVER\.MOMENTUM|OFFSET": (0, 1 - 1e-9),
    r"THRESH(_TEST)?|THRESHOLDS?|IOUS|FRACTION|DROPOUT|_RATE|MOMENTUM|SAMPLING|WARMUP_FACTOR": (0, 1),
    r"(INVERSE|PIXEL)_WEIGHT|MIN_GAIN|REWEIGHTING|DIRECT_EFFECT": (0, 1),
    r"HELD_OUT": (0, 0.5),
    r"CALIBRATION\.\w+": (-100, 100),
    r"WEIGHT_DECAY\w*|LOGIT_ADJUSTMENT": (0, 10),
    r"CHECKPOINT_PERIOD|MIN_ITER": (1, 1e12),
    r"_ITERS?|STEPS|PERIOD": (0, 1e12),
    r"PIXEL_MEAN": (-1e3, 1e3),
    r"": (0, 1e6),
}
_CHOICES = {
    "INPUT.FORMAT": ("BGR", "RGB"),
    "INPUT.MASK_FORMAT": ("polygon", "bitmask"),
    "INPUT.MIN_SIZE_TRAIN_SAMPLING": ("choice", "range"),
    "INPUT.CROP.TYPE": ("relative_range", "relative", "absolute", "absolute_range"),
    "DATALOADER.SAMPLER_TRAIN": ("TrainingSampler", "RepeatFactorTrainingSampler", "PredicateRepeatSampler"),
    "DATASETS.LOW_LABEL.WITHHELD": ("triples", "graphs", "none"),
    "MODEL.SCENE_GRAPH.NODES": ("given", "detections", "proposals"),
    "MODEL.RPN.BBOX_REG_LOSS_TYPE": ("smooth_l1", "giou", "diou", "ciou"),
    "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE": ("smooth_l1", "giou", "diou", "ciou"),
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": ("ROIAlignV2", "ROIAlign", "ROIPool"),
    "SOLVER.OPTIMIZER": ("SGD", "AdamW"),
    "SOLVER.WARMUP_METHOD": ("linear", "constant"),
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": ("value", "norm"),
    "TEST.PRECISION": ("fp32", "bf16", "fp16", "auto"),
}
# An example of each key whose default is empty.
_EXAMPLES: dict[str, Any] = {
    r"DATASETS\.\w+": ["data.json"],
    r"_CLASSES|TEST\.PREDICATES": ["name"],
    r"ALIASES": [["human", "person"]],
    r"TOGETHER\w*": [["on", "left of"]],
    r"CALIBRATION\.\w+": [1.0, 0.0],
    r"FPN\.IN_FEATURES": ["res2"],
    r"OKS_SIGMAS": [0.05],
    r"WEIGHT_DECAY_BIAS": 0.0,
}
_LENGTHS = {r"PIXEL_(MEAN|STD)": 3, r"(RPN|BOX_HEAD)\.BBOX_REG_WEIGHTS": 4, r"CROP\.SIZE|CALIBRATION\.\w+": 2}
_FROM_DATA = ("INPUT.MIN_SIZE_TRAIN", "INPUT.MIN_SIZE_TEST", "MODEL.ANCHOR_GENERATOR.SIZES", "TEST.SHOW_THRESHOLD")
_MAY_BE_EMPTY = ("SOLVER.STEPS", "INPUT.SIDE_WORDS")


def check_ranges(settings: Settings, defaults: Settings) -> None:
    """Raise an `InputError` for the first value of a key in `defaults` that is of the wrong form or out of range."""
    for key, default in defaults.items():
        if (value := settings.get(key, default)) == default or key == "TEST.EXPECTED_RESULTS":
            continue
        example = _lookup(_EXAMPLES, key, default) if default in (None, [], ()) else default
        if not _has_form(value, example) or len(_listed(value)) != _lookup(_LENGTHS, key, len(_listed(value))):
            raise InputError(f"{key} takes a value like {example!r:.60}, not {value!r:.80}")
        if value in ([], ()) and default and key not in _MAY_BE_EMPTY:
            raise InputError(f"{key} can't be empty")
        if key in _CHOICES and value not in _CHOICES[key]:
            raise InputError(f"{key} must be one of {', '.join(_CHOICES[key])}, not {value!r}")
        if key in _FROM_DATA and list(_numbers(value)) == [FROM_DATA]:
            continue
        low, high = _lookup(_RANGES, key, None)
        for number in _numbers(value):
            if not (low <= number <= high and abs(number) < 1e38):
                limits = "above 0" if low == _TINY else f"from {low:g}" + f" to {high:g}" * math.isfinite(high)
                raise InputError(f"{key} must be {limits}, not {value!r:.80}")
    if any(len(pair) != 2 or not all(pair) for pair in settings["INPUT.SIDE_WORDS"]):
        raise InputError("INPUT.SIDE_WORDS takes pairs of words, as in [[left, right]]")
    for key in ("TEST.TOGETHER", "TEST.TOGETHER_REVERSED"):
        if any(len(pair) != 2 for pair in settings[key]):
            raise InputError(f"{key} takes pairs of predicates, as in [[on, left of]]")
    if any(curve and curve[0] <= 0 for key, curve in settings.items() if key.startswith("TEST.CALIBRATION.")):
        raise InputError("the slopes in TEST.CALIBRATION must be above 0")
    if not all(_has_form(row, ["task", "metric", 1.0, 1.0], whole=True) for row in settings["TEST.EXPECTED_RESULTS"]):
        raise InputError("TEST.EXPECTED_RESULTS takes rows of task, metric, value and tolerance")


def _lookup(table: dict[str, Any], key: str, otherwise: Any) -> Any:
    return next((entry for pattern, entry in table.items() if re.search(f"(?:{pattern})$", key)), otherwise)


def _listed(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, list | tuple) else [value]


def _has_form(value: Any, example: Any, *, whole: bool = False) -> bool:
    """With `whole`, the example is a row whose entries each have their own form."""
    if not isinstance(example, list | tuple):
        return type(value) is type(example) or (type(value), type(example)) == (int, float)
    if not isinstance(value, list | tuple):
        return False
    if whole:
        return len(value) == len(example) and all(map(_has_form, value, example))
    if isinstance(example[0], list | tuple) and type(example[0][0]) is int:
        example = [[1.0]]  # Anchor sizes may be fractions.
    return all(entry not in ([], ()) and _has_form(entry, example[0]) for entry in value)


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, list | tuple):
        for entry in value:
            yield from _numbers(entry)
    elif type(value) in (int, float):
        yield value
