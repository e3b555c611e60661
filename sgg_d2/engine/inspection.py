"""Looking at a data set: its counts and faults, its pictures, and its conversion to the native format."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..data import load_dataset, load_triples, read_image
from ..data.catalog import is_triples_file, read_dataset
from ..data.formats import coco
from ..data.images import check_images
from ..errors import InputError
from ..structures import NamedGraph, Vocabulary
from ..visualization import Gallery, blank_picture, fit_for_drawing, save_pictures
from .sources import OutputNames


def check_dataset(name: str, *, with_images: bool = True) -> dict[str, Any]:
    """Counts, the predicate distribution, notes and every fault."""
    if is_triples_file(name):
        triples = load_triples(name)
        counts = {"images": 0, "objects": 0, "relations": len(triples.rows)}
        return counts | _describe(triples.vocabulary, triples.rows, triples.counts) | {"notes": {}, "faults": []}
    dataset = read_dataset(name)
    if with_images:
        check_images(dataset)
    rows, graphs = dataset.triples(), dataset.graphs
    counts = {
        "images": len(graphs),
        "objects": sum(len(graph.boxes) for graph in graphs),
        "relations": len(rows),
        "images_without_relations": sum(not len(graph.pairs) for graph in graphs),
        "self_relations": sum(int((graph.pairs[:, 0] == graph.pairs[:, 1]).sum()) for graph in graphs),
    }
    faults = dataset.faults or ([] if len(rows) else [f"{dataset.source}: it has no relation"])
    return counts | _describe(dataset.vocabulary, rows, None) | {"notes": dict(dataset.notes), "faults": faults}


def convert_dataset(name: str, destination: Path, *, top_objects: int | None, top_predicates: int | None) -> None:
    if destination.exists():
        raise InputError(f"{destination} exists already; remove it or choose another name")
    dataset = load_dataset(name)
    if dataset.sizes_are_hints or not all(graph.width for graph in dataset.graphs):
        check_images(dataset, decode=False)  # Only to learn the sizes of the images that are there.
    coco.write(dataset.with_top_classes(top_objects, top_predicates), destination)


def show_dataset(name: str, output: Path, *, limit: int) -> int:
    """Draw the first `limit` graphs, on a blank where the image is absent, and return how many were drawn."""
    dataset = load_dataset(name)
    names = OutputNames(output, [Path(graph.file_name) for graph in dataset.graphs])
    absent = {graph.image_id for graph in dataset.graphs[:limit] if not Path(graph.file_name).exists()}
    graphs, dataset.graphs = (
        dataset.graphs[:limit],
        [graph for graph in dataset.graphs[:limit] if graph.image_id not in absent],
    )
    check_images(dataset)
    dataset.raise_faults()
    output.mkdir(parents=True, exist_ok=True)
    with Gallery(output / "index.html") as gallery:
        for graph in tqdm(graphs, unit="image", disable=None):
            if graph.image_id in absent:
                picture = blank_picture(graph)
            else:
                picture = fit_for_drawing(read_image(graph.file_name, ignore_exif=graph.ignore_exif))
            named = NamedGraph(graph, dataset.vocabulary)
            save_pictures(named, picture, output, names.claim(Path(graph.file_name).stem))
            gallery.add(named, picture)
    return len(graphs)


def _describe(vocabulary: Vocabulary, triples: np.ndarray, weights: np.ndarray | None) -> dict[str, Any]:
    counts = np.bincount(triples[:, 1], weights, minlength=len(vocabulary.predicates))
    return {
        "object_classes": len(vocabulary.objects),
        "predicate_classes": len(vocabulary.predicates),
        "predicates": dict(Counter(dict(zip(vocabulary.predicates, counts.tolist(), strict=True))).most_common()),
    }
