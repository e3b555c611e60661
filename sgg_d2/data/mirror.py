"""What class names become when their image is flipped from left to right."""

import re
from collections.abc import Sequence

import numpy as np

from ..structures.vocabulary import match_names


def mirrored_classes(names: Sequence[str], side_words: Sequence[Sequence[str]]) -> np.ndarray:
    """Each class's index in the mirror image: itself, its partner, or -1 if it has a side and no partner."""
    opposite = {word: other for pair in side_words for word, other in (pair, pair[::-1])}
    if not opposite:
        return np.arange(len(names))
    # Whole words, also in "leftOf" and "LEFTOF", but not in "upright" or "leftover".
    words = "|".join(map(re.escape, opposite))
    pattern = re.compile(
        rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{words})(?=$|[^A-Za-z]|(?<=[a-z])[A-Z]|(?i:of|most)$)"
    )
    return match_names([pattern.sub(lambda side: opposite[side[0].lower()], name) for name in names], names)
