"""An output folder's figures, and the record of what produced them."""

import json
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator

from ...evaluation import SceneGraphEvaluator
from ...evaluation.comparison import Ranks
from ...files import read_json, read_text
from ..origin import origin_of
from ..output_folder import OutputFolder, is_our_page
from .rank_file import RANK_FILE, add_ranks, holds_ranks

Results = dict[str, dict[str, dict[str, float]]]

_LATEST, _HISTORY = "results.json", "evaluations.jsonl"


def claim_result_files(folder: OutputFolder) -> None:
    """Refuse a folder whose results.json or report.html is someone else's. Those beside a model of 0.1.0 are ours."""
    if any(folder.path.glob("*.pth")) or is_our_page(folder.path / "report.html"):
        names = [_LATEST] * _holds_results(folder.path / _LATEST)
        # Its lines are always carried over.
        names += [_HISTORY]
        names += [path.name for path in folder.path.glob("report*.html") if is_our_page(path)]
        folder.adopt(name for name in names if not folder.has_written(name))
    folder.adopt([RANK_FILE] if holds_ranks(folder.path) and not folder.has_written(RANK_FILE) else [])
    folder.require_free([_LATEST, _HISTORY, RANK_FILE, "report.html"])


def save_results(cfg: CfgNode, name: str, figures: dict[str, Any], evaluator: DatasetEvaluator, number: int) -> None:
    """Add the figures of the test set `name`, the `number`th of DATASETS.TEST, and write its error report."""
    from .reporting import render_report  # matplotlib, which `import sgg_d2` need not pay for.

    with OutputFolder(cfg.OUTPUT_DIR) as folder:
        earlier: Results = read_json(folder.path / _LATEST) if _holds_results(folder.path / _LATEST) else {}
        # Figures with no record of their own get one, so that none is lost.
        unrecorded = [{"dataset": dataset, "results": tasks} for dataset, tasks in earlier.items()]
        has_history = (folder.path / _HISTORY).is_file()
        history = read_text(folder.path / _HISTORY) if has_history else "".join(map(_line, unrecorded))
        folder.write_text(_HISTORY, history + _line(origin_of(cfg) | {"dataset": name, "results": figures}))
        # The newest figures first. Tasks that were not run this time keep theirs.
        latest = {name: figures | earlier.get(name, {}) | figures}
        folder.write_text(_LATEST, json.dumps(latest | earlier | latest, indent=1, default=float))
        for part in getattr(evaluator, "_evaluators", [evaluator]):
            if isinstance(part, SceneGraphEvaluator):
                add_ranks(folder, {(name, task): Ranks.of(scorer) for task, scorer in part.scorers.items()})
                scorers = {task: scorer for task, scorer in part.scorers.items() if "/" not in task}
                folder.write_text(
                    f"report-{number + 1}.html" if number else "report.html", render_report(name, scorers)
                )


def _line(record: dict[str, Any]) -> str:
    return json.dumps(record, default=float) + "\n"


def _holds_results(path: Path) -> bool:
    try:
        return all(isinstance(metrics, dict) for tasks in read_json(path).values() for metrics in tasks.values())
    except (ValueError, AttributeError):
        return False
