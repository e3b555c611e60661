"""Reading runs' figures, and setting each beside the first one's."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from ...errors import InputError
from ...evaluation.comparison import Ranks, has_intervals, interval
from ...evaluation.protocol import variants_in
from ...files import read_json
from .rank_file import read_ranks
from .scoring import score_file

logger = logging.getLogger(__name__)

_MAIN_TASKS = ("predcls", "sgcls", "sgdet")


class Cell(NamedTuple):
    """A figure, its `difference` from the first run's, and that difference's 95% `interval`."""

    value: float
    difference: float | None = None
    interval: tuple[float, float] | None = None


#: By run, and then by task and metric.
Table = dict[str, dict[tuple[str, str], Cell]]


@dataclass(frozen=True)
class _Seed:
    figures: dict[str, dict[str, float]]
    ranks: dict[str, Ranks]


def compare_runs(
    runs: dict[str, Path], metrics: Sequence[str], *, dataset: str | None = None, tasks: Sequence[str] = ()
) -> Table:
    """Each run is an output folder, a folder of those for several seeds, or a predictions file for `dataset`."""
    seeds = {name: [_read(path, dataset) for path in _seeds_in(run)] for name, run in runs.items()}
    found = dict.fromkeys(task for run in seeds.values() for task in run[0].figures)
    if unknown := [task for task in tasks if task not in found]:
        raise InputError(f"no run has the task {unknown[0]}; they have {', '.join(found)}")
    tasks = tasks or [task for task in _MAIN_TASKS if task in found] or list(found)
    table: Table = {name: {} for name in runs}
    for task in tasks:
        scored = {name: run for name, run in seeds.items() if all(task in seed.figures for seed in run)}
        first, baseline = next(iter(scored.items()), ("", []))
        for name, run in scored.items():
            is_paired = _is_paired(task, (first, name), baseline, run)
            for metric in metrics:
                if all(metric in seed.figures[task] for seed in (*run, *baseline)):
                    table[name][task, metric] = _cell(run, baseline, task, metric, is_paired)
    for metric in metrics:
        if not any(key[1] == metric for cells in table.values() for key in cells):
            raise InputError(f"the runs have no metric {metric}; try R@50, mR@50 or ngR@100")
    return table


def _cell(run: list[_Seed], baseline: list[_Seed], task: str, metric: str, is_paired: bool) -> Cell:
    value, base = (fmean(seed.figures[task][metric] for seed in side) for side in (run, baseline))
    if run is baseline:
        return Cell(value)
    if not (is_paired and has_intervals(metric)):
        return Cell(value, value - base)
    return Cell(value, value - base, interval([s.ranks[task] for s in run], [s.ranks[task] for s in baseline], metric))


def _is_paired(task: str, names: tuple[str, str], baseline: list[_Seed], run: list[_Seed]) -> bool:
    """Whether both have their ranks. Runs that were scored differently are refused."""
    variants = [set(variants_in(seed.figures[task])) for seed in (baseline[0], *run)]
    for differing in (variants[0] ^ other for other in variants):
        if scoring := differing & {"filter_repeats", "mean_over_vocabulary"}:
            raise InputError(f"only one of {' and '.join(names)} was scored with {min(scoring)}; evaluate it again")
        if differing:
            logger.warning(f"{task}: only one of {' and '.join(names)} has the variant {min(differing)}")
    if not all(task in seed.ranks for seed in run):
        logger.warning(f"{names[1]} has no ranks for {task}, so it gets no interval; run it again with --eval-only")
    if not all(task in seed.ranks for seed in (*baseline, *run)):
        return False
    if not all(seed.ranks[task].has_truth_of(baseline[0].ranks[task]) for seed in run):
        raise InputError(f"{' and '.join(names)} were scored on different test data; choose one with --dataset")
    return True


def _seeds_in(run: Path) -> list[Path]:
    if run.is_file() or (run / "results.json").is_file():
        return [run.parent if run.name == "results.json" else run]
    if (run / "predictions.jsonl").is_file():
        return [run / "predictions.jsonl"]
    if not (seeds := sorted(path.parent for path in run.glob("*/results.json"))):
        raise InputError(f"{run} is no predictions file, and holds no results.json; evaluate its model first")
    return seeds


def _read(path: Path, dataset: str | None) -> _Seed:
    if path.is_file():
        if not dataset:
            raise InputError(f"{path} is a predictions file, so its truth is needed: pass --dataset")
        scorer = score_file(dataset, path)
        figures = scorer.metrics()
        task = {100.0: "predcls", -1.0: "sgdet"}.get(figures.get("object_accuracy", -1), "sgcls")
        return _Seed({task: figures}, {task: Ranks.of(scorer)})
    try:
        results = {
            name: {task: dict(row) for task, row in tasks.items()}
            for name, tasks in read_json(path / "results.json").items()
        }
        name = next(name for name in results if not dataset or Path(name).resolve() == Path(dataset).resolve())
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"{path / 'results.json'} is not as sgg_d2 writes it") from None
    except StopIteration:
        raise InputError(f"{path} was not scored on {dataset}, but on {', '.join(results) or 'nothing'}") from None
    return _Seed(results[name], {task: ranks for (where, task), ranks in read_ranks(path).items() if where == name})
