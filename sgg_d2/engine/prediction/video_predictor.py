"""Following objects and their relations through a video, a frame at a time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ...structures import NamedGraph
from .base import BasePredictor
from .smoothing import RelationSmoother
from .tracking import ObjectTracker


class Interval(NamedTuple):
    """A relation, the times in seconds of the first and the last frame that had it, and its mean score in those."""

    subject: str
    subject_id: int
    predicate: str
    object: str
    object_id: int
    start: float
    end: float
    score: float

    def __str__(self) -> str:
        fact = f"{self.subject} {self.subject_id} {self.predicate} {self.object} {self.object_id}"
        return f"{fact}, from {self.start:.1f} to {self.end:.1f} s"


class VideoPredictor:
    """Takes one video's or one camera's frames in order.

    Args:
        predictor: a `Predictor`. Several videos may share one.
    """

    def __init__(self, predictor: BasePredictor) -> None:
        self.predictor = predictor
        self._tracker, self._smoother = ObjectTracker(), RelationSmoother()
        self._began: float | None = None
        self._seconds: float | None = None

    def __call__(
        self,
        frame: np.ndarray,
        timestamp: float | None = None,
        boxes: Any = None,
        labels: Sequence[str | None] | None = None,
        scores: Any = None,
    ) -> NamedGraph:
        """The tracked objects of (H, W, 3) RGB pixels, with their `object_ids`, and the relations that hold.

        Args:
            timestamp: in seconds. By default, the time since the first call.
            boxes, labels, scores: as for `Predictor`.
        """
        now = monotonic()
        self._began = now if self._began is None else self._began
        result = self.predictor(frame, boxes, labels, scores)
        return tracked_part(self.follow(result, now - self._began if timestamp is None else timestamp))

    def follow(self, result: NamedGraph, timestamp: float) -> NamedGraph:
        """A frame's prediction with ids, and with only the relations that hold. It keeps all its objects."""
        if not math.isfinite(timestamp) or (self._seconds is not None and timestamp < self._seconds):
            raise InputError(
                f"a frame's timestamp is {timestamp}, after one of {self._seconds}; frames must come in order"
            )
        period, self._seconds = (0.0 if self._seconds is None else timestamp - self._seconds), timestamp
        graph = replace(result.graph, object_ids=self._tracker(result, period), timestamp=float(timestamp))
        return replace(result, graph=self._smoother(replace(result, graph=graph), float(timestamp)))

    def intervals(self) -> list[Interval]:
        """Every relation so far, by its start. Each object has the label that it had most."""
        label, names = self._tracker.label, self.predictor.predicates
        return [
            Interval(
                label(subject),
                subject,
                names[predicate],
                label(end),
                end,
                run.start,
                run.end,
                run.total_score / run.seen,
            )
            for (subject, predicate, end), run in self._smoother.runs()
        ]


def tracked_part(frame: NamedGraph) -> NamedGraph:
    assert frame.graph.object_ids is not None
    return replace(frame, graph=frame.graph.select_objects(frame.graph.object_ids > 0))
