"""Class names, and how names from different files are matched."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np


@lru_cache(maxsize=65536)
def name_key(name: str) -> str:
    """The form in which names are compared: case, spacing, underscores and Unicode composition aside."""
    words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()
    # Text that was pasted in can carry zero-width characters.
    return "".join(char for char in " ".join(words) if unicodedata.category(char) not in ("Cf", "Cc")).strip()


def match_names(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """The position of each of `names` in `known`, or -1."""
    positions = {name_key(name): position for position, name in enumerate(known)}
    return np.array([positions.get(name_key(name), -1) for name in names], dtype=np.int64)


def distinct_names(names: Iterable[str]) -> tuple[str, ...]:
    """The first spelling of each name, in order."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(name_key(name), name)
    return tuple(spellings.values())


@dataclass(frozen=True)
class Vocabulary:
    """Object and predicate names, by class index. Background has no name: its index is one past the end."""

    objects: tuple[str, ...] = ()
    predicates: tuple[str, ...] = ()

    def __or__(self, other: "Vocabulary") -> "Vocabulary":
        """This vocabulary with its indices kept, followed by the names that only `other` has."""
        return Vocabulary(
            distinct_names(self.objects + other.objects), distinct_names(self.predicates + other.predicates)
        )

    def __sub__(self, other: "Vocabulary") -> "Vocabulary":
        """The names that `other` lacks."""
        both = other | self
        return Vocabulary(both.objects[len(other.objects) :], both.predicates[len(other.predicates) :])

    def __bool__(self) -> bool:
        return bool(self.objects or self.predicates)
