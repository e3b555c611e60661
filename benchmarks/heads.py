#!/usr/bin/env python
"""Train every head on small data sets, and tabulate each study with intervals.

Finished runs in the output folder are not repeated, and stopped ones are resumed.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from sgg_d2.engine import load_config
from sgg_d2.engine.evaluation.comparing import Table, compare_runs
from sgg_d2.engine.evaluation.comparison_table import format_comparison
from sgg_d2.engine.training.launch import Job, run

Settings = dict[str, Any]

_GRAPH = "MODEL.SCENE_GRAPH"
HEADS: dict[str, tuple[str, Settings]] = {
    "Frequency": ("vrd/frequency_resnet18", {}),
    "Pair MLP": ("vrd/frequency_resnet18", {f"{_GRAPH}.HEAD": "PairMLPHead"}),
    "IMP": ("vrd/imp_resnet18", {}),
    "Schemata": ("vrd/schemata_resnet18", {}),
    "Motifs": ("vrd/motifs_resnet18", {}),
    "Transformer": ("vrd/transformer_resnet18", {}),
    "VCTree": ("vrd/vctree_resnet18", {}),
    "PE-Net": ("vrd/penet_resnet18", {}),
    "Experts": ("vrd/frequency_resnet18", {f"{_GRAPH}.HEAD": "ExpertsHead"}),
    "Names": ("vrd/frequency_resnet18", {f"{_GRAPH}.HEAD": "NamesHead"}),
}
# For each method, whether it needs training, its key and its strengths.
DEBIASING: dict[str, tuple[bool, str, tuple[float, ...]]] = {
    "Logit adjustment": (False, f"{_GRAPH}.LOGIT_ADJUSTMENT", (0.25, 0.5, 1.0)),
    "Total direct effect": (False, f"{_GRAPH}.TOTAL_DIRECT_EFFECT", (0.5, 1.0)),
    "Reweighted loss": (True, f"{_GRAPH}.REWEIGHTING", (0.5, 1.0)),
    "Resampling": (True, "DATALOADER.REPEAT_THRESHOLD", (0.05, 0.5)),
}
_NO_INJECTION: Settings = {f"{_GRAPH}.SCHEMATA.INJECT_OBJECTS": False, f"{_GRAPH}.SCHEMATA.INJECT_PREDICATES": False}
# Steps for each share of the labels.
_INJECTION_STEPS = {0.01: 200, 0.1: 400, 1.0: 1500}


class Bench:
    """Runs on one data set. They train no detector, so their tasks are PredCls and SGCls."""

    def __init__(self, name: str, data: Settings, output: Path, seeds: int) -> None:
        self.name, self._output, self._seeds = name, output, seeds
        cache = {"MODEL.FEATURE_CACHE.DIR": str(output / "features"), "MODEL.FEATURE_CACHE.GIGABYTES": 20}
        self._common = data | cache | {f"{_GRAPH}.DETECTOR": "none"}

    def runs(self, label: str, config: str, settings: Settings, weights_of: Path | None = None) -> Path:
        """The folder of one variant's seeds. With `weights_of`, that variant's models are only evaluated."""
        folder = self._output / self.name / label.replace(" ", "-")
        for seed in range(self._seeds):
            if (folder / f"seed{seed}" / "results.json").exists():
                continue
            own = {"OUTPUT_DIR": str(folder / f"seed{seed}"), "SEED": seed, "DATASETS.LOW_LABEL.SEED": seed}
            if weights_of:
                own["MODEL.WEIGHTS"] = str(weights_of / f"seed{seed}" / "model_final.pth")
            words = [word for setting in (self._common | settings | own).items() for word in setting]
            run(Job(cfg=load_config(config, words), resume=not weights_of, eval_only=bool(weights_of)))
        return folder


def heads(bench: Bench, output: Path) -> Iterator[Table]:
    yield compare_runs({name: bench.runs(name, *variant) for name, variant in HEADS.items()}, ["R@50", "mR@50"])


def debiasing(bench: Bench, output: Path) -> Iterator[Table]:
    config = HEADS["Transformer"][0]
    runs = {"None": (plain := bench.runs("Transformer", config, {}))}
    for method, (trains, key, strengths) in DEBIASING.items():
        sampler = {"DATALOADER.SAMPLER_TRAIN": "PredicateRepeatSampler"} if key.startswith("DATALOADER") else {}
        for strength in strengths:
            label = f"{method} {strength}"
            runs[label] = bench.runs(label, config, sampler | {key: strength}, None if trains else plain)
    table = compare_runs(runs, ["R@50", "mR@50"], tasks=["predcls"])
    figure = Figure(figsize=(6, 4.2), layout="constrained")
    axes = figure.subplots()
    for (method, (*_, strengths)), marker in zip(DEBIASING.items(), "os^D", strict=True):
        rows = [table["None"], *(table[f"{method} {strength}"] for strength in strengths)]
        points = [(row["predcls", "R@50"].value, row["predcls", "mR@50"].value) for row in rows]
        axes.plot(*zip(*points, strict=True), marker=marker, label=method)
        for strength, point in zip(strengths, points[1:], strict=True):
            axes.annotate(str(strength), point, xytext=(4, 5), textcoords="offset points", size=8)
    axes.set(xlabel="PredCls R@50", ylabel="PredCls mR@50")
    axes.legend(frameon=False)
    figure.savefig(output / f"debiasing-{bench.name}.png", dpi=90)
    yield table


def injection(bench: Bench, output: Path) -> Iterator[Table]:
    """Schemata against its own passes with nothing injected. Neither sees the withheld images' triples."""
    for share, steps in _INJECTION_STEPS.items():
        common = {"DATASETS.LOW_LABEL.FRACTION": share, "DATASETS.LOW_LABEL.WITHHELD": "none", "SOLVER.MAX_ITER": steps}
        variants: dict[str, Settings] = {f"{share:.0%}, no injection": _NO_INJECTION, f"{share:.0%}, injection": {}}
        if share < 1:
            variants[f"{share:.0%}, injection and triples"] = {"DATASETS.LOW_LABEL.WITHHELD": "triples"}
        runs = {name: bench.runs(name, HEADS["Schemata"][0], common | own) for name, own in variants.items()}
        yield compare_runs(runs, ["R@50", "mR@50"])


def main() -> None:
    studies = {study.__name__: study for study in (heads, debiasing, injection)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument(
        "--data",
        nargs=5,
        action="append",
        required=True,
        metavar=("NAME", "TRAIN", "TEST", "SIZE", "EPOCHS"),
        help="a data set, the long side of its images and the length of training; may be repeated",
    )
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--output", type=Path, default=Path("output/heads"), metavar="DIR")
    arguments = parser.parse_args()
    parts = []
    for name, train, test, size, epochs in arguments.data:
        data = {"DATASETS.TRAIN": train, "DATASETS.TEST": test, "SOLVER.EPOCHS": float(epochs)}
        data |= {f"INPUT.{key}": int(size) for key in ("MAX_SIZE_TRAIN", "MIN_SIZE_TEST", "MAX_SIZE_TEST")}
        bench = Bench(name, data | {"INPUT.MIN_SIZE_TRAIN": [int(size)]}, arguments.output, arguments.seeds)
        for table in studies[arguments.study](bench, arguments.output):
            parts.append(f"{name}\n\n{format_comparison(table, 'markdown', with_note=False)}\n")
    (arguments.output / f"{arguments.study}.md").write_text(text := "\n".join(parts))
    print(text)


if __name__ == "__main__":
    main()
