"""Results as text for a terminal or a log."""

from tabulate import tabulate

from .protocol import variants_in


def format_results(results: dict[str, dict[str, float]]) -> str:
    """A column for each task and a row for each metric. The figures of single predicates are left out."""
    results = {task: metrics for task, metrics in results.items() if isinstance(metrics, dict)}
    names = dict.fromkeys(name for metrics in results.values() for name in metrics if "/" not in name)
    names.pop("predicates_absent", None)
    rows = [[name, *(metrics.get(name) for metrics in results.values())] for name in sorted(names, key=_order)]
    text = tabulate(rows, headers=["", *results], floatfmt=".2f")
    if variants := variants_in(next(iter(results.values()), {})):
        text += f"\nProtocol variants: {', '.join(variants)}."
    absent = max((metrics.get("predicates_absent", 0) for metrics in results.values()), default=0)
    if absent and "mean_over_vocabulary" not in variants:
        text += f"\nMean recall leaves out {absent:.0f} predicates that the ground truth never uses."
    if "precision" in names:
        text += "\nprecision, recall and ECE are of the triplets shown by default. Precision is a lower bound."
    return text


def _order(name: str) -> tuple[bool, bool, bool, int, str, int]:
    metric, _, k = name.partition("@")
    return not k, metric.startswith("ng"), "F1" in metric, len(metric), metric, int(k or 0)
