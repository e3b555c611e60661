"""Finding relations, and whole recordings, that run the other way from the rest of their predicate's."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np

from .dataset import GraphDataset
from .pair_table import PairTable

_MIN_IN_GROUP, _MIN_IN_ALL = 6, 20
# A group is reversed if this share of it disagrees, while this share of the others agrees.
_GROUP_SHARE, _OTHERS_SHARE = 0.7, 0.8
# A single relation is doubted only if its predicate's direction is nearly always plain.
_PLAIN_SHARE = 0.9


@dataclass
class Directions:
    """Messages about whole `groups` of photographs, and about single `relations`."""

    groups: list[str] = field(default_factory=list)
    relations: list[str] = field(default_factory=list)


def reversed_annotations(dataset: GraphDataset, table: PairTable) -> Directions:
    """Judged by each pair's layout and by its two classes. Names are not read."""
    found, names = Directions(), dataset.vocabulary
    group_names, group_of = np.unique(_recordings([graph.file_name for graph in dataset.graphs]), return_inverse=True)
    edges, heights = table.boxes[..., 1::2], table.boxes[..., 3:] - table.boxes[..., 1:2] + 1
    # On a floor or a table, what is nearer ends lower.
    cues = np.column_stack([table.layout, np.arcsinh(2 * (edges[:, 0] - edges[:, 1]) / heights.mean(axis=1))])
    holds = table.holds.tocsc()
    for predicate, name in enumerate(names.predicates):
        rows = holds.indices[holds.indptr[predicate] : holds.indptr[predicate + 1]]
        if len(rows := rows[table.pairs[rows, 0] != table.pairs[rows, 1]]) < _MIN_IN_ALL:
            continue
        groups, is_odd_group = group_of[table.graphs[rows]], np.zeros(len(rows), bool)
        margins = _agreement(cues[rows], np.ones(len(rows), bool))
        sizes, against = np.bincount(groups), np.bincount(groups, margins < 0)
        suspects = np.flatnonzero((sizes >= _MIN_IN_GROUP) & (against >= 0.5 * sizes + 1.25 * np.sqrt(sizes)))
        if (is_trusted := ~np.isin(groups, suspects)).any():
            margins = _agreement(cues[rows], is_trusted)
        plain_share = (margins[is_trusted] > 0).sum() / max(is_trusted.sum(), 1)
        for group in suspects if plain_share >= _OTHERS_SHARE else ():
            if (count := (margins[groups == group] < 0).sum()) >= _GROUP_SHARE * sizes[group]:
                is_odd_group |= groups == group
                found.groups.append(
                    f'{group_names[group]}: {count} of its {sizes[group]} "{name}" run the other way from the rest of '
                    "the data; are subject and object swapped there?"
                )
        is_odd = _against_their_classes(table.classes[rows], len(names.objects))
        if plain_share >= _PLAIN_SHARE:
            is_odd |= margins < -0.5 * np.median(margins[is_trusted])
        for row in rows[is_odd & ~is_odd_group].tolist():
            graph, (subject, end) = dataset.graphs[table.graphs[row]], table.classes[row]
            triplet = f"{names.objects[subject]} - {name} - {names.objects[end]}"
            found.relations.append(f"image {graph.image_id} ({PurePath(graph.file_name).name}): {triplet}")
    return found


def _agreement(cues: np.ndarray, is_trusted: np.ndarray) -> np.ndarray:
    """(R,) logits of a logistic regression that tells the trusted rows from their reverses, whose cues are negated."""
    rows, weights = cues[is_trusted], np.zeros(cues.shape[1])
    for _ in range(8):
        wrong = (1 - np.tanh(rows @ weights / 2)) / 2
        curvature = (rows.T * wrong * (1 - wrong)) @ rows + np.eye(len(weights))
        weights += np.linalg.solve(curvature, rows.T @ wrong - weights)
    return cues @ weights


def _against_their_classes(classes: np.ndarray, num_classes: int) -> np.ndarray:
    """(R,) true for a rare "shirt wear person" among many "person wear shirt"."""
    own, reverse = (classes @ [[num_classes, 1], [1, num_classes]]).T.tolist()
    counts = Counter(own)
    return np.array(
        [counts[other] >= max(_MIN_IN_ALL, 20 * counts[key]) for key, other in zip(own, reverse, strict=True)]
    )


def _recordings(file_names: list[str]) -> list[str]:
    """Each file's folder, with what its name has before a frame number if several files share that."""
    paths = list(map(PurePath, file_names))
    starts = [re.sub(r"[0-9]{1,30}$", "", path.stem) for path in paths]
    counts = Counter(zip((path.parent for path in paths), starts, strict=True))
    return [
        f"{path.parent / start}*" if start and counts[path.parent, start] >= 5 else str(path.parent)
        for path, start in zip(paths, starts, strict=True)
    ]
