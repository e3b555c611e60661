"""Everything that a config trains on: read, checked, put in one vocabulary and batched."""

import functools
import itertools
import logging
import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList, build_detection_train_loader
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.utils import comm

from ..config import get_vocabulary
from ..data import GraphDataset, SceneGraphMapper, load_dataset, load_triples
from ..data.catalog import is_triples_file
from ..data.dataset import some_of, to_dataset_dict
from ..data.images import check_images
from ..data.low_label import split_by_file, split_by_fraction
from ..data.triples import Triples, TripleSampler
from ..errors import InputError
from ..structures import SceneGraph, Vocabulary
from .checkpoint import checkpoint_vocabulary

logger = logging.getLogger(__name__)

Batch = list[dict[str, Any]]


@dataclass
class TrainingData:
    """The three kinds of supervision, all in `vocabulary`. Any of them may be empty."""

    vocabulary: Vocabulary
    photographs: list[SceneGraph] = field(default_factory=list)
    graphs: list[SceneGraph] = field(default_factory=list)
    triples: list[Triples] = field(default_factory=list)

    @classmethod
    def load(cls, cfg: CfgNode, *, with_images: bool = True) -> "TrainingData":
        if not cfg.DATASETS.TRAIN:
            raise InputError("DATASETS.TRAIN is empty: name a data set, an annotation file or a triples file")
        main, extra = (
            [load_triples(name) if is_triples_file(name) else load_dataset(name) for name in names]
            for names in (cfg.DATASETS.TRAIN, cfg.DATASETS.IMAGE_FREE)
        )
        data = cls(_choose_vocabulary(cfg, main))
        for source in main:
            source = source.with_vocabulary(data.vocabulary)
            if isinstance(source, Triples):
                data.triples.append(source)
            else:
                data._add_labelled(cfg, source, with_images=with_images)
        for source in extra:
            source = source.with_vocabulary(data.vocabulary)
            if isinstance(source, Triples):
                data.triples.append(source)
            else:
                data.graphs += source.graphs
        data.graphs = [graph for graph in data.graphs if len(graph.pairs)]
        data.triples = [source for source in data.triples if len(source.rows)]
        if not len(data.counted_triples()[0]):
            raise InputError(f"{', '.join(cfg.DATASETS.TRAIN)}: there is no relation to train on")
        logger.info(
            f"Training on {len(data.photographs)} images, {len(data.graphs)} image-free graphs and "
            f"{sum(len(source.rows) for source in data.triples)} triples, with {len(data.vocabulary.objects)} "
            f"object classes and {len(data.vocabulary.predicates)} predicates"
        )
        return data

    def counted_triples(self) -> tuple[np.ndarray, np.ndarray]:
        """(T, 3) class triples from every source, with (T,) counts."""
        rows = [np.zeros((0, 3), np.int64), *(graph.triples() for graph in self.photographs + self.graphs)]
        counts = [np.ones(sum(map(len, rows))), *(source.counts for source in self.triples)]
        return np.concatenate(rows + [source.rows for source in self.triples]), np.concatenate(counts)

    def steps_per_epoch(self, cfg: CfgNode) -> int:
        """An epoch is one pass over the richest kind of supervision there is."""
        if self.photographs:
            return math.ceil(len(self.photographs) / cfg.SOLVER.IMS_PER_BATCH)
        if self.graphs:
            return math.ceil(len(self.graphs) / self._graphs_per_batch(cfg))
        return math.ceil(len(TripleSampler(self.triples, 1)) / cfg.SOLVER.TRIPLES_PER_BATCH)

    def build_loader(self, cfg: CfgNode) -> Iterator[Batch]:
        """Endless batches, each with some of every kind of supervision."""
        loaders: list[Iterable[Batch]] = []
        if self.photographs:
            mapper = SceneGraphMapper(cfg, is_train=True)
            loaders.append(
                _graph_loader(cfg, self.photographs, mapper, cfg.SOLVER.IMS_PER_BATCH, cfg.DATALOADER.NUM_WORKERS)
            )
        if self.graphs:
            mapper = SceneGraphMapper(cfg, is_train=True, image_format=None)
            loaders.append(_graph_loader(cfg, self.graphs, mapper, self._graphs_per_batch(cfg), 0))
        if self.triples:
            loaders.append(TripleSampler(self.triples, math.ceil(cfg.SOLVER.TRIPLES_PER_BATCH / comm.get_world_size())))
        return (list(itertools.chain(*parts)) for parts in zip(*loaders, strict=True))

    def _graphs_per_batch(self, cfg: CfgNode) -> int:
        ratio = min(len(self.graphs) / len(self.photographs), 8) if self.photographs else 1
        ranks = comm.get_world_size()
        return cfg.SOLVER.GRAPHS_PER_BATCH or ranks * math.ceil(ratio * cfg.SOLVER.IMS_PER_BATCH / ranks)

    def _add_labelled(self, cfg: CfgNode, dataset: GraphDataset, *, with_images: bool) -> None:
        low_label = cfg.DATASETS.LOW_LABEL
        if low_label.WITHHELD not in ("triples", "graphs", "none"):
            raise InputError(f"LOW_LABEL.WITHHELD must be 'triples', 'graphs' or 'none', not {low_label.WITHHELD!r}")
        if low_label.SPLIT_FILE:
            dataset, withheld = split_by_file(dataset, Path(low_label.SPLIT_FILE))
        else:
            dataset, withheld = split_by_fraction(dataset, low_label.FRACTION, low_label.SEED)
        if low_label.WITHHELD == "triples":
            self.triples.append(Triples.from_graphs(withheld))
        elif low_label.WITHHELD == "graphs":
            self.graphs += withheld.graphs

        if not cfg.MODEL.BACKBONE.NAME:
            self.graphs += dataset.graphs
            return
        if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
            annotated = [graph for graph in dataset.graphs if len(graph.boxes)]
            logger.info(f"{dataset.source}: {len(dataset.graphs) - len(annotated)} images with no box are left out")
            dataset.graphs = annotated
        if with_images:
            check_images(dataset)
            dataset.raise_faults()
        self.photographs += dataset.graphs


