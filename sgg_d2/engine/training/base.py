"""What every trainer here adds to detectron2's `DefaultTrainer`."""

import logging
import math
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase, hooks
from detectron2.solver import LRMultiplier
from detectron2.utils import comm
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LRScheduler

from ...config import get_vocabulary
from ...errors import InputError
from ..building import check_weights_are_trusted, completed, refusing_bad_settings, take_trained_vocabulary
from ..checkpoint import Checkpointer, read_checkpoint
from ..configuration.stored import dump_config
from ..output_folder import OutputFolder
from .hooks import RECENT, RunCheckpointer
from .optimizer import OptimizerState, build_optimizer, state_by_name
from .resuming import checkpoint_to_resume, claim_folder, require_on_every_rank, require_same_run
from .step import TrainingStep
from .stopping import StopSignals

logger = logging.getLogger(__name__)


class SafeTrainer(DefaultTrainer):
    """A `DefaultTrainer` that runs the same on CPUs and GPUs, loses no work, and resumes whole.

    Every `build_*` method is used as in `DefaultTrainer`. `cfg` is the config completed from the data.
    """

    #: Whether some trainable weights get no gradient, which training in several processes must be told.
    has_idle_parts = False
    start_iter: int

    def __init__(self, cfg: CfgNode) -> None:
        # `DefaultTrainer.__init__` wraps the model for GPUs only, and has no step for us to replace.
        TrainerBase.__init__(self)
        self._given_cfg = cfg
        with refusing_bad_settings():
            self.cfg = cfg = self.auto_scale_workers(completed(cfg), comm.get_world_size())
        # A folder that holds a checkpoint can only be resumed, so it is compared before anything is touched.
        last = checkpoint_to_resume(cfg.OUTPUT_DIR, resume=True)
        require_on_every_rank(last, cfg.OUTPUT_DIR)
        if last:
            cfg.MODEL.WEIGHTS, cfg.MODEL.SCENE_GRAPH.RELATION_WEIGHTS = str(last), ""
            take_trained_vocabulary(cfg)
        check_weights_are_trusted(cfg)
        steps_per_epoch, self._data_digest = self.read_data(cfg)
        solver = cfg.SOLVER
        self.max_iter = solver.MAX_ITER = solver.MAX_ITER or max(
            math.ceil(solver.EPOCHS * steps_per_epoch), solver.MIN_ITER
        )
        if last:
            checkpoint = read_checkpoint(last, mapped=True)
            if checkpoint.get("format_version") == 1 and solver.WEIGHT_DECAY_BIAS is None:
                solver.WEIGHT_DECAY_BIAS = 0.0  # What that meant when the run began.
            require_same_run(cfg, self._data_digest, checkpoint, last)
        model = self.build_model(cfg)
        with refusing_bad_settings():
            optimizer = self.build_optimizer(cfg, model)
            self.scheduler = self.build_lr_scheduler(cfg, optimizer)
            loader = self.build_train_loader(cfg)
        if comm.get_world_size() > 1:
            # With no `device_ids`, DDP leaves the inputs alone; the model moves them itself.
            model = DistributedDataParallel(model, broadcast_buffers=False, find_unused_parameters=self.has_idle_parts)
        self._trainer = TrainingStep(
            model, loader, optimizer, mixed_precision=cfg.SOLVER.AMP.ENABLED, max_grad_norm=cfg.SOLVER.MAX_GRAD_NORM
        )
        self._signals = StopSignals()
        optimizer.register_step_pre_hook(self._signals.hold)
        vocabulary = get_vocabulary(cfg)
        self.checkpointer = Checkpointer(
            model,
            cfg.OUTPUT_DIR,
            facts={
                "object_classes": list(vocabulary.objects),
                "predicate_classes": list(vocabulary.predicates),
                "config": dump_config(cfg, finished=False),
                "data_digest": self._data_digest,
            },
            trainer=weakref.proxy(self),
            optimizer=OptimizerState(optimizer, bare(model)),
        )
        self._is_resuming, self._has_checkpoint = False, last is not None
        self.register_hooks(self.build_hooks())

    def read_data(self, cfg: CfgNode) -> tuple[int, str]:
        """Check the data and complete `cfg` from them. Returns the steps of an epoch, and a digest of the data."""
        raise NotImplementedError

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
        """detectron2's. A shortened schedule keeps neither a warm-up that fills it nor drops past its end."""
        cfg = cfg.clone()
        cfg.defrost()
        solver = cfg.SOLVER
        solver.STEPS = tuple(step for step in solver.STEPS if step < solver.MAX_ITER)
        if solver.WARMUP_ITERS >= solver.MAX_ITER:
            solver.WARMUP_ITERS = solver.MAX_ITER // 4
            logger.info(
                f"SOLVER.WARMUP_ITERS would fill the schedule, so the warm-up takes {solver.WARMUP_ITERS} steps"
            )
        return super().build_lr_scheduler(cfg, optimizer)

    def build_hooks(self) -> list[HookBase]:
        """detectron2's, with a `PeriodicCheckpointer` that also saves by the clock."""
        if comm.is_main_process():
            # The writers open their files as they are built.
            with OutputFolder(self.cfg.OUTPUT_DIR) as folder:
                claim_folder(folder, self._given_cfg, is_resuming=self._has_checkpoint)
        found = super().build_hooks()
        if self.cfg.TEST.PRECISE_BN.ENABLED and not any(isinstance(hook, hooks.PreciseBN) for hook in found):
            raise InputError("TEST.PRECISE_BN.ENABLED needs batch normalisation that trains (MODEL.RESNETS.NORM BN)")
        return [
            RunCheckpointer(self.checkpointer, self.cfg) if type(hook) is hooks.PeriodicCheckpointer else hook
            for hook in found
            if hook is not None
        ]

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue from the output folder's last checkpoint if `resume` and there is one, or load MODEL.WEIGHTS."""
        if last := checkpoint_to_resume(self.cfg.OUTPUT_DIR, resume=resume):
            self._resume(last)
        else:
            self.load_initial_weights()

    def load_initial_weights(self) -> None:
        self.checkpointer.load(self.cfg.MODEL.WEIGHTS, checkpointables=[])

    def train(self) -> Any:
        with ExitStack() as stack:
            if comm.is_main_process():
                stack.enter_context(OutputFolder(self.cfg.OUTPUT_DIR))
                checkpoint_to_resume(self.cfg.OUTPUT_DIR, resume=self._is_resuming)
            stack.enter_context(self._signals)
            result = super().train()
        self._signals.raise_if_received()
        return result

    def run_step(self) -> None:
        with self._saving_if_stopped(self.iter - 1):
            super().run_step()

    def state_dict(self) -> dict[str, Any]:
        state = TrainerBase.state_dict(self) | self._trainer.state_dict()
        # detectron2 0.6's hook misses the state of PyTorch's own schedulers.
        if isinstance(self.scheduler, LRScheduler):
            state["scheduler"] = self.scheduler.state_dict()
        # After the last step, `iter` has gone one further.
        return state | {"iteration": min(self.iter, self.max_iter - 1)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        TrainerBase.load_state_dict(self, state)
        self._trainer.load_state_dict(state)
        if "scheduler" in state:
            self.scheduler.load_state_dict(state["scheduler"])

    @contextmanager
    def _saving_if_stopped(self, completed_iteration: int) -> Iterator[None]:
        """Let Ctrl-C and SIGTERM stop the block, until the optimizer steps, and save the run if they do."""
        try:
            with self._signals.allowed():
                yield
        except BaseException:
            # Another rank or a loader's worker may have stopped first, and caused some other error here.
            if self._signals.received and self.start_iter <= completed_iteration < self.max_iter - 1:
                self.iter = completed_iteration
                self.checkpointer.save(RECENT, iteration=completed_iteration)
            self._signals.raise_if_received()
            raise

    def _resume(self, path: Path) -> None:
        checkpoint = read_checkpoint(path)
        require_same_run(self.cfg, self._data_digest, checkpoint, path)
        if checkpoint["format_version"] == 1:
            checkpoint["optimizer"] = state_by_name(checkpoint, bare(self.model), self.cfg)
            checkpoint["trainer"]["grad_scaler"] = checkpoint["grad_scaler"]
            checkpoint["trainer"].get("hooks", {}).pop("WeightAverage", None)
        logger.info(f"Resuming from {path}")
        self.checkpointer.require_fit(checkpoint, str(path))
        for name, state in self.checkpointer.checkpointables.items():
            if name in checkpoint:
                state.load_state_dict(checkpoint[name])
        self.start_iter, self._is_resuming = self.iter + 1, True
        self._move_scheduler()

    def _move_scheduler(self) -> None:
        """Give the optimizer the rates of today's schedule, which may since have been extended."""
        scheduler = self.scheduler
        if self.start_iter >= self.max_iter or not hasattr(scheduler, "base_lrs"):
            return
        scheduler.base_lrs = [group["initial_lr"] for group in self.optimizer.param_groups]
        # The checkpoint was saved after this step's rates were set.
        rates = scheduler.get_lr() if isinstance(scheduler, LRMultiplier) else scheduler.get_last_lr()
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate


def bare(model: nn.Module) -> Any:
    return model.module if isinstance(model, DistributedDataParallel) else model
