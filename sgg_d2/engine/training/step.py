"""One optimisation step."""

import time
from collections.abc import Iterable
from typing import Any

import torch
from detectron2.engine import SimpleTrainer
from detectron2.utils import comm
from torch import nn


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
        except FloatingPointError as error:
            raise FloatingPointError(self._failure(str(error).rstrip("."), batch)) from None
        total = torch.stack(list(losses.values())).sum()
        self.optimizer.zero_grad()
        self.grad_scaler.scale(total).backward()

        # Only now is a value read back, so that a GPU never waits between the two passes.
        # Every rank stops if any has failed, before the weights are spoilt.
        for message in comm.all_gather(None if total.isfinite() else self._failure("The loss is not finite", batch)):
            if message:
                raise FloatingPointError(message)
        self._write_metrics(losses, data_time)
        self.grad_scaler.unscale_(self.optimizer)
        if self._max_grad_norm:
            gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
            # Most steps are within the norm, and need no pass over all gradients to scale them by one.
            if (norm := nn.utils.get_total_norm(gradients, foreach=True)) > self._max_grad_norm:
                nn.utils.clip_grads_with_norm_(self._parameters, self._max_grad_norm, norm, foreach=True)
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()

    def state_dict(self) -> dict[str, Any]:
        """The optimizer is saved apart, by parameter name."""
        return {"grad_scaler": self.grad_scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # It is empty if the run began without loss scaling.
        if state["grad_scaler"]:
            self.grad_scaler.load_state_dict(state["grad_scaler"])

    def _failure(self, what: str, batch: list[dict[str, Any]]) -> str:
        names = ", ".join(item.get("file_name", "triples") for item in batch)
        return f"{what} at iteration {self.iter}, on {names}. Check those annotations, or lower SOLVER.BASE_LR"
