"""A run's data, read once for all of a trainer's `build_*` class methods, which are given only a config."""

import logging
import os
from functools import cached_property
from typing import ClassVar
from weakref import WeakValueDictionary

from detectron2.config import CfgNode

from ...config import set_vocabulary
from ...data import GraphDataset
from ...data.dataset import some_of
from ...data.overlap import shared_images
from ...errors import InputError
from ...opencv import import_opencv
from ...structures import LabelCounts
from ..evaluation.results import Results
from ..evaluation.testing import load_test_set
from .data import TrainingData

logger = logging.getLogger(__name__)


class RunData:
    """While anything holds one, `of` finds it again from a config for the same data and output folder."""

    _held: ClassVar[WeakValueDictionary[str, "RunData"]] = WeakValueDictionary()

    def __init__(self, cfg: CfgNode) -> None:
        self._cfg = cfg
        self._test_sets: dict[str, GraphDataset] = {}
        self.results: Results = {}
        #: Whether the training data have been given to our own loader.
        self.has_loader = False
        self._held[_signature(cfg)] = self

    @classmethod
    def of(cls, cfg: CfgNode) -> "RunData":
        return cls._held.get(_signature(cfg)) or cls(cfg)

    @classmethod
    def read_for_training(cls, cfg: CfgNode) -> "RunData":
        """Read and check everything afresh, and give `cfg` the vocabulary."""
        training = TrainingData.load(cfg)
        set_vocabulary(cfg, training.vocabulary)
        data = cls(cfg)
        data.training = training
        data.read_test_sets()
        return data

    @cached_property
    def training(self) -> TrainingData:
        return TrainingData.load(self._cfg)

    @cached_property
    def label_counts(self) -> LabelCounts | None:
        """Those of the training data, if they can be read."""
        return self._annotations.label_counts() if self._annotations else None

    def read_test_sets(self) -> None:
        for name in self._cfg.DATASETS.TEST:
            import_opencv()  # For the report: better missed now than after training.
            self.test_set(name)

    def test_set(self, name: str) -> GraphDataset:
        if name not in self._test_sets:
            dataset = self._test_sets[name] = load_test_set(self._cfg, name)
            if self._annotations and (shared := shared_images(dataset.graphs, self._annotations.annotated_images())):
                logger.warning(
                    f"{len(shared)} of the {len(dataset.graphs)} test images of {name} are also in the training data, "
                    f"by path or as copies, so its figures are too high: {some_of(shared, 3)}"
                )
        return self._test_sets[name]

    @cached_property
    def _annotations(self) -> TrainingData | None:
        try:
            return vars(self).get("training") or TrainingData.load(self._cfg, with_images=False)
        except InputError as error:
            logger.warning(f"Zero-shot recall is left out, since the training data can't be read: {error}")
            return None


def _signature(cfg: CfgNode) -> str:
    # Training fills these two once it has read the data.
    model = {key: value for key, value in cfg.MODEL.items() if key not in ("ANCHOR_GENERATOR", "DETR")}
    return repr(
        [os.getcwd(), cfg.OUTPUT_DIR, cfg.DATASETS, model, cfg.TEST.TASKS, cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS]
    )
