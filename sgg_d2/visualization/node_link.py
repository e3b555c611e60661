"""The graph by itself, as in the IMP paper's Figure 1: objects and predicates as nodes, read from left to right."""

import itertools
from collections import defaultdict

import networkx
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from ..structures import NamedGraph
from .style import DPI, chip_size, draw_chip, object_colour

_ROW, _GAP, _MARGIN = 38, 34, 24


def draw_node_link(named: NamedGraph) -> Figure:
    """Nodes 0 to N - 1 are the objects, and the nodes after them the relations."""
    count, numbers = len(named.graph.boxes), named.object_numbers()
    texts = named.object_names() + named.predicate_names() or ["no triplet"]
    chains = [(subject, count + row, end) for row, (subject, end) in enumerate(named.graph.pairs.tolist())]
    routes, columns = _route(len(texts), chains)
    widths = np.zeros(len(columns))
    widths[: len(texts)] = [chip_size(text)[0] for text in texts]
    column_widths = np.zeros(columns.max() + 1)
    np.maximum.at(column_widths, columns, widths)
    x = ((column_widths + _GAP).cumsum() - column_widths / 2 - _GAP + _MARGIN)[columns]
    y = _MARGIN + _ROW * _rows(routes, columns)
    width, height = column_widths.sum() + _GAP * columns.max() + 2 * _MARGIN, y.max() + _MARGIN

    figure = Figure(figsize=(width / DPI, height / DPI), dpi=DPI * min(1, 6000 / max(width, height)))
    FigureCanvasAgg(figure)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    for node, text in enumerate(texts):
        colours = {"fill": object_colour(numbers[node])} if node < count else {"fill": "#111111", "ink": "white"}
        draw_chip(axes, (x[node], y[node]), text, **colours)
    for route in routes:
        side = np.sign(x[route[-1]] - x[route[0]])
        # Level across each column, and curving only in the gaps between columns, where there is no label.
        points = [(x[route[0]] + side * widths[route[0]] / 2, y[route[0]])]
        codes = [Path.MOVETO]
        for start, end in itertools.pairwise(route):
            leave, enter = (
                x[start] + side * column_widths[columns[start]] / 2,
                x[end] - side * (column_widths[columns[end]] / 2 + 9),
            )
            halfway = (leave + enter) / 2
            points += [(leave, y[start]), (halfway, y[start]), (halfway, y[end]), (enter, y[end])]
            codes += [Path.LINETO, *[Path.CURVE4] * 3]
        points.append((x[route[-1]] - side * widths[route[-1]] / 2, y[route[-1]]))
        path = Path(points, [*codes, Path.LINETO])
        axes.add_artist(FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=11, color="#555555"))
    return figure


def _route(count: int, chains: list[tuple[int, int, int]]) -> tuple[list[list[int]], np.ndarray]:
    """Each arrow's nodes, with an unseen one in every column that it crosses, and every node's column."""
    order = networkx.DiGraph()
    order.add_nodes_from(range(count))
    for subject, relation, end in chains:
        if subject == end:
            order.add_edge(subject, relation)
        else:
            # A relation that would close a cycle runs from right to left.
            backwards = networkx.has_path(order, end, subject)
            networkx.add_path(order, (end, relation, subject) if backwards else (subject, relation, end))
    column_of = {node: depth for depth, nodes in enumerate(networkx.topological_generations(order)) for node in nodes}
    for node in reversed(list(networkx.topological_sort(order))):
        column_of[node] = min((column_of[after] - 1 for after in order.successors(node)), default=column_of[node])
    columns, routes = [column_of[node] for node in range(count)], []
    for start, end in (link for chain in chains for link in itertools.pairwise(chain)):
        step = 1 if columns[end] > columns[start] else -1
        crossed = range(columns[start] + step, columns[end], step)
        routes.append([start, *range(len(columns), len(columns) + len(crossed)), end])
        columns += crossed
    return routes, np.array(columns)


def _rows(routes: list[list[int]], columns: np.ndarray) -> np.ndarray:
    """Each node's row. Connected parts are stacked; within one, nodes settle level with their neighbours."""
    links = networkx.Graph([link for route in routes for link in itertools.pairwise(route)])
    links.add_nodes_from(range(len(columns)))
    rows, top = np.zeros(len(columns)), 0.0
    for part in networkx.connected_components(links):
        nodes = list(networkx.dfs_preorder_nodes(links, min(part)))
        by_column: dict[int, list[int]] = defaultdict(list)
        for node in nodes:
            rows[node] = len(by_column[columns[node]])
            by_column[columns[node]].append(node)
        for column in (sorted(by_column) + sorted(by_column, reverse=True)) * 4:
            members = np.array(by_column[column])
            wanted = np.array([rows[list(links[node]) or [node]].mean() for node in members])
            order, steps = np.argsort(wanted, kind="stable"), np.arange(len(members))
            # The mean of pushing crowded nodes down and of pushing them up keeps them a row apart.
            slack = wanted[order] - steps
            rows[members[order]] = steps + (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
        rows[nodes] += top - rows[nodes].min()
        top = rows[nodes].max() + 1
    return rows
