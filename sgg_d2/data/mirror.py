"""What class names become when their image is flipped from left to right."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..structures import SceneGraph, Vocabulary
from ..structures.vocabulary import match_names, name_key

# A predicate's lean is the mean side of its subjects: -1 if all are left of their objects, 0 if as many are right.
_STRONG_LEAN, _WEAK_LEAN = 0.5, 0.25
# Standard deviations at which a lean is no chance.
_SIGNIFICANT = 4
# There are many pairs of object classes, so a lean between two counts only if it is strong and no chance.
_CLASS_LEAN, _CLASS_SIGNIFICANT = 0.5, 3.7


@dataclass(frozen=True)
class Mirror:
    """Each class's index in the mirror image: itself, its partner, or -1 if it has a side and no partner."""

    objects: np.ndarray
    predicates: np.ndarray

    @classmethod
    def of(cls, vocabulary: Vocabulary, side_words: Sequence[Sequence[str]], graphs: Sequence[SceneGraph]) -> "Mirror":
        """Partners are found by `side_words`. Any other class that keeps to one side in `graphs` has none."""
        objects, predicates = (
            mirrored_classes(names, side_words) for names in (vocabulary.objects, vocabulary.predicates)
        )
        for partners, is_sided in (
            (objects, _sided_objects(graphs, objects)),
            (predicates, _sided_predicates(graphs, len(predicates))),
        ):
            partners[is_sided & (partners == np.arange(len(partners)))] = -1
        return cls(objects, predicates)

    def __call__(self, graph: SceneGraph) -> SceneGraph | None:
        """`graph` with the mirror image's classes, or None if it can't be said in mirror image."""
        classes, predicates = self.objects[graph.classes], self.predicates[graph.predicates]
        if (classes < 0).any() or (predicates < 0).any():
            return None
        return replace(graph, classes=classes, predicates=predicates)


def mirrored_classes(names: Sequence[str], side_words: Sequence[Sequence[str]]) -> np.ndarray:
    """Each name's partner by its words alone: itself, another name, or -1."""
    opposite = {word.lower(): other.lower() for pair in side_words for word, other in (pair, pair[::-1])}
    if not opposite:
        return np.arange(len(names))
    words = "|".join(map(re.escape, opposite))

    def swapped(pattern: str) -> np.ndarray:
        spelt = [re.sub(pattern, lambda side: opposite.get(name_key(side[0]), side[0]), name) for name in names]
        return match_names(spelt, names)

    # Whole words, also in "leftOf" and "LEFTOF", but not in "upright" or "leftover", which have no side.
    whole = swapped(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{words})(?=$|[^A-Za-z]|(?<=[a-z])[A-Z]|(?i:of|most)$)")
    # "lefthand" has one if there is a "righthand".
    inside = swapped(f"(?i:{words})")
    return np.where(inside >= 0, inside, whole)


def _sides(boxes: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """(E,) -1 where the subject is left of the object, 1 where it is right, and 0 where they nearly line up."""
    centres, widths = (boxes[:, 0] + boxes[:, 2])[pairs] / 2, (boxes[:, 2] - boxes[:, 0])[pairs]
    offsets = centres[:, 0] - centres[:, 1]
    return np.sign(offsets) * (np.abs(offsets) > 0.05 * widths.min(axis=1, initial=np.inf))


def _leans(
    groups: np.ndarray, sides: np.ndarray, count: int, deviations: float = _SIGNIFICANT
) -> tuple[np.ndarray, np.ndarray]:
    """How far each group keeps to one side, from 0 to 1, and whether that is beyond chance."""
    totals, sums = np.bincount(groups, minlength=count), np.abs(np.bincount(groups, sides, count))
    return sums / np.maximum(totals, 1), sums > deviations * np.sqrt(totals)


def _sided_predicates(graphs: Sequence[SceneGraph], count: int) -> np.ndarray:
    if not graphs:
        return np.zeros(count, bool)
    starts = np.cumsum([0, *(len(graph.boxes) for graph in graphs)])
    pairs = np.concatenate([graph.pairs + start for graph, start in zip(graphs, starts, strict=False)])
    sides = _sides(np.concatenate([graph.boxes for graph in graphs]), pairs)
    lean, is_significant = _leans(np.concatenate([graph.predicates for graph in graphs]), sides, count)
    # A rare predicate that may have a side counts as having one: that costs only the flips of its few images.
    return (lean >= _STRONG_LEAN) | (is_significant & (lean >= _WEAK_LEAN))


def _sided_objects(graphs: Sequence[SceneGraph], partners: np.ndarray) -> np.ndarray:
    """The classes that keep to one side of another class, as a left hand does of a right one."""
    count, keys, sides = len(partners), [np.zeros(0, np.int64)], [np.zeros(0)]
    for graph in graphs[:: len(graphs) // 5000 + 1]:
        # One box of each class, so that a crowded image is one piece of evidence.
        classes, first = np.unique(graph.classes, return_index=True)
        pairs = np.column_stack(np.triu_indices(len(classes), 1))
        keys.append(classes[pairs] @ [count, 1])
        sides.append(_sides(graph.boxes[first], pairs))
    class_pairs, groups = np.unique(np.concatenate(keys), return_inverse=True)
    lean, is_significant = _leans(groups, np.concatenate(sides), len(class_pairs), _CLASS_SIGNIFICANT)
    ends = np.column_stack(np.divmod(class_pairs[is_significant & (lean >= _CLASS_LEAN)], count))
    # Where either name says that it has a side, that explains the pair.
    return np.isin(np.arange(count), ends[(partners[ends] == ends).all(axis=1)])
