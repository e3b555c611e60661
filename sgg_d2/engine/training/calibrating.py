"""Holding some training photographs out, and learning from them what the finished model's scores mean."""

import logging
from collections.abc import Callable
from dataclasses import replace

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.evaluation import inference_on_dataset
from detectron2.utils import comm

from ...config import FROM_DATA, get_view
from ...data import GraphDataset
from ...data.splitting import split_by_likeness
from ...evaluation import SceneGraphEvaluator
from ...evaluation.precision import fit_calibration, triplets_of
from ...modeling import SceneGraphRCNN
from ..evaluation.testing import build_test_loader, naming_classes

logger = logging.getLogger(__name__)

# Two numbers can't be fitted to fewer photographs, and gain nothing from more.
_FEWEST, _MOST = 8, 300


def hold_out(photographs: GraphDataset, share: float) -> tuple[GraphDataset, GraphDataset]:
    """The photographs to train on, and those to calibrate on. Near copies and neighbouring frames stay together."""
    count = len(photographs.graphs)
    if not share or count < 4 * _FEWEST:
        return photographs, replace(photographs, graphs=[])
    is_held = split_by_likeness(photographs, min(max(share * count, _FEWEST), _MOST) / count).is_test
    if is_held.mean() > 2.5 * max(share, _FEWEST / count):
        # A few long recordings. One of them is too much to give up, so the end of one must do.
        names = sorted(graph.file_name for graph, held in zip(photographs.graphs, is_held, strict=True) if held)
        is_held &= [graph.file_name >= names[-max(round(share * count), _FEWEST)] for graph in photographs.graphs]
    kept, held = (
        replace(photographs, graphs=[graph for graph, on in zip(photographs.graphs, side, strict=True) if on])
        for side in (~is_held, is_held)
    )
    return kept, held


class Calibration(HookBase):
    """After the last step, sets TEST.CALIBRATION, and TEST.SHOW_THRESHOLD if it is to be chosen.

    Args:
        on_change: called once `cfg` has its new values.
    """

    def __init__(self, cfg: CfgNode, model: SceneGraphRCNN, held: GraphDataset, on_change: Callable[[], None]) -> None:
        self._cfg, self._model, self._held, self._on_change = cfg, model, held, on_change

    def before_train(self) -> None:
        # The curves of the weights that training starts from don't fit those that it makes.
        if self.trainer.start_iter < self.trainer.max_iter and any(self._cfg.TEST.CALIBRATION.values()):
            self._set({})

    def after_step(self) -> None:
        if self.trainer.iter + 1 < self.trainer.max_iter:
            return
        fits = comm.all_gather(self._fit() if any(len(graph.pairs) for graph in self._held.graphs) else {})[0]
        if self._cfg.TEST.SHOW_THRESHOLD == FROM_DATA:
            # That of the hardest task, which is the one that `predict` runs.
            thresholds = [fits[task][1] for task in ("sgdet", "predcls", "sgcls") if task in fits]
            self._cfg.TEST.SHOW_THRESHOLD = thresholds[0] if thresholds else get_view(self._cfg).threshold
        self._set({task: curve for task, (curve, _) in fits.items()})
        if fits:
            logger.info(
                f"Scores are calibrated on {len(self._held.graphs)} held-out photographs. Triplets are shown from "
                f"{self._cfg.TEST.SHOW_THRESHOLD}"
            )

    def _fit(self) -> dict[str, tuple[list[float], float]]:
        evaluator = SceneGraphEvaluator(self._held.graphs, self._held.vocabulary, view=get_view(self._cfg))
        with naming_classes(self._model, self._held, self._cfg):
            figures = inference_on_dataset(self._model, build_test_loader(self._cfg, self._held), evaluator)
        num_true = sum(len(graph.pairs) for graph in self._held.graphs)
        return {
            task: fit_calibration(triplets_of(evaluator.scorers[task].shown(), "is_offered"), num_true)
            for task in figures
            if task.upper() in self._cfg.TEST.CALIBRATION
        }

    def _set(self, curves: dict[str, list[float]]) -> None:
        for task in self._cfg.TEST.CALIBRATION:
            self._cfg.TEST.CALIBRATION[task] = curves.get(task.lower(), [])
        self._model.calibration = curves
        self._on_change()
