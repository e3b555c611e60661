"""Schemata in two dimensions."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from .label_layout import LabelLayout
from .style import DPI, chip_size, draw_chip, object_colour

_PANEL = 1000


def plot_schemata(panels: Mapping[str, tuple[Sequence[str], np.ndarray]]) -> Figure:
    """For each title, the names at their (K, D) vectors' first two principal components, after normalising."""
    figure = Figure(figsize=(len(panels) * _PANEL / DPI, _PANEL / DPI), dpi=DPI)
    for index, (title, (names, vectors)) in enumerate(panels.items()):
        axes = figure.add_axes((index / len(panels), 0, 1 / len(panels), 1), xlim=(0, _PANEL), ylim=(_PANEL, 0))
        axes.set(xticks=[], yticks=[])
        axes.text(12, 28, title, size=15)
        directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        directions -= directions.mean(axis=0)
        points = np.zeros((len(names), 2))
        points[:, : len(names)] = directions @ np.linalg.svd(directions, full_matrices=False)[2][:2].T
        points = 60 + (_PANEL - 120) * (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(min=1e-9)
        layout = LabelLayout(_PANEL, _PANEL)
        for name, point in zip(names, points, strict=True):
            centre = layout.place_on_curve(point[None], np.array(chip_size(name)))
            axes.plot(*np.column_stack([point, centre]), color="#999999", lw=0.6, marker=".", markevery=[0])
            draw_chip(axes, tuple(centre), name, fill=object_colour(index))
    return figure
