"""Predicting on many files: decoding ahead of the model, and writing records and pictures as it goes."""

import json
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ...errors import InputError
from ...structures import NamedGraph
from ...structures.view import objects_worth_showing
from ...visualization import fit_for_drawing
from ..output_folder import OutputFolder
from ..picture_folder import GALLERY_FILE, PictureFolder, adopt_earlier_output
from .base import BasePredictor
from .box_file import BoxFile, YoloFiles, open_boxes
from .clips import INTERVALS_FILE, Clip, Clips
from .records import for_file, relations_to_show
from .sources import Source, iterate_sources
from .video import VIDEO_SUFFIXES
from .video_predictor import tracked_part

PREDICTIONS_FILE = "predictions.jsonl"
#: The records of a run that was stopped.
UNFINISHED_FILE = "predictions.unfinished.jsonl"


@dataclass(frozen=True, kw_only=True)
class Options:
    """`top_k` and `threshold` limit what is shown and written. Left at None, only what is shown is limited."""

    output: Path
    boxes: Path | None = None
    names: Path | None = None
    top_k: int | None = None
    threshold: float | None = None
    pictures: bool = True
    frames_per_second: float = 1.0
    annotated_video: bool = False


@dataclass(frozen=True)
class _Loaded:
    source: Source
    item: dict[str, Any]
    picture: np.ndarray | None


def predict_files(
    predictor: BasePredictor, files: Sequence[Path], options: Options
) -> Generator[NamedGraph | InputError | Clip]:
    """Yield each image's triplets to show, or why it failed, and last each video's intervals.

    The records replace an earlier run's once all are done.
    """
    protected = [*files, *filter(None, [options.boxes])]
    outputs = {(options.output / name).resolve() for name in (PREDICTIONS_FILE, GALLERY_FILE)}
    if clash := outputs & {path.resolve() for path in protected}:
        raise InputError(f"{clash.pop()} is an input and would be overwritten; choose another --output")
    has_videos = any(file.suffix.lower() in VIDEO_SUFFIXES for file in files)
    if options.annotated_video and not has_videos:
        raise InputError("--video annotates videos, and the inputs hold none")
    if options.names and not options.boxes:
        raise InputError("--names is for the classes of --boxes")
    boxes = open_boxes(options.boxes, predictor.vocabulary, files, options.names) if options.boxes else None
    if boxes is None and predictor.needs_boxes:
        raise InputError("this model has no detector, so it must be given boxes: pass --boxes FILE")

    with OutputFolder(options.output) as folder, ExitStack() as files_open:
        if adopt_earlier_output(folder) and not folder.is_free(PREDICTIONS_FILE):
            folder.set_aside(PREDICTIONS_FILE, "may not be sgg_d2's own")
        folder.require_free([PREDICTIONS_FILE])
        pictures = PictureFolder(folder, protected) if options.pictures else None
        clips = Clips(predictor, folder, protected, annotate=options.annotated_video) if has_videos else None
        if clips:
            files_open.callback(clips.close)
        records, has_failures = None, False
        try:
            for outcome in _predictions(predictor, files, boxes, options):
                if isinstance(outcome, InputError):
                    has_failures = True
                    yield outcome
                    continue
                loaded, result = outcome
                if records is None:
                    scratch = files_open.enter_context(folder.writing(PREDICTIONS_FILE))
                    records = files_open.enter_context(scratch.open("w", encoding="utf-8"))
                written, shown = _written_and_shown(result, loaded.source, options, clips)
                records.write(json.dumps(written.to_record()) + "\n")
                if pictures and loaded.picture is not None:
                    pictures.add(shown, loaded.picture, loaded.source.stem, len(written.graph.pairs))
                if clips and loaded.source.video and loaded.picture is not None:
                    clips.draw(shown, loaded.picture)
                yield shown
        except BaseException:
            if records is not None:
                _keep_unfinished(folder, records, scratch)
            raise
        if records is None:
            return
        if has_failures and (folder.path / PREDICTIONS_FILE).exists():
            folder.set_aside(PREDICTIONS_FILE, "may hold images that failed this time")
        folder.remove(UNFINISHED_FILE)
        folder.note_origin(PREDICTIONS_FILE, predictor.origin() | {"options": asdict(options)})
        if pictures:
            pictures.write_gallery()
        if not has_videos:
            folder.remove(INTERVALS_FILE)
        finished = clips.finish() if clips else []
    yield from finished


def _written_and_shown(
    result: NamedGraph, source: Source, options: Options, clips: Clips | None
) -> tuple[NamedGraph, NamedGraph]:
    # Someone who asks for the top 20 wants 20.
    threshold = result.view.threshold if options.top_k is None else 0.0
    view = replace(result.view, threshold=threshold if options.threshold is None else options.threshold)
    result = replace(result, graph=replace(result.graph, timestamp=source.seconds if source.video else None), view=view)
    if clips and source.video and (followed := clips.follow(source.video, result, source.seconds)):
        relations = followed.graph.select_relations(slice(options.top_k or view.top_k))
        shown = tracked_part(replace(result, graph=relations))
    else:
        relations = relations_to_show(result, options.top_k)
        shown = replace(result, graph=relations.select_objects(objects_worth_showing(relations)))
    return for_file(result, relations, options.top_k, options.threshold), shown


def _keep_unfinished(folder: OutputFolder, records: TextIO, scratch: Path) -> None:
    with suppress(OSError), folder.writing(UNFINISHED_FILE) as unfinished:
        records.flush()
        scratch.replace(unfinished)


def _predictions(
    predictor: BasePredictor, files: Sequence[Path], boxes: BoxFile | YoloFiles | None, options: Options
) -> Iterator[tuple[_Loaded, NamedGraph] | InputError]:
    def load(number: int, source: Source) -> _Loaded:
        pixels, size = source.read(predictor.short_side)
        given = boxes.find(source.file_name, size) if boxes else None
        image_id = number if given is None or given.graph.image_id == "" else given.graph.image_id
        item = predictor.prepare(pixels, given, size=size, file_name=source.file_name, image_id=image_id)
        return _Loaded(source, item, fit_for_drawing(pixels) if options.pictures or options.annotated_video else None)

    sources = iterate_sources(files, options.frames_per_second)
    with ThreadPoolExecutor(2) as pool:
        for futures in _ahead((pool.submit(load, *numbered) for numbered in enumerate(sources)), predictor.batch_size):
            batch = []
            for future in futures:
                try:
                    batch.append(future.result())
                except InputError as error:
                    yield error
            yield from zip(batch, predictor.predict([entry.item for entry in batch]), strict=True)


def _ahead(futures: Iterable[Future[_Loaded]], batch_size: int) -> Iterator[list[Future[_Loaded]]]:
    """Batches of futures, each handed over once the next batch has been started."""
    waiting: deque[Future[_Loaded]] = deque()
    for future in futures:
        waiting.append(future)
        if len(waiting) == 2 * batch_size:
            yield [waiting.popleft() for _ in range(batch_size)]
    while waiting:
        yield [waiting.popleft() for _ in range(min(batch_size, len(waiting)))]
