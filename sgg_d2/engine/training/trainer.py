"""The trainer of scene graph models."""

import logging
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.engine.hooks import EvalHook
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators, inference_on_dataset
from detectron2.utils import comm
from detectron2.utils.events import CommonMetricPrinter, EventWriter
from torch import nn

from ...config import FROM_DATA, get_view, get_vocabulary, tunes_detector
from ...data import GraphDataset
from ...data.together import predicates_together
from ...errors import InputError
from ...evaluation import SceneGraphEvaluator, format_results
from ...evaluation.protocol import Protocol
from ...modeling import SceneGraphRCNN
from ...modeling.backbone import FeatureCache
from ...modeling.detr import describe_detr
from ...modeling.weight_files import read_part
from ...structures import Vocabulary
from ..building import build_scene_graph_model, completed
from ..checkpoint import checkpoint_vocabulary, local_path, read_checkpoint
from ..configuration import STARTER_CONFIG, load_config
from ..configuration.stored import dump_config
from ..evaluation.baseline import FrequencyBaseline
from ..evaluation.results import Results, save_results
from ..evaluation.testing import ShapeEvaluator, build_test_loader, naming_classes
from .base import SafeTrainer, bare
from .calibrating import Calibration
from .data import Batch
from .fine_tuning import named_by_dataset, rows_by_name
from .loader import TrainingLoader
from .progress import CacheAwarePrinter
from .run_data import RunData
from .sizing import choose_sizes

logger = logging.getLogger(__name__)


