"""Dividing a data set into the images that keep their labels and those that are withheld."""

import math
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..files import read_json
from .builder import as_id
from .dataset import GraphDataset


def split_by_fraction(dataset: GraphDataset, fraction: float, seed: int) -> tuple[GraphDataset, GraphDataset]:
    """For one seed, a smaller share lies inside every larger one, as in the Schemata authors' splits."""
    if not 0 < fraction <= 1:
        raise InputError(f"DATASETS.LOW_LABEL.FRACTION must be above 0 and at most 1, not {fraction}")
    graphs = dataset.shuffled(seed)
    count = math.ceil(round(fraction * len(graphs), 6))
    return replace(dataset, graphs=graphs[:count]), replace(dataset, graphs=graphs[count:])


def split_by_file(dataset: GraphDataset, path: Path) -> tuple[GraphDataset, GraphDataset]:
    """The images under "rel_parallel_set" in one of the authors' split files, and the rest."""
    content = read_json(path)
    try:
        listed = set(map(as_id, content["rel_parallel_set"]))
    except (KeyError, TypeError, ValueError):
        raise InputError(f'{path}: a split file needs "rel_parallel_set", a list of image ids') from None
    if missing := listed - {graph.image_id for graph in dataset.graphs}:
        raise InputError(
            f"{path}: {len(missing)} of its {len(listed)} images, such as {min(missing, key=str)}, "
            f"are not in {dataset.source}"
        )
    return (
        replace(dataset, graphs=[graph for graph in dataset.graphs if graph.image_id in listed]),
        replace(dataset, graphs=[graph for graph in dataset.graphs if graph.image_id not in listed]),
    )
