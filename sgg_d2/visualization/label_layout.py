"""Placing labels on a picture so that they don't pile up. All lengths are in drawn pixels."""

import numpy as np

_GRID = np.stack(np.meshgrid(np.linspace(0.08, 0.92, 7), np.linspace(0.08, 0.92, 7)), axis=-1).reshape(-1, 2)
_RING = np.stack(np.meshgrid(np.arange(-3, 4), np.arange(-4, 5)), axis=-1).reshape(-1, 2)
_SIDES = np.array([[0, -1], [0, 1], [-1, 0], [1, 0]])
_ANYWHERE = np.stack(np.meshgrid(np.linspace(0, 1, 16), np.linspace(0, 1, 24)), axis=-1).reshape(-1, 2)
# No label covers a box whose area is under this many labels'.
_SMALL = 6
_TRIED_FIRST = 128


class LabelLayout:
    """Puts each label at its cheapest free place. It covers an earlier label only if it must."""

    def __init__(self, width: float, height: float) -> None:
        self._limit = np.array([width, height])
        self._centres, self._sizes = np.zeros((0, 2)), np.zeros((0, 2))

    def place_objects(
        self, boxes: np.ndarray, sizes: np.ndarray, pairs: np.ndarray, arrow_length: float = 150
    ) -> np.ndarray:
        """(N, 2) centres: in or beside each box, clear of smaller boxes, and an arrow's length from neighbours."""
        extents = boxes[:, 2:] - boxes[:, :2]
        order = np.argsort(extents.prod(axis=1), kind="stable")
        centres = np.full((len(boxes), 2), np.inf)
        is_small = extents.prod(axis=1) < _SMALL * sizes.prod(axis=1)
        self._centres = np.vstack([self._centres, (boxes[:, :2] + extents / 2)[is_small]])
        self._sizes = np.vstack([self._sizes, extents[is_small]])
        for rank, index in enumerate(order):
            low, high = boxes[index, :2], boxes[index, 2:]
            middle = (low + high) / 2
            places = np.vstack(
                [
                    low + _GRID * extents[index],
                    middle + _RING * (sizes[index] * [0.4, 1.1]),
                    middle + _SIDES * (extents[index] + sizes[index] + 5) / 2,
                ]
            )
            outside = np.linalg.norm(places - places.clip(low, high), axis=1)
            smaller = boxes[order[:rank]]
            covering = np.any(np.all((places[:, None] > smaller[:, :2]) & (places[:, None] < smaller[:, 2:]), 2), 1)
            neighbours = centres[pairs[(pairs == index).any(axis=1)].ravel()]
            crowding = (arrow_length - np.linalg.norm(places[:, None] - neighbours, axis=2)).clip(min=0).sum(axis=1)
            cost = 3 * outside + 40 * covering + crowding + 0.15 * np.linalg.norm(places - middle, axis=1)
            centres[index] = self._place(places, cost, sizes[index])
        return centres

    def place_on_curve(self, points: np.ndarray, size: np.ndarray) -> np.ndarray:
        """A centre on or near the (K, 2) `points` of an arrow, as close to their middle as there is room."""
        shifts = _RING * (size * [0.3, 0.6])
        cost = np.abs(np.linspace(-15, 15, len(points)))[:, None] + np.linalg.norm(shifts, axis=1)
        return self._place((points[:, None] + shifts).reshape(-1, 2), cost.ravel(), size)

    def _place(self, places: np.ndarray, cost: np.ndarray, size: np.ndarray) -> np.ndarray:
        # Any free place is better than a pile, so the whole picture is on offer too, at a price.
        anywhere = _ANYWHERE * self._limit
        far = cost.min() + 300 + np.linalg.norm(anywhere - places[cost.argmin()], axis=1)
        places, cost = np.vstack([places, anywhere]), np.concatenate([cost, far])
        inside = np.minimum(np.maximum(places, size / 2), self._limit - size / 2)
        inside = inside[np.argsort(cost + np.linalg.norm(inside - places, axis=1), kind="stable")]
        # One of the cheapest few places is nearly always free.
        covered = self._covered_area(inside[:_TRIED_FIRST], size)
        centre = inside[(self._covered_area(inside, size) if covered.all() else covered).argmin()]
        self._centres, self._sizes = np.vstack([self._centres, centre]), np.vstack([self._sizes, size])
        return centre

    def _covered_area(self, centres: np.ndarray, size: np.ndarray) -> np.ndarray:
        """How much of the earlier labels, with a little margin, a label at each of `centres` would cover."""
        reach = (size + self._sizes) / 2 + 2
        across, down = (
            np.maximum(reach[:, axis] - np.abs(centres[:, axis, None] - self._centres[:, axis]), 0) for axis in (0, 1)
        )
        return np.einsum("ij,ij->i", across, down)