class Trainer(SafeTrainer):
    """A `DefaultTrainer` for scene graphs. All data are read and checked as it is built, before the first step.

    The data sets are then in detectron2's catalog under the names that the config gives them, files included.

    Attributes:
        results: the latest evaluation, as `{dataset: {task: {metric: percent}}}`.
    """

    def read_data(self, cfg: CfgNode) -> tuple[int, str]:
        node = cfg.MODEL.SCENE_GRAPH
        self._trained = checkpoint_vocabulary(cfg.MODEL.WEIGHTS)
        if node.WEIGHTS_CLASSES and not self._trained:
            self._trained = named_by_dataset(cfg)
        self._part_files: dict[str, str] = {}
        if node.NEW_VOCABULARY and (node.RELATION_WEIGHTS or cfg.MODEL.DETR.WEIGHTS):
            # They would not fit as the model is built.
            files = {"roi_heads.relation_branch": node.RELATION_WEIGHTS, "proposal_generator": cfg.MODEL.DETR.WEIGHTS}
            self._trained, self._part_files = get_vocabulary(cfg), {part: file for part, file in files.items() if file}
            node.RELATION_WEIGHTS = cfg.MODEL.DETR.WEIGHTS = ""
        self._data = RunData.read_for_training(cfg)
        training = self._data.training
        if (
            cfg.TEST.PREDICATES
            and list(cfg.TEST.PREDICATES) == (starter := load_config(STARTER_CONFIG).TEST).PREDICATES
        ):
            # Whoever fine-tunes the starter model wants their own predicates from it.
            used = np.unique(training.label_counts().triples[:, 1])
            cfg.TEST.PREDICATES = [training.vocabulary.predicates[index] for index in used]
            if training.held_out and cfg.TEST.SHOW_THRESHOLD == starter.SHOW_THRESHOLD:
                cfg.TEST.SHOW_THRESHOLD = FROM_DATA
        found = predicates_together(training.annotated_images(), training.vocabulary.predicates)
        for key, pairs in zip(("TOGETHER", "TOGETHER_REVERSED"), found, strict=True):
            cfg.TEST[key] = [*cfg.TEST[key], *(pair for pair in pairs if pair not in map(list, cfg.TEST[key]))]
        choose_sizes(cfg, training.photographs)
        if tunes_detector(cfg):
            self._complete_detr(cfg)
        if node.FREEZE_DETECTOR and (node.DETECTOR == "rcnn" or tunes_detector(cfg)):
            self._check_frozen_detector(cfg)
        self.has_idle_parts = not training.photographs
        return training.steps_per_epoch(cfg), training.digest()

    @property
    def results(self) -> Results:
        return self._data.results

    @classmethod
    def build_model(cls, cfg: CfgNode) -> SceneGraphRCNN:
        return build_scene_graph_model(completed(cfg))

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable[Batch]:
        data = RunData.of(cfg)
        data.has_loader = True
        return TrainingLoader(cfg, data.training)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Iterable[Batch]:
        return build_test_loader(cfg, RunData.of(cfg).test_set(dataset_name))

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        """Triplet recall, and COCO's AP for masks and keypoints if the model has them."""
        data = RunData.of(cfg)
        dataset = data.test_set(dataset_name)
        evaluator = SceneGraphEvaluator(
            dataset.graphs,
            dataset.vocabulary,
            counts.triples if (counts := data.label_counts) else None,
            protocol=Protocol.from_config(cfg),
            view=get_view(cfg),
            baseline=FrequencyBaseline(counts, dataset.vocabulary) if counts else None,
            num_predicates=len((dataset.own_vocabulary or dataset.vocabulary).predicates),
        )
        if (cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON) and "sgdet" in cfg.TEST.TASKS:
            return DatasetEvaluators([evaluator, ShapeEvaluator(cfg, dataset)])
        return evaluator

    @classmethod
    def test(
        cls, cfg: CfgNode, model: nn.Module, evaluators: DatasetEvaluator | Sequence[DatasetEvaluator] | None = None
    ) -> dict[str, Any]:
        """As `DefaultTrainer.test`. It also writes the figures and an error report to the output folder."""
        data, model = RunData.of(cfg), bare(model)
        given = [evaluators] if isinstance(evaluators, DatasetEvaluator) else evaluators
        results: Results = OrderedDict()
        for number, name in enumerate(cfg.DATASETS.TEST):
            evaluator = given[number] if given else cls.build_evaluator(cfg, name)
            with naming_classes(model, data.test_set(name), cfg):
                results[name] = inference_on_dataset(model, cls.build_test_loader(cfg, name), evaluator)
            if comm.is_main_process():
                logger.info(f"Results on {name}:\n{format_results(results[name])}")
                save_results(cfg, name, results[name], evaluator, number)
        data.results = results
        return next(iter(results.values())) if len(results) == 1 else results

    def build_hooks(self) -> list[Any]:
        training = self._data.training
        held_out = GraphDataset(source="", vocabulary=training.vocabulary, graphs=training.held_out)
        # Before the checkpointer, so that the final model carries its calibration.
        calibration = Calibration(self.cfg, bare(self.model), held_out, self._store_config)
        found = [self._printer, calibration, *super().build_hooks()]
        for hook in found:
            if isinstance(hook, EvalHook):
                hook._func = self._evaluate
        return found

    @cached_property
    def _printer(self) -> CacheAwarePrinter:
        # A subclass may build a model of its own.
        cache = getattr(bare(self.model), "feature_cache", None) or FeatureCache(max_bytes=0)
        return CacheAwarePrinter(self.cfg, cache, len(self._data.training.photographs))

    def build_writers(self) -> list[EventWriter]:
        return [self._printer if type(writer) is CommonMetricPrinter else writer for writer in super().build_writers()]

    def load_initial_weights(self) -> None:
        cfg = self.cfg
        if not self._part_files and (not self._trained or self._trained == get_vocabulary(cfg)):
            super().load_initial_weights()
            return
        weights = self.checkpointer.read_weights(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else {}
        for part, file in self._part_files.items():
            weights |= {f"{part}.{key}": value.float() for key, value in read_part(file)[0].items()}
        self.checkpointer.load_weights(rows_by_name(weights, self._trained, bare(self.model), cfg))

    def before_train(self) -> None:
        branch, training = bare(self.model).roi_heads.relation_branch, self._data.training
        # Under a subclass's own loader, the branch counts the images that it meets.
        if not self._data.has_loader:
            low_label = self.cfg.DATASETS.LOW_LABEL
            if training.graphs or training.triples or low_label.FRACTION < 1 or low_label.SPLIT_FILE:
                raise InputError("DATASETS.LOW_LABEL and data with no images need Trainer's own build_train_loader")
        else:
            if (training.graphs or training.triples) and not branch.head.reads_labels:
                raise InputError(
                    f"{type(branch.head).__name__}, as configured, reads no labels, so it can't learn from triples or "
                    "image-free graphs. Leave them out (DATASETS.LOW_LABEL.WITHHELD none), or choose a head that does"
                )
            branch.counter.count_all(training.label_counts())
        super().before_train()

    def _store_config(self) -> None:
        self.checkpointer.facts["config"] = dump_config(self.cfg, finished=False)

    def _evaluate(self) -> dict[str, Any]:
        with self._saving_if_stopped(self.iter):
            self._last_eval_results = self.test(self.cfg, self.model)
        return self._last_eval_results

    def _complete_detr(self, cfg: CfgNode) -> None:
        weights = (
            self._trained
            and cfg.MODEL.WEIGHTS.endswith(".pth")
            and read_checkpoint(local_path(cfg.MODEL.WEIGHTS), mapped=True)
        )
        if not (weights and any(key.startswith("proposal_generator.encoder.") for key in weights["model"])):
            if not self._data.training.photographs:
                raise InputError("MODEL.DETR.TUNE needs photographs in DATASETS.TRAIN, and a backbone")
            # A model folder's config says that its weights are all there is, but this one has no DETR.
            cfg.MODEL.DETR.PRETRAINED |= bool(weights)
        cfg.MODEL.DETR.ARCHITECTURE = describe_detr(cfg)

    def _check_frozen_detector(self, cfg: CfgNode) -> None:
        if not (cfg.MODEL.WEIGHTS or cfg.MODEL.DETR.WEIGHTS):
            raise InputError("FREEZE_DETECTOR would keep the detector at random: set MODEL.WEIGHTS to a trained one")
        ours = Vocabulary(get_vocabulary(cfg).objects).by_alias(self._trained, cfg.MODEL.SCENE_GRAPH.ALIASES)
        if self._trained and cfg.MODEL.SCENE_GRAPH.NODES != "proposals" and (new := ours - self._trained):
            raise InputError(
                f"FREEZE_DETECTOR would keep a detector that has never seen {new.objects[0]!r}; unfreeze it"
            )
