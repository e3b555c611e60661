"""Which predicates state separate facts about the same two objects, as "on" and "left of" do."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from ..structures import SceneGraph
from .inverses import Inverses
from .pair_table import PairTable

# The least number and share of the rarer predicate's pairs. Synonyms often meet too, but seldom nearly always.
_OFTEN, _NEARLY_ALWAYS = (5, 0.2), (10, 0.7)


def predicates_together(graphs: Sequence[SceneGraph], names: Sequence[str]) -> tuple[list[list[str]], list[list[str]]]:
    """The two lists of a `View`: pairs of names that can hold the same way round, and in opposite directions."""
    if (table := PairTable.of(graphs, len(names))) is None:
        return [], []
    inverse, totals = Inverses.in_table(table).partners.tolist(), table.holds.sum(axis=0)
    rows, reverses = table.both_ways()
    same_counts, reversed_counts = table.holds.T @ table.holds, table.holds[rows].T @ table.holds[reverses]

    def meeting(counts: Any, cases: int, share: float) -> set[tuple[int, int]]:
        counts = counts.tocoo()
        enough = counts.data >= np.maximum(cases, share * np.minimum(totals[counts.row], totals[counts.col]))
        return set(zip(counts.row[enough].tolist(), counts.col[enough].tolist(), strict=True))

    def named(pairs: set[tuple[int, int]]) -> list[list[str]]:
        distinct = {
            (min(a, b), max(a, b)) for a, b in pairs if min(a, b) >= 0 and b not in (a, inverse[a]) and a != inverse[b]
        }
        return [[names[a], names[b]] for a, b in sorted(distinct)]

    # If "on" goes with "left of" whichever way that runs, it says nothing of left and right.
    same_way = meeting(same_counts, *_OFTEN)
    other_way = meeting(reversed_counts, *_OFTEN) | {(a, inverse[b]) for a, b in same_way if inverse[b] != b}
    separate = {(a, b) for a, b in same_way & other_way if inverse[a] != a or inverse[b] != b}
    separate |= {pair for a, b in separate for pair in product((a, inverse[a]), (b, inverse[b]))}
    return named(separate | meeting(same_counts, *_NEARLY_ALWAYS)), named(separate)
