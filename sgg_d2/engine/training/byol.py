"""Pre-training a backbone on unlabelled images."""

import hashlib
import logging
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import build_detection_train_loader
from detectron2.modeling import build_model
from torch import nn

from ...data.images import image_size, list_images
from ...data.views import TwoViewMapper
from ...errors import InputError
from ..building import refusing_bad_settings
from .base import SafeTrainer

logger = logging.getLogger(__name__)


class BYOLTrainer(SafeTrainer):
    """Trains on the images in the folders that DATASETS.TRAIN names."""

    def read_data(self, cfg: CfgNode) -> tuple[int, str]:
        self._files = [path for folder in cfg.DATASETS.TRAIN for path in _readable_images(Path(folder).expanduser())]
        if not self._files:
            raise InputError(f"DATASETS.TRAIN must name folders with images in them, not {cfg.DATASETS.TRAIN}")
        if cfg.DATASETS.TEST:
            raise InputError("BYOL has nothing to evaluate: leave DATASETS.TEST empty")
        digest = hashlib.sha256(ascii([path.name for path in self._files]).encode()).hexdigest()
        return math.ceil(len(self._files) / cfg.SOLVER.IMS_PER_BATCH), digest

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        with refusing_bad_settings():
            return build_model(cfg)

    def build_train_loader(self, cfg: CfgNode) -> Iterable[list[dict[str, Any]]]:
        return build_detection_train_loader(
            [{"file_name": str(path)} for path in self._files],
            mapper=TwoViewMapper(crop_size=cfg.MODEL.BYOL.CROP_SIZE, image_format=cfg.INPUT.FORMAT),
            total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
            aspect_ratio_grouping=False,
            num_workers=cfg.DATALOADER.NUM_WORKERS,
        )


def _readable_images(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; BYOL's DATASETS.TRAIN names folders of images")
    paths = []
    for path in list_images(folder)[0]:
        try:
            image_size(path, decode=True)
            paths.append(path)
        except InputError as error:
            # No annotation depends on it, and Visual Genome's own archives hold broken files.
            logger.warning(f"Left out: {error}")
    return paths
