"""Predicting on many files: decoding ahead of the model, and writing records and pictures as it goes."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.predictions import FileNameIndex, RecordParser, read_records
from ..errors import InputError
from ..evaluation.matching import TOP_K, all_triplets, best_triplets
from ..evaluation.support import is_support_vocabulary, support_graph
from ..structures import NamedGraph, Vocabulary
from ..visualization import Gallery, fit_for_drawing, save_pictures
from .predictor import Predictor
from .sources import OutputNames, Source, iterate_sources

PREDICTIONS_FILE = "predictions.jsonl"
GALLERY_FILE = "index.html"
_GPU_BATCH = 8


@dataclass(frozen=True, kw_only=True)
class Options:
    """`top_k` and `threshold` limit what is shown and written. Left at None, only what is shown is limited."""

    output: Path
    boxes: Path | None = None
    top_k: int | None = None
    threshold: float | None = None
    pictures: bool = True
    frames_per_second: float = 1.0


@dataclass(frozen=True)
class _Loaded:
    source: Source
    item: dict[str, Any]
    picture: np.ndarray | None


def predict_files(predictor: Predictor, files: Sequence[Path], options: Options) -> Iterator[NamedGraph | InputError]:
    """Write each image's record and pictures, then yield the triplets to show, or why the image failed."""
    records = options.output / PREDICTIONS_FILE
    protected = [*files, *filter(None, [options.boxes])]
    if clash := {records.resolve(), (options.output / GALLERY_FILE).resolve()} & {path.resolve() for path in protected}:
        raise InputError(f"{clash.pop()} is an input and would be overwritten; choose another --output")
    boxes = _BoxFile(options.boxes, predictor.vocabulary, files) if options.boxes else None
    if boxes is None and not predictor.model.has_detector:
        raise InputError("this model has no detector, so it must be given boxes: pass --boxes FILE")

    def load(number: int, source: Source) -> _Loaded:
        pixels = source.read()
        given = boxes.find(source.file_name) if boxes else None
        image_id = number if given is None or given.graph.image_id == "" else given.graph.image_id
        item = predictor.prepare(pixels, given, file_name=source.file_name, image_id=image_id)
        return _Loaded(source, item, fit_for_drawing(pixels) if options.pictures else None)

    options.output.mkdir(parents=True, exist_ok=True)
    sources = iterate_sources(files, OutputNames(options.output, protected), options.frames_per_second)
    batch_size = _GPU_BATCH if predictor.model.device.type == "cuda" else 1
    mode = "w"
    with ThreadPoolExecutor(2) as pool, Gallery(options.output / GALLERY_FILE) as gallery:
        for futures in _ahead((pool.submit(load, *numbered) for numbered in enumerate(sources)), batch_size):
            batch = []
            for future in futures:
                try:
                    batch.append(future.result())
                except InputError as error:
                    yield error
            for loaded, result in zip(batch, predictor.predict([entry.item for entry in batch]), strict=True):
                # A whole line at a time, so an interrupted run leaves a valid file.
                with records.open(mode, encoding="utf-8") as file:
                    file.write(json.dumps(_for_file(result, options).to_record()) + "\n")
                mode = "a"
                shown = _for_showing(result, options, predictor)
                if loaded.picture is not None:
                    save_pictures(shown, loaded.picture, options.output, loaded.source.stem)
                    gallery.add(shown, loaded.picture)
                yield shown


def _ahead(futures: Iterable[Future[_Loaded]], batch_size: int) -> Iterator[list[Future[_Loaded]]]:
    """Batches of futures, each handed over once the next batch has been started."""
    waiting: deque[Future[_Loaded]] = deque()
    for future in futures:
        waiting.append(future)
        if len(waiting) == 2 * batch_size:
            yield [waiting.popleft() for _ in range(batch_size)]
    while waiting:
        yield [waiting.popleft() for _ in range(min(batch_size, len(waiting)))]


def _for_file(result: NamedGraph, options: Options) -> NamedGraph:
    graph = result.graph
    if options.top_k is not None:
        graph = best_triplets(graph, options.top_k)
    elif options.threshold is not None:
        graph = all_triplets(graph, options.threshold)
    else:
        # All that the metrics read. Support accuracy needs every region's best pair, however low it ranks.
        count = len(graph.pairs) if is_support_vocabulary(result.vocabulary) else TOP_K
        graph = best_triplets(graph, count, also_unconstrained=True)
    return replace(result, graph=graph.select_relations(graph.triplet_scores() >= (options.threshold or 0)))


def _for_showing(result: NamedGraph, options: Options, predictor: Predictor) -> NamedGraph:
    if is_support_vocabulary(result.vocabulary):
        return replace(result, graph=support_graph(result.graph, result.vocabulary))
    test = predictor.cfg.TEST
    # Someone who asks for the top 20 wants 20.
    threshold = test.SHOW_THRESHOLD if options.top_k is None else 0.0
    return result.confident(
        options.top_k or test.SHOW_TOP_K, threshold if options.threshold is None else options.threshold
    )


class _BoxFile:
    def __init__(self, path: Path, vocabulary: Vocabulary, inputs: Sequence[Path]) -> None:
        parser = RecordParser(vocabulary)
        self._path = path
        self._graphs = []
        for where, record in read_records(path):
            self._graphs.append(parser.parse(where, record, boxes_only=True))
            if not self._graphs[-1].file_name:
                raise InputError(f"{where}: the key 'file_name' is missing")
        self._vocabulary = parser.vocabulary
        self._index = FileNameIndex(graph.file_name for graph in self._graphs)
        self._inputs = [str(file.absolute()) for file in inputs]
        self._input_index = FileNameIndex(self._inputs)

    def find(self, file_name: str) -> NamedGraph:
        path = str(Path(file_name).absolute())
        found = [position for position in self._index.find(path) if not self._fits_another_input(position, path)]
        if len(found) != 1:
            raise InputError(f"{self._path} has {len(found) or 'no'} records for {file_name} alone")
        return NamedGraph(self._graphs[found[0]], self._vocabulary)

    def _fits_another_input(self, position: int, path: str) -> bool:
        """A record for cam1/a.jpg must not also serve cam2/a.jpg."""
        return any(self._inputs[other] != path for other in self._input_index.find(self._graphs[position].file_name))
