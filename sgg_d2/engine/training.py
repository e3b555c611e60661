"""The trainers: detectron2's loop and hooks, with this project's data, optimizer and checkpoints."""

import logging
import math
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_train_loader
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase, default_writers, hooks
from detectron2.modeling import build_model
from detectron2.solver import build_lr_scheduler
from detectron2.utils import comm
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..config import get_vocabulary, set_vocabulary
from ..data.images import image_size, list_images
from ..data.views import TwoViewMapper
from ..errors import InputError
from ..modeling.meta_arch import SceneGraphRCNN, build_scene_graph_model
from .checkpoint import Checkpointer, refuse_to_overwrite
from .configuration import save_config
from .solver import TrainingStep, WeightAverage, build_optimizer
from .testing import Results, evaluate_model, load_test_sets
from .training_data import Batch, TrainingData

logger = logging.getLogger(__name__)


class _Loop(TrainerBase):
    """What every trainer here shares. Unlike `DefaultTrainer`, it runs the same on CPUs and GPUs."""

    def __init__(
        self, cfg: CfgNode, model: nn.Module, loader: Iterable[Batch], *, has_idle_parts: bool = False
    ) -> None:
        super().__init__()
        self.cfg = cfg
        self.model = model
        self.max_iter = cfg.SOLVER.MAX_ITER
        self.optimizer = build_optimizer(cfg, model)
        self.scheduler = build_lr_scheduler(cfg, self.optimizer)
        # With no `device_ids`, DDP leaves the inputs alone; the model moves them itself.
        parallel = model
        if comm.get_world_size() > 1:
            parallel = DistributedDataParallel(model, broadcast_buffers=False, find_unused_parameters=has_idle_parts)
        self._step = TrainingStep(
            parallel,
            loader,
            self.optimizer,
            mixed_precision=cfg.SOLVER.AMP.ENABLED,
            max_grad_norm=cfg.SOLVER.MAX_GRAD_NORM,
        )
        self.checkpointer = Checkpointer(
            model,
            cfg.OUTPUT_DIR,
            vocabulary=get_vocabulary(cfg),
            trainer=weakref.proxy(self),
            optimizer=self.optimizer,
            grad_scaler=self._step.grad_scaler,
        )
        self.register_hooks(self.build_hooks())

    def build_hooks(self) -> list[HookBase]:
        found = [hooks.IterationTimer(), hooks.LRScheduler()]
        if share := self.cfg.SOLVER.AVERAGE_LAST:
            found.append(WeightAverage(self.model, int(self.max_iter * (1 - share))))
        if comm.is_main_process():
            found += [
                hooks.PeriodicCheckpointer(self.checkpointer, self.cfg.SOLVER.CHECKPOINT_PERIOD),
                hooks.CallbackHook(before_train=_Loop._save_config, after_step=_Loop._save_finished_config),
                hooks.PeriodicWriter(default_writers(self.cfg.OUTPUT_DIR, self.max_iter)),
            ]
        return found

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue from the output folder's last checkpoint if `resume` and there is one, or load MODEL.WEIGHTS."""
        refuse_to_overwrite(self.cfg.OUTPUT_DIR, resume=resume)
        resuming = resume and self.checkpointer.has_checkpoint()
        self.checkpointer.resume_or_load(self.cfg.MODEL.WEIGHTS, resume=resuming)
        if resuming:
            self.start_iter = self.iter + 1
            # The optimizer's state holds the rate of the old schedule, which may since have been extended.
            for group, rate in zip(self.optimizer.param_groups, self._scheduled_rates(), strict=True):
                group["lr"] = rate

    def train(self) -> None:
        super().train(self.start_iter, self.max_iter)

    def run_step(self) -> None:
        self._step.iter = self.iter
        self._step.run_step()

    def _scheduled_rates(self) -> list[float]:
        if self.start_iter >= self.max_iter:
            return [group["lr"] for group in self.optimizer.param_groups]
        return self.scheduler.get_lr()

    def _save_config(self) -> None:
        save_config(self.cfg, finished=self.start_iter >= self.max_iter)

    def _save_finished_config(self) -> None:
        if self.iter + 1 == self.max_iter:
            save_config(self.cfg, finished=True)


