"""The optimizer, and its state by parameter name."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import get_default_optimizer_params
from detectron2.solver.build import maybe_add_gradient_clipping, reduce_param_groups
from torch import Tensor, nn

from ...errors import InputError
from ...modeling import RegionFeatures, RelationBranch
from ...modeling.detr import TunedDetr


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """detectron2's groups and clipping, for SGD or AdamW, with EMBEDDER_LR_FACTOR and DETECTOR_LR_FACTOR."""
    solver = cfg.SOLVER
    groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    if not groups:
        raise InputError("the config freezes every weight, so there is nothing to train")
    factors = _rate_factors(cfg, model)
    slowed = [
        {"params": [weights], "lr": group["lr"] * factors[weights]} for group in groups for weights in group["params"]
    ]
    groups = reduce_param_groups(groups + slowed)
    if solver.OPTIMIZER == "AdamW":
        return maybe_add_gradient_clipping(cfg, torch.optim.AdamW)(groups, betas=(solver.MOMENTUM, 0.999), fused=True)
    # Fused SGD leaves its momentum uninitialised if loss scaling skips the first step.
    return maybe_add_gradient_clipping(cfg, torch.optim.SGD)(
        groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, fused=not solver.AMP.ENABLED
    )


def _rate_factors(cfg: CfgNode, model: nn.Module) -> dict[Tensor, float]:
    factors: dict[Tensor, float] = dict.fromkeys(model.parameters(), cfg.SOLVER.DETECTOR_LR_FACTOR)
    # A module comes before its parts.
    for part in model.modules():
        if isinstance(part, RelationBranch):
            factors |= dict.fromkeys(part.parameters(), 1.0)
        elif isinstance(part, RegionFeatures):
            factors |= dict.fromkeys(part.parameters(), cfg.SOLVER.EMBEDDER_LR_FACTOR)
        elif isinstance(part, TunedDetr):
            factors |= dict.fromkeys(part.parameters(), 1.0)
            factors |= dict.fromkeys(part.pretrained_parameters(), cfg.SOLVER.DETECTOR_LR_FACTOR)
    return factors


class OptimizerState:
    """What an optimizer has learnt of each parameter. Its settings are not saved: they come from the config."""

    def __init__(self, optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
        self._optimizer = optimizer
        self._names: dict[Tensor, str] = {weights: name for name, weights in model.named_parameters()}

    def state_dict(self) -> dict[str, Any]:
        return {
            self._names[weights]: state for weights, state in self._optimizer.state.items() if weights in self._names
        }

    def load_state_dict(self, by_name: dict[str, Any]) -> None:
        names = [self._names.get(weights) for group in self._optimizer.param_groups for weights in group["params"]]
        state = {index: by_name[name] for index, name in enumerate(names) if name in by_name}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})


def state_by_name(checkpoint: dict[str, Any], model: nn.Module, cfg: CfgNode) -> dict[str, Any]:
    """The optimizer state of a format 1 checkpoint, which numbers the parameters group by group."""
    trained = {name: weights for name, weights in model.named_parameters() if weights.requires_grad}
    groups: dict[tuple[float, float], list[str]] = {}
    for name in (key.replace(".relation_stage.", ".relation_branch.") for key in checkpoint["model"]):
        if name in trained:
            factor = cfg.SOLVER.EMBEDDER_LR_FACTOR if "_embedder." in name else 1.0
            groups.setdefault((factor, cfg.SOLVER.WEIGHT_DECAY if trained[name].dim() > 1 else 0.0), []).append(name)
    names = [name for group in groups.values() for name in group]
    state: dict[int, dict[str, Tensor]] = checkpoint["optimizer"]["state"]
    return {names[index]: entry for index, entry in state.items()}
