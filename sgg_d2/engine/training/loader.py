"""Endless batches, each with some of every kind of supervision."""

import itertools
import math
from collections.abc import Iterable, Iterator

from detectron2.config import CfgNode
from detectron2.data import DatasetFromList, build_detection_train_loader
from detectron2.data.build import filter_images_with_few_keypoints
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.utils import comm

from ...data import GraphDataset, SceneGraphMapper
from ...data.dataset import to_dataset_dict
from ...data.records import Record
from ...data.triple_sampler import TripleSampler
from ...errors import InputError
from ...structures import SceneGraph
from .data import Batch, TrainingData


class TrainingLoader:
    """Joins detectron2's loaders of photographs and of image-free graphs with a sampler of triples."""

    def __init__(self, cfg: CfgNode, data: TrainingData) -> None:
        everything = [GraphDataset(source="", vocabulary=data.vocabulary, graphs=data.photographs + data.graphs)]
        self._loaders: list[Iterable[Batch]] = []
        if data.photographs:
            names = [graph.file_name for graph in data.photographs]
            mapper = SceneGraphMapper(cfg, is_train=True, datasets=everything, photographs=names)
            self._loaders.append(_graph_loader(cfg, data.photographs, mapper, cfg.SOLVER.IMS_PER_BATCH))
        if data.graphs:
            mapper = SceneGraphMapper(cfg, is_train=True, datasets=everything, image_format=None)
            self._loaders.append(_graph_loader(cfg, data.graphs, mapper, data.graphs_per_batch(cfg)))
        if data.triples:
            batch_size = math.ceil(cfg.SOLVER.TRIPLES_PER_BATCH / comm.get_world_size())
            self._loaders.append(TripleSampler(data.triples, batch_size))

    def __iter__(self) -> Iterator[Batch]:
        return (list(itertools.chain(*parts)) for parts in zip(*self._loaders, strict=True))


def _graph_loader(cfg: CfgNode, graphs: list[SceneGraph], mapper: SceneGraphMapper, batch_size: int) -> Iterable[Batch]:
    if batch_size % comm.get_world_size():
        raise InputError(f"a batch of {batch_size} can't be shared evenly among {comm.get_world_size()} processes")
    records, has_images = [to_dataset_dict(graph) for graph in graphs], mapper.image_format is not None
    if has_images and cfg.MODEL.KEYPOINT_ON:
        records = filter_images_with_few_keypoints(records, cfg.MODEL.ROI_KEYPOINT_HEAD.MIN_KEYPOINTS_PER_IMAGE)
        if not records:
            raise InputError("MODEL.KEYPOINT_ON is set, but no training image has MIN_KEYPOINTS_PER_IMAGE keypoints")
    # Newer detectron2 shuffles by SEED itself, so that a resumed run would begin with the same images again.
    cfg = cfg.clone()
    cfg["SEED"] = None
    return build_detection_train_loader(
        cfg,
        # One buffer, which forked workers share. A list would be copied into each.
        dataset=DatasetFromList(records, copy=False),
        mapper=mapper,
        sampler=_by_predicates(cfg, records) if cfg.DATALOADER.SAMPLER_TRAIN == "PredicateRepeatSampler" else None,
        total_batch_size=batch_size,
        aspect_ratio_grouping=cfg.DATALOADER.ASPECT_RATIO_GROUPING and has_images,
        num_workers=cfg.DATALOADER.NUM_WORKERS * has_images,
    )


def _by_predicates(cfg: CfgNode, records: list[Record]) -> RepeatFactorTrainingSampler:
    """detectron2's sampler, which repeats an image by its rarest class, given predicates for classes."""
    images = [{"annotations": [{"category_id": row[1]} for row in record["relations"]]} for record in records]
    threshold = cfg.DATALOADER.REPEAT_THRESHOLD
    return RepeatFactorTrainingSampler(
        RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(images, threshold)
    )
