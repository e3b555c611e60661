"""The data sets in DATASETS.TEST: reading them, loading them, and scoring their masks and keypoints."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList, build_detection_test_loader
from detectron2.evaluation import COCOEvaluator
from torch import nn

from ...config import get_vocabulary, reads_pixels
from ...data import GraphDataset, SceneGraphMapper, load_dataset
from ...data.dataset import some_of, to_dataset_dict
from ...data.proposals import with_proposals
from ...data.registry import publish_dataset
from ...errors import InputError
from ...modeling import SceneGraphRCNN
from ...modeling.relations.heads import reads_predicate_names
from ...structures.vocabulary import by_alias, match_names

logger = logging.getLogger(__name__)


def load_test_set(cfg: CfgNode, name: str) -> GraphDataset:
    """A checked test set. Classes that the model lacks are numbered after its own, and stay in the truth."""
    vocabulary = get_vocabulary(cfg)
    dataset = load_dataset(name, with_images=reads_pixels(cfg, is_train=False), image_root=cfg.DATASETS.IMAGE_ROOT)
    dataset = dataset.with_aliases(cfg.MODEL.SCENE_GRAPH.ALIASES, vocabulary)
    dataset.require_relations()
    unknown = dataset.vocabulary - vocabulary
    reads_names = reads_predicate_names(cfg)
    if len(unknown.predicates) == len(dataset.vocabulary.predicates) and not reads_names:
        raise InputError(f"{name} shares no predicate with the model, whose weights are for another vocabulary")
    if unknown:
        names = unknown.objects + unknown.predicates
        message = f"{name} has {len(names)} classes that the model was not trained on: {some_of(names)}"
        logger.log(logging.INFO if reads_names else logging.WARNING, message)
    if cfg.MODEL.LOAD_PROPOSALS:
        position = list(cfg.DATASETS.TEST).index(name)
        dataset = with_proposals(dataset, cfg.DATASETS.PROPOSAL_FILES_TEST, position, "DATASETS.PROPOSAL_FILES_TEST")
    dataset = replace(dataset.with_vocabulary(vocabulary | dataset.vocabulary), own_vocabulary=dataset.vocabulary)
    publish_dataset(name, dataset)
    return dataset


def build_test_loader(cfg: CfgNode, dataset: GraphDataset) -> Iterable[list[dict[str, Any]]]:
    return build_detection_test_loader(
        DatasetFromList([to_dataset_dict(graph) for graph in dataset.graphs], copy=False),
        mapper=SceneGraphMapper(cfg, is_train=False, datasets=()),
        num_workers=cfg.DATALOADER.NUM_WORKERS,
    )


@contextmanager
def naming_classes(model: nn.Module, dataset: GraphDataset, cfg: CfgNode) -> Iterator[None]:
    """Give a model a test set's further classes, for the time of the block.

    A model that reads predicates' names is asked for the test set's own names, and no others.
    """
    if not isinstance(model, SceneGraphRCNN):
        yield
        return
    branch, own = model.relation_branch, dataset.own_vocabulary or dataset.vocabulary
    model.set_extra_classes(dataset.vocabulary.objects, with_detector="sgdet" in model.tasks)
    if branch.head.reads_predicate_names:
        branch.ask_for(own.predicates)
        names = by_alias(model.vocabulary.objects, own.objects, cfg.MODEL.SCENE_GRAPH.ALIASES)
        classes = torch.from_numpy(match_names(names, model.vocabulary.objects))
        model.box_source.renaming = classes.masked_fill(torch.from_numpy(match_names(names, own.objects) < 0), -1)
    try:
        yield
    finally:
        model.box_source.renaming = None
        model.set_extra_classes((), with_detector=False)
        branch.ask_for(branch.default_predicates)


class ShapeEvaluator(COCOEvaluator):
    """`COCOEvaluator` for the masks and keypoints that both the model and `dataset` have. It leaves no file."""

    def __init__(self, cfg: CfgNode, dataset: GraphDataset) -> None:
        objects = [entry for graph in dataset.graphs for entry in to_dataset_dict(graph)["annotations"]]
        kinds = (("segm", "segmentation", cfg.MODEL.MASK_ON), ("keypoints", "keypoints", cfg.MODEL.KEYPOINT_ON))
        tasks = [task for task, key, is_on in kinds if is_on and all(key in entry for entry in objects)]
        sigmas = cfg.TEST.KEYPOINT_OKS_SIGMAS
        if "keypoints" in tasks and not sigmas and cfg.MODEL.ROI_KEYPOINT_HEAD.NUM_KEYPOINTS != 17:
            logger.warning("Keypoint AP is left out: keypoints other than COCO's need TEST.KEYPOINT_OKS_SIGMAS")
            tasks.remove("keypoints")
        publish_dataset(name := "sgg_d2_shapes", dataset)
        with tempfile.TemporaryDirectory() as folder:
            super().__init__(name, tasks, output_dir=folder, use_fast_impl=False, kpt_oks_sigmas=sigmas)
        self._output_dir = None

    def evaluate(self) -> dict[str, Any]:
        return super().evaluate() if self._tasks else {}