def serialized_records(graphs: Iterable[SceneGraph]) -> DatasetFromList:
    """The records in one buffer, which forked workers share. A list of them would be copied into each."""
    return DatasetFromList([to_dataset_dict(graph) for graph in graphs], copy=False)


def _graph_loader(
    cfg: CfgNode, graphs: list[SceneGraph], mapper: SceneGraphMapper, batch_size: int, workers: int
) -> Iterable[Batch]:
    if batch_size < 1 or batch_size % comm.get_world_size():
        raise InputError(f"a batch of {batch_size} can't be shared evenly among {comm.get_world_size()} processes")
    records, sampler = serialized_records(graphs), None
    if cfg.DATALOADER.SAMPLER_TRAIN == "RepeatFactorTrainingSampler":
        factors = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency
        sampler = RepeatFactorTrainingSampler(factors(records, cfg.DATALOADER.REPEAT_THRESHOLD))
    elif cfg.DATALOADER.SAMPLER_TRAIN != "TrainingSampler":
        raise InputError("DATALOADER.SAMPLER_TRAIN must be TrainingSampler or RepeatFactorTrainingSampler")
    return build_detection_train_loader(
        records,
        mapper=mapper,
        sampler=sampler,
        total_batch_size=batch_size,
        aspect_ratio_grouping=cfg.DATALOADER.ASPECT_RATIO_GROUPING and mapper.image_format is not None,
        num_workers=workers,
    )


def _choose_vocabulary(cfg: CfgNode, sources: list[GraphDataset | Triples]) -> Vocabulary:
    """The checkpoint's if there is one, else the config's, else the data's. Triples adapt to any of them."""
    annotated = [source.vocabulary for source in sources if isinstance(source, GraphDataset)]
    from_data = functools.reduce(operator.or_, annotated or [source.vocabulary for source in sources])
    if cfg.MODEL.SCENE_GRAPH.NEW_VOCABULARY:
        return from_data
    if not (trained := checkpoint_vocabulary(cfg.MODEL.WEIGHTS)):
        return get_vocabulary(cfg) or from_data
    if annotated and cfg.MODEL.BACKBONE.NAME and (new := from_data - trained):
        raise InputError(
            f"{cfg.MODEL.WEIGHTS} was trained for another vocabulary, without {some_of(new.objects + new.predicates)}. "
            "To start from it anyway, set MODEL.SCENE_GRAPH.NEW_VOCABULARY True"
        )
    return trained
