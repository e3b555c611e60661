#!/usr/bin/env python
"""Check the papers' claims on a small data set: train each variant with several seeds, then tabulate and plot.

Finished runs in the output folder are not repeated.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from sgg_d2.data import load_dataset
from sgg_d2.engine import load_config
from sgg_d2.engine.training.launch import Job, run

_IMP, _SCHEMATA = "MODEL.SCENE_GRAPH.IMP", "MODEL.SCENE_GRAPH.SCHEMATA"
_EIGHT_PASSES = {f"{_SCHEMATA}.TEST_PASSES": 8, "TEST.EACH_STEP": True}
# The claims are about the paper's own equations.
_AS_WRITTEN = {f"{_IMP}.NORMALIZE": False}
ITERATIONS = {
    "IMP, no messages": ("vrd/imp_resnet18_no_messages", {}),
    **{
        f"IMP, {n} round{'s' * (n > 1)}": ("vrd/imp_resnet18", _AS_WRITTEN | {f"{_IMP}.ITERATIONS": n})
        for n in (1, 2, 3, 4)
    },
}
ASSIMILATION = {
    "Schemata": ("vrd/schemata_resnet18", _EIGHT_PASSES | {f"{_SCHEMATA}.INJECT_PREDICATES": True}),
    "Schemata, object schemata only": (
        "vrd/schemata_resnet18",
        _EIGHT_PASSES | {f"{_SCHEMATA}.INJECT_PREDICATES": False},
    ),
    "Schemata, no injection": (
        "vrd/schemata_resnet18",
        _EIGHT_PASSES | {f"{_SCHEMATA}.INJECT_PREDICATES": False, f"{_SCHEMATA}.INJECT_OBJECTS": False},
    ),
}
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "Frequency": ("vrd/frequency_resnet18", {}),
    **ITERATIONS,
    "IMP, 2 rounds, average pool": ("vrd/imp_resnet18", _AS_WRITTEN | {f"{_IMP}.POOLING": "average"}),
    "IMP, 2 rounds, max pool": ("vrd/imp_resnet18", _AS_WRITTEN | {f"{_IMP}.POOLING": "max"}),
    **ASSIMILATION,
    "Motifs": ("vrd/motifs_resnet18", {}),
    "10% labels, IC": ("vrd/schemata_10pct_ic", {}),
    "10% labels, IC + ICP, no triples": ("vrd/schemata_10pct_icp", {"DATASETS.LOW_LABEL.WITHHELD": "none"}),
    "10% labels, IC + ICP": ("vrd/schemata_10pct_icp", {}),
}
COLUMNS = [(task, metric) for task in ("predcls", "sgcls") for metric in ("R@50", "R@100", "mR@50")]

# For each seed, the figures by task.
Runs = list[dict[str, dict[str, float]]]


def train(name: str, seed: int, arguments: argparse.Namespace) -> dict[str, dict[str, float]]:
    config, changes = VARIANTS[name]
    folder = arguments.output / "-".join([*name.replace(",", "").split(), f"seed{seed}"])
    if not (folder / "results.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        settings = changes | {
            "OUTPUT_DIR": str(folder),
            "SEED": seed,
            "DATASETS.LOW_LABEL.SEED": seed,
            "DATASETS.TRAIN": arguments.train,
            "DATASETS.TEST": arguments.test,
            "MODEL.SCENE_GRAPH.DETECTOR": "none",
            "MODEL.FEATURE_CACHE.DIR": str(arguments.output / "features"),
            "MODEL.FEATURE_CACHE.GIGABYTES": 20,
        }
        run(Job(cfg=load_config(config, [word for setting in settings.items() for word in setting])))
    return json.loads((folder / "results.json").read_text())[arguments.test]


def spread(runs: Runs, task: str, metric: str) -> tuple[float, float]:
    """The mean and the standard deviation over seeds."""
    values = [found[task][metric] for found in runs]
    return float(np.mean(values)), float(np.std(values, ddof=len(values) > 1))


def cell(runs: Runs, task: str, metric: str) -> str:
    # A model tested on eight passes is reported at the four that it was trained on.
    task = f"{task}/step4" if f"{task}/step4" in runs[0] else task
    return "{:.1f} ± {:.1f}".format(*spread(runs, task, metric))


def tables(results: dict[str, Runs], test: str) -> str:
    rows = [[name, *(cell(runs, *column) for column in COLUMNS)] for name, runs in results.items()]
    dataset = load_dataset(test)
    counts = np.bincount(dataset.triples()[:, 1])
    commonest = [
        dataset.vocabulary.predicates[index] for index in np.argsort(-counts, kind="stable")[:10] if counts[index]
    ]
    compared = ("IMP, no messages", "IMP, 2 rounds")
    top5 = [[name, *(cell(results[model], "predcls", f"top5/{name}") for model in compared)] for name in commonest]
    return "\n\n".join(
        [
            tabulate(rows, ["Model", *(" ".join(column) for column in COLUMNS)], "github"),
            tabulate(top5, ["Recall@5", *compared], "github"),
        ]
    )


def plot(results: dict[str, Runs]) -> Figure:
    figure = Figure(figsize=(10, 6), layout="constrained")
    for task, (imp, schemata) in zip(("predcls", "sgcls"), figure.subplots(2, 2), strict=True):
        means, deviations = zip(*(spread(results[name], task, "R@100") for name in ITERATIONS), strict=True)
        imp.errorbar(range(5), means, deviations, marker="o", capsize=3, color="#333333")
        imp.set(xlabel="IMP: rounds of message passing", ylabel=f"{task} R@100", xticks=range(5))
        for name, marker in zip(ASSIMILATION, "os^", strict=True):
            steps = (spread(results[name], f"{task}/step{step}", "R@100") for step in range(1, 9))
            means, deviations = zip(*steps, strict=True)
            schemata.errorbar(range(1, 9), means, deviations, marker=marker, capsize=3, label=name)
        schemata.set(xlabel="Schemata: pass (trained with 4)")
    figure.axes[1].legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", default="vrd_train", metavar="DATASET")
    parser.add_argument("--test", default="vrd_test", metavar="DATASET")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("output/claims"), metavar="DIR")
    arguments = parser.parse_args()
    results: dict[str, Runs] = {name: [] for name in VARIANTS}
    for seed in range(arguments.seeds):
        for name, runs in results.items():
            runs.append(train(name, seed, arguments))
    plot(results).savefig(arguments.output / "claims.png", dpi=90)
    (arguments.output / "claims.md").write_text(text := tables(results, arguments.test))
    print(text)


if __name__ == "__main__":
    main()
