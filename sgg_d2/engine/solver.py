"""One optimisation step, the optimizer that takes it, and weight averaging."""

import time
from collections.abc import Iterable
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase, SimpleTrainer
from detectron2.utils import comm
from torch import nn

from ..errors import InputError


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            factor = solver.EMBEDDER_LR_FACTOR if "_embedder." in name else 1.0
            # Biases and normalisation layers don't decay.
            decay = solver.WEIGHT_DECAY if parameter.dim() > 1 else 0.0
            groups.setdefault((factor, decay), []).append(parameter)
    parameters = [
        {"params": members, "lr": solver.BASE_LR * factor, "weight_decay": decay}
        for (factor, decay), members in groups.items()
    ]
    if solver.OPTIMIZER == "SGD":
        # Fused SGD leaves its momentum uninitialised if loss scaling skips the first step.
        return torch.optim.SGD(
            parameters, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, fused=not solver.AMP.ENABLED
        )
    if solver.OPTIMIZER == "AdamW":
        return torch.optim.AdamW(parameters, fused=True)
    raise InputError(f"SOLVER.OPTIMIZER must be 'SGD' or 'AdamW', not {solver.OPTIMIZER!r}")


class TrainingStep(SimpleTrainer):
    """`SimpleTrainer` with mixed precision on any device, clipping of the global norm, and a loss guard."""

    def __init__(
        self,
        model: nn.Module,
        data_loader: Iterable[list[dict[str, Any]]],
        optimizer: torch.optim.Optimizer,
        *,
        mixed_precision: bool,
        max_grad_norm: float,
    ) -> None:
        super().__init__(model, data_loader, optimizer)
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._device_type = self._parameters[0].device.type
        self._mixed_precision = mixed_precision
        self._max_grad_norm = max_grad_norm
        # A CPU autocasts to bf16, whose range needs no loss scaling.
        self.grad_scaler = torch.GradScaler(enabled=mixed_precision and self._device_type == "cuda")

    def run_step(self) -> None:
        start = time.perf_counter()
        batch = next(self._data_loader_iter)
        data_time = time.perf_counter() - start
        try:
            with torch.autocast(self._device_type, enabled=self._mixed_precision):
                losses = self.model(batch)
            total = torch.stack(list(losses.values())).sum()
            failure = None if total.isfinite() else "The loss is not finite"
        except FloatingPointError as error:
            failure = str(error).rstrip(".")
        self._stop_together(failure, batch)

        self.optimizer.zero_grad()
        self.grad_scaler.scale(total).backward()
        self._write_metrics(losses, data_time)
        if self._max_grad_norm:
            self.grad_scaler.unscale_(self.optimizer)
            gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
            # Most steps are within the norm, and need no pass over all gradients to scale them by one.
            if (norm := nn.utils.get_total_norm(gradients, foreach=True)) > self._max_grad_norm:
                nn.utils.clip_grads_with_norm_(self._parameters, self._max_grad_norm, norm, foreach=True)
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()

    def _stop_together(self, failure: str | None, batch: list[dict[str, Any]]) -> None:
        """Raise on every rank if any has failed, before the weights are spoilt."""
        names = ", ".join(item.get("file_name", "triples") for item in batch)
        for message in comm.all_gather(failure and f"{failure} at iteration {self.iter}, on {names}"):
            if message:
                raise FloatingPointError(f"{message}. Check those annotations, or lower SOLVER.BASE_LR")


class WeightAverage(HookBase):
    """Averages the trained weights from step `start` on, and leaves the mean in the model after the last step."""

    def __init__(self, model: nn.Module, start: int) -> None:
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._start = start
        self._mean: list[torch.Tensor] = []
        self._count = 0

    @torch.no_grad()
    def after_step(self) -> None:
        if self.trainer.iter < self._start:
            return
        self._count += 1
        self._mean = self._mean or [parameter.clone() for parameter in self._parameters]
        for mean, parameter in zip(self._mean, self._parameters, strict=True):
            mean.lerp_(parameter, 1 / self._count)
            if self.trainer.iter + 1 == self.trainer.max_iter:
                parameter.copy_(mean)

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self._mean, "count": self._count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._mean = [mean.to(self._parameters[0].device) for mean in state["mean"]]
        self._count = state["count"]
