"""Predictions as annotations for a person to correct."""

import math
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from ...data import GraphDataset
from ...data.image_folders import find_images
from ...data.images import check_images
from ...data.predictions import RecordParser, read_records
from ...errors import InputError
from ...structures import SceneGraph, Vocabulary
from ...structures.view import View, objects_worth_showing
from .video import read_frames

_FRAME = re.compile(r"(?P<video>.+)#frame=(?P<number>[0-9]+)")


def prediction_file(name: str) -> Path | None:
    """The predictions that `name` stands for, if it is such a file or `predict`'s output folder."""
    path = Path(name).expanduser()
    path = path / "predictions.jsonl" if path.is_dir() else path
    if not path.is_file() or path.suffix.lower() not in (".json", ".jsonl"):
        return None
    with path.open("rb") as file:
        opening = file.read(2**16).replace(b"\0", b"")
    is_record = all(key in opening for key in (b'"objects"', b'"box"', b'"label"', b'"relations"'))
    return path if path.suffix.lower() == ".jsonl" or is_record else None


def read_drafts(
    path: Path, frames: Path, *, threshold: float | None = None, image_root: str = ""
) -> tuple[GraphDataset, list[float]]:
    """Each image's shown triplets and sure objects, and their mean score, the lowest first.

    Args:
        frames: a new folder for the frames of videos.
    """
    parser, graphs = RecordParser(Vocabulary()), []
    for where, record in read_records(path):
        graph = parser.parse(where, record)
        if not graph.file_name:
            raise InputError(f"{where}: the key 'file_name' is missing")
        if graph.is_shown is None:
            graph = View(threshold=threshold or View.threshold).facts(graph, (), brief=False)
        else:
            graph = graph.select_relations(graph.is_shown & (graph.triplet_scores() >= (threshold or 0)))
        graphs.append(replace(graph.select_objects(objects_worth_showing(graph)), file_name=_located(graph, path)))
    if not graphs:
        raise InputError(f"{path} holds no record")
    _save_frames(graphs, frames)
    certainties = np.array([graph.triplet_scores().sum() / max(len(graph.pairs), 1) for graph in graphs])
    order = certainties.argsort(kind="stable")
    graphs = [replace(graphs[position], image_id=rank) for rank, position in enumerate(order.tolist(), start=1)]
    dataset = GraphDataset(source=str(path), vocabulary=parser.vocabulary, graphs=graphs).with_sorted_vocabulary()
    find_images(dataset, path, image_root)
    if not all(graph.width for graph in dataset.graphs):
        check_images(dataset, decode=False)
    return dataset, certainties[order].round(4).tolist()


def _located(graph: SceneGraph, predictions: Path) -> str:
    """A relative name starts from where `predict` ran: most likely here, or above its output."""
    name = graph.file_name.replace("\\", "/")
    file = frame["video"] if (frame := _FRAME.fullmatch(name)) else name
    folders = (folder for folder in (Path(), *predictions.absolute().parents) if os.path.isfile(folder / file))
    return str(next(folders, predictions.parent) / name)


def _save_frames(graphs: list[SceneGraph], folder: Path) -> None:
    """Write each frame that a graph is of as a photograph, and point the graph at that."""
    wanted: dict[str, dict[int, list[SceneGraph]]] = defaultdict(lambda: defaultdict(list))
    for graph in graphs:
        if frame := _FRAME.fullmatch(graph.file_name):
            wanted[frame["video"]][int(frame["number"])].append(graph)
    if wanted and folder.exists():
        raise InputError(f"{folder} exists already, and the videos' frames would go there; choose another name")
    for number, (video, by_frame) in enumerate(wanted.items(), start=1):
        own = folder / f"{number}-{Path(video).stem}"
        for frame_number, _, pixels in read_frames(Path(video), math.inf):
            for graph in by_frame.pop(frame_number, ()):
                own.mkdir(parents=True, exist_ok=True)
                graph.file_name = str(own / f"{frame_number:06d}.jpg")
                Image.fromarray(pixels).save(graph.file_name, quality=95)
            if not by_frame:
                break
        if by_frame:
            raise InputError(f"{video} has no frame {min(by_frame)}; is it the video that was predicted on?")
