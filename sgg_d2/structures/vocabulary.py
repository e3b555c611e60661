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


def by_alias(names: Sequence[str], known: Sequence[str], aliases: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """`names`, with each one that `known` lacks replaced by a known name from its group in `aliases`."""
    spellings = {name_key(name): name for name in known}
    for group in aliases:
        if found := [spellings[key] for key in map(name_key, group) if key in spellings]:
            spellings = dict.fromkeys(map(name_key, group), found[0]) | spellings
    return tuple(spellings.get(name_key(name), name) for name in names)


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

    def by_alias(self, known: "Vocabulary", aliases: Sequence[Sequence[str]]) -> "Vocabulary":
        """These classes, under `known`'s names where `aliases` says that they are the same. A name may then repeat."""
        if not aliases:
            return self
        return Vocabulary(
            by_alias(self.objects, known.objects, aliases), by_alias(self.predicates, known.predicates, aliases)
        )

    def __bool__(self) -> bool:
        return bool(self.objects or self.predicates)


@dataclass(frozen=True, eq=False)
class Scope:
    """The classes that one data set annotates. Of the others, its images say nothing: not even that they are absent.

    Attributes:
        objects, predicates: (C,) and (P,) masks over the vocabulary that several data sets share.
    """

    objects: np.ndarray
    predicates: np.ndarray