class Trainer(_Loop):
    """Trains a scene graph model. All data are read and checked here, before the first step.

    `cfg` is the config completed from the data, and `results` the figures of the latest evaluation.
    """

    model: SceneGraphRCNN

    def __init__(self, cfg: CfgNode) -> None:
        cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size()).clone()
        cfg.defrost()
        data = TrainingData.load(cfg)
        set_vocabulary(cfg, data.vocabulary)
        _set_schedule(cfg, data.steps_per_epoch(cfg))
        self._test_sets = load_test_sets(cfg)
        self._triples, self._counts = data.counted_triples()
        self._image_classes = [graph.classes for graph in data.photographs + data.graphs]
        self.results: Results = {}
        model = build_scene_graph_model(cfg)
        if (data.graphs or data.triples) and not model.roi_heads.relation_stage.head.reads_labels:
            raise InputError(
                f"{cfg.MODEL.SCENE_GRAPH.HEAD}, as configured, reads no labels, so it can't learn from triples or "
                "image-free graphs. Leave them out (DATASETS.LOW_LABEL.WITHHELD none), or choose a head that does"
            )
        super().__init__(cfg, model, data.build_loader(cfg), has_idle_parts=not data.photographs)

    def build_hooks(self) -> list[HookBase]:
        found = super().build_hooks()
        # Before the writer, so that the figures reach metrics.json.
        found.insert(len(found) - comm.is_main_process(), hooks.EvalHook(self.cfg.TEST.EVAL_PERIOD, self.test))
        return found

    def before_train(self) -> None:
        # After loading, so that the counts add to those of a checkpoint that is being fine-tuned.
        if self.start_iter == 0:
            stage = self.model.roi_heads.relation_stage
            if self.cfg.MODEL.SCENE_GRAPH.NEW_VOCABULARY:
                stage.forget_vocabulary()
            stage.fit_statistics(
                torch.from_numpy(self._triples),
                torch.from_numpy(self._counts).float(),
                map(torch.from_numpy, self._image_classes),
            )
        super().before_train()

    def test(self) -> Results:
        self.results = evaluate_model(self.cfg, self.model, self._test_sets, self._triples)
        return self.results


class BYOLTrainer(_Loop):
    """Pre-trains a backbone on the images in the folders that DATASETS.TRAIN names."""

    def __init__(self, cfg: CfgNode) -> None:
        cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size()).clone()
        cfg.defrost()
        records = [record for folder in cfg.DATASETS.TRAIN for record in _unlabelled_records(Path(folder))]
        if not records:
            raise InputError(f"DATASETS.TRAIN must name folders with images in them, not {cfg.DATASETS.TRAIN}")
        _set_schedule(cfg, math.ceil(len(records) / cfg.SOLVER.IMS_PER_BATCH))
        loader = build_detection_train_loader(
            records,
            mapper=TwoViewMapper(crop_size=cfg.MODEL.BYOL.CROP_SIZE, image_format=cfg.INPUT.FORMAT),
            total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
            aspect_ratio_grouping=False,
            num_workers=cfg.DATALOADER.NUM_WORKERS,
        )
        super().__init__(cfg, build_model(cfg), loader)


def _set_schedule(cfg: CfgNode, steps_per_epoch: int) -> None:
    solver = cfg.SOLVER
    solver.MAX_ITER = solver.MAX_ITER or max(math.ceil(solver.EPOCHS * steps_per_epoch), solver.MIN_ITER)
    # A schedule that has been shortened keeps neither a warm-up that fills it nor drops beyond its end.
    solver.WARMUP_ITERS = min(solver.WARMUP_ITERS, solver.MAX_ITER // 4)
    solver.STEPS = tuple(step for step in solver.STEPS if step < solver.MAX_ITER)


def _unlabelled_records(folder: Path) -> list[dict[str, Any]]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; BYOL's DATASETS.TRAIN names folders of images")
    records = []
    for path in list_images(folder)[0]:
        try:
            image_size(path, decode=True)
            records.append({"file_name": str(path)})
        except InputError as error:
            # No annotation depends on it, and Visual Genome's own archives hold broken files.
            logger.warning(f"Left out: {error}")
    return records
