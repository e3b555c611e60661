"""NYU Depth v2's support relations (Silberman et al., 2012), once `nyu_source` has prepared them."""

from pathlib import Path

from ...errors import InputError
from ...files import read_json
from ..dataset import GraphDataset
from . import coco


def read_split(folder: Path, split: str) -> GraphDataset:
    path = folder / f"{split}.json"
    if not path.exists():
        raise InputError(
            f"{path} is missing. Download nyu_depth_v2_labeled.mat, splits.mat, support_labels.mat and the "
            f"segmentation and support code from https://cs.nyu.edu/~fergus/datasets/indoor_seg_sup.html into "
            f"{folder}, then run `python datasets/prepare_nyu.py {folder}`"
        )
    return coco.read(path, read_json(path))
