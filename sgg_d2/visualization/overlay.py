"""Boxes and labelled arrows over the image."""

from collections import Counter

import numpy as np
from detectron2.structures import Instances
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path
from matplotlib.patheffects import Normal, Stroke

from ..opencv import import_opencv
from ..structures import NamedGraph, Vocabulary, graph_from_instances
from .label_layout import LabelLayout
from .style import chip_size, draw_chip, object_colour

import_opencv()  # detectron2's visualizer imports it, and would fail with a traceback.
from detectron2.utils.visualizer import VisImage, Visualizer  # noqa: E402

_ALONG = np.linspace(0, 1, 41)[:, None]


class SceneGraphVisualizer(Visualizer):
    """detectron2's `Visualizer`, which also draws relations.

    `draw_instance_predictions` needs `thing_classes` and `predicate_classes` in the metadata.
    """

    def draw_instance_predictions(
        self, predictions: Instances, top_k: int | None = None, threshold: float | None = None
    ) -> VisImage:
        """Draw the confident triplets of `predictions`, chosen as by `NamedGraph.confident`."""
        if not predictions.has("pred_relations"):
            return super().draw_instance_predictions(predictions)
        vocabulary = Vocabulary(tuple(self.metadata.thing_classes), tuple(self.metadata.predicate_classes))
        return self.draw_graph(NamedGraph(graph_from_instances(predictions), vocabulary).confident(top_k, threshold))

    def draw_graph(self, named: NamedGraph) -> VisImage:
        """Draw all of a graph. The image may be a resized copy of the one that the graph describes."""
        graph, axes, zoom = named.graph, self.output.ax, self.output.scale
        boxes = graph.boxes * (self.output.width / (graph.width or self.output.width))
        layout = LabelLayout(self.output.width * zoom, self.output.height * zoom)
        names = named.object_names()
        sizes = np.array([chip_size(name) for name in names]).reshape(-1, 2)
        centres = layout.place_objects(boxes * zoom, sizes, graph.pairs)
        # Each outline lies outside its box, so that it hides nothing of a small object.
        outlines = (boxes + np.array([-1.5, -1.5, 1.5, 1.5]) / zoom).tolist()
        for (x0, y0, x1, y1), centre, name, number in zip(
            outlines, centres, names, named.object_numbers(), strict=True
        ):
            axes.add_artist(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, ec=object_colour(number), lw=1.4))
            draw_chip(axes, tuple(centre / zoom), name, fill=object_colour(number))

        drawn: Counter[tuple[int, int]] = Counter()
        for (subject, end), predicate in zip(graph.pairs.tolist(), named.predicate_names(), strict=True):
            drawn[subject, end] += 1
            points = _curve(centres[subject], centres[end], bend=0.14 * drawn[subject, end])
            clear = [(np.abs(points - centres[index]) > sizes[index] / 2 + 2).any(axis=1) for index in (subject, end)]
            points = points[clear[0] & clear[1]] if (clear[0] & clear[1]).sum() > 1 else points
            arrow = FancyArrowPatch(
                path=Path(points / zoom), arrowstyle="-|>", mutation_scale=14, color="white", lw=1.4
            )
            arrow.set_path_effects([Stroke(linewidth=3.2, foreground="#111111"), Normal()])
            axes.add_artist(arrow)
            middle = points[len(points) // 5 : len(points) - len(points) // 4]
            centre = layout.place_on_curve(middle, np.array(chip_size(predicate)))
            draw_chip(axes, tuple(centre / zoom), predicate, fill="#111111", ink="white")
        return self.output


def _curve(start: np.ndarray, end: np.ndarray, bend: float) -> np.ndarray:
    """Points of an arc that bows to one side, so that opposite arrows part. From a label to itself, a loop."""
    if np.allclose(start, end):
        return start + 26 * np.hstack([np.sin(2 * np.pi * _ALONG), 1 - np.cos(2 * np.pi * _ALONG)])
    sideways = (end - start)[::-1] * [1, -1]
    return start + _ALONG * (end - start) + 2 * bend * _ALONG * (1 - _ALONG) * sideways
