"""Dividing photographs in two so that neither side has a near copy, or a neighbouring frame, of the other's."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePath

import numpy as np

from .dataset import GraphDataset
from .likeness import NEAR_COPY, NEXT_FRAME, fingerprints, near_copies

# How sure it is that two photographs belong together, and their positions.
Link = tuple[float, int, int]


@dataclass(frozen=True)
class Split:
    """(N,) `is_test`, the number of `groups` that were kept whole, and of alike photographs that had to be `parted`."""

    is_test: np.ndarray
    groups: int
    parted: int = 0


def split_by_likeness(dataset: GraphDataset, share: float, seed: int = 0) -> Split:
    """About `share` of the photographs. If they are nearly all one recording, it is cut where it changes most."""
    count, prints = len(dataset.graphs), fingerprints(dataset.graphs)
    links = near_copies(prints)
    for series in _numbered_series([graph.file_name for graph in dataset.graphs]):
        steps = [(float(prints[a] @ prints[b]), a, b) for a, b in pairwise(series)]
        is_video = np.median([likeness for likeness, *_ in steps]) >= NEXT_FRAME
        links += [step for step in steps if is_video or step[0] >= NEXT_FRAME]
    links.sort(reverse=True)
    wanted = max(share * count, 1)
    for largest in (count, wanted):
        split = split_by_key(dataset, _groups(count, links, largest, min(largest, wanted)), share, seed)
        if share / 3 <= split.is_test.mean() <= max(0.5, share + 0.1):
            break
    parted = sum(split.is_test[a] != split.is_test[b] for likeness, a, b in links if likeness >= NEAR_COPY)
    return Split(split.is_test, split.groups, int(parted))


def split_by_key(dataset: GraphDataset, keys: Sequence[Hashable], share: float, seed: int = 0) -> Split:
    """Photographs with equal `keys` stay together. Groups are drawn by their names, whatever the file's order."""
    groups = defaultdict(list)
    for position in np.argsort(dataset.places(seed), kind="stable").tolist():
        groups[keys[position]].append(position)
    # Not by its first member's place, which would favour large groups.
    ordered = sorted(groups.values(), key=len)
    np.random.default_rng(seed).shuffle(ordered)
    is_test, missing = np.zeros(len(keys), bool), share * len(keys)
    for group in ordered:
        if len(group) < min(2 * missing, len(keys) - share * len(keys) + missing):
            is_test[group], missing = True, missing - len(group)
    if len(ordered) > 1 and not is_test.any():
        is_test[min(ordered, key=len)] = True
    return Split(is_test, len(ordered))


def _groups(count: int, links: list[Link], largest: float, largest_by_weak_links: float) -> list[int]:
    """Each photograph's group. The surest links are followed first, while the groups stay small enough."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(range(count))
    for likeness, first, second in links:
        limit = largest if likeness >= NEXT_FRAME else largest_by_weak_links
        if groups.subset_size(first) + groups.subset_size(second) <= limit:
            groups.merge(first, second)
    return [groups[position] for position in range(count)]


def _numbered_series(file_names: Sequence[str]) -> list[list[int]]:
    """The positions of the files in one folder whose names differ only in their numbers, in those numbers' order."""
    series = defaultdict(list)
    for position, path in enumerate(map(PurePath, file_names)):
        # Label Studio puts eight hexadecimal digits before the name of each upload.
        parts = re.split(r"([0-9]{1,30})", re.sub(r"^[0-9a-f]{8}-(?=.*[0-9])", "", path.stem))
        series[path.parent, *parts[::2]].append((list(map(int, parts[1::2])), position))
    return [[position for _, position in sorted(files)] for files in series.values() if len(files) > 1]
