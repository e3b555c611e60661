"""Giving each object an id that lasts from frame to frame, by ByteTrack (Zhang et al., 2022)."""

import itertools
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from ...errors import InputError
from ...opencv import import_opencv
from ...structures import NamedGraph
from ...structures.boxes import box_iou
from ...structures.duplicates import Duplicates
from ...structures.view import objects_worth_showing

# An object that is hidden for this long, and for this many frames, gets a new id.
_LOST_SECONDS, _LOST_FRAMES = 2.0, 3
# Boxes are compared with this many of their sizes added on each side, since frames may be a second apart.
_BUFFER = 1.0
_RELABELLED_IOU, _SECOND_BOX_IOU = 0.3, 0.7
# An object that is not worth showing can continue a track, but not start one.
_SURE, _UNSURE, _LEAST_SCORE = 1.0, 0.1, 0.1


def import_trackers() -> tuple[Any, Any]:
    import_opencv()
    try:
        import supervision
        import trackers
    except ImportError:
        raise InputError("tracking needs the `video` extra and `pip install --no-deps trackers`") from None
    return trackers, supervision


class ObjectTracker:
    """Each class has a tracker of its own, so that a shirt never takes its wearer's id.

    Attributes:
        votes: by id, the sum of the scores of each label that the object has had.
    """

    def __init__(self) -> None:
        self._library, self._supervision = import_trackers()
        self._trackers: dict[str, Any] = {}
        self._ids = itertools.count(1)
        self._doubted = np.zeros((0, 4))
        self.votes: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def label(self, object_id: int) -> str:
        return Counter(self.votes[object_id]).most_common(1)[0][0]

    def __call__(self, frame: NamedGraph, period: float) -> np.ndarray:
        """(N,) ids, with -1 for a duplicate or an unsure object on no track. `period` is the time since the last."""
        graph, labels = frame.graph, frame.labels()
        scores = np.ones(len(labels)) if graph.object_scores is None else graph.object_scores
        confidences = np.full(len(labels), _UNSURE)
        confidences[objects_worth_showing(frame.view.facts(graph, frame.vocabulary.predicates))] = _SURE
        rows = np.flatnonzero(Duplicates.of(graph).is_kept & ((confidences == _SURE) | (scores >= _LEAST_SCORE)))
        (lanes, is_on_track), ids = (
            self._lanes(graph.boxes[rows], np.array(labels, object)[rows]),
            np.full(len(labels), -1),
        )
        is_clear = ~self._are_doubtful(graph.boxes[rows], is_on_track)
        rows, lanes = rows[is_clear], lanes[is_clear]
        for lane in dict.fromkeys([*self._trackers, *lanes]):
            own = rows[lanes == lane]
            ids[own] = self._update(lane, graph.boxes[own], confidences[own], period)
        for row in np.flatnonzero(ids > 0).tolist():
            self.votes[int(ids[row])][labels[row]] += float(scores[row])
        return ids

    def _lanes(self, boxes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tracker of each box, and whether it stands on a track.

        That is its label's tracker, unless it stands where an object of another label is missing.
        """
        from scipy.optimize import linear_sum_assignment

        tracks = [(lane, track) for lane, tracker in self._trackers.items() for track in tracker.tracks]
        lanes = np.array([lane for lane, _ in tracks], object)
        overlaps = box_iou(boxes, np.reshape([track.get_state_bbox() for _, track in tracks], (-1, 4)))
        overlaps *= [0.8**track.time_since_update for _, track in tracks]
        is_alike = np.array([[label in self.votes[track.tracker_id] for _, track in tracks] for label in labels], bool)
        merits = np.where(
            is_alike.reshape(overlaps.shape), overlaps + 0.3 * (overlaps > 0), overlaps * (overlaps >= _RELABELLED_IOU)
        )
        rows, columns = linear_sum_assignment(merits, maximize=True)
        is_matched = merits[rows, columns] > 0
        labels[rows[is_matched]] = lanes[columns[is_matched]]
        return labels, np.isin(np.arange(len(boxes)), rows[is_matched])

    def _are_doubtful(self, boxes: np.ndarray, is_on_track: np.ndarray) -> np.ndarray:
        """A new box on a tracked object is most likely a second one of it. It is believed from its next frame."""
        is_second = ~is_on_track & (box_iou(boxes, boxes[is_on_track]) >= _SECOND_BOX_IOU).any(axis=1)
        is_doubtful = is_second & ~(box_iou(boxes, self._doubted) >= _SECOND_BOX_IOU).any(axis=1)
        self._doubted = boxes[is_doubtful]
        return is_doubtful

    def _update(self, lane: str, boxes: np.ndarray, confidences: np.ndarray, period: float) -> np.ndarray:
        if lane not in self._trackers:
            self._trackers[lane] = self._library.ByteTrackTracker(iou=self._library.BIoU(buffer_ratio=_BUFFER))
        tracker, ids = self._trackers[lane], np.full(len(boxes), -1)
        tracker.maximum_frames_without_update = (
            max(round(_LOST_SECONDS / period), _LOST_FRAMES) if period else _LOST_FRAMES
        )
        detections = self._supervision.Detections(
            boxes.astype(float), confidence=confidences, class_id=np.arange(len(boxes))
        )
        tracked = tracker.update(detections)
        ids[tracked.class_id] = tracked.tracker_id
        # The library names a track in its second frame, but a record needs the id in the first.
        new_tracks = [track for track in tracker.tracks if track.tracker_id < 0]
        for track, row in zip(new_tracks, np.flatnonzero((ids < 0) & (confidences == _SURE)), strict=True):
            track.tracker_id = ids[row] = next(self._ids)
        return ids
