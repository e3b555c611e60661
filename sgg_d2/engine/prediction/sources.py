"""The images behind a list of paths: files, folders and the frames of videos."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...data.images import list_images, read_reduced_image
from ...errors import InputError
from ...visualization import PICTURE_SUFFIXES
from .video import VIDEO_SUFFIXES, read_frames

#: Pixels, which may be reduced, and the original width and height.
Pixels = tuple[np.ndarray, tuple[int, int]]


@dataclass(frozen=True)
class Source:
    """One image. `stem` names its output files. `read` takes the short side needed, and may raise `InputError`."""

    file_name: str
    stem: str
    read: Callable[[int], Pixels]
    video: Path | None = None
    seconds: float = 0.0


def find_inputs(paths: Sequence[Path], output: Path) -> tuple[list[Path], list[Path]]:
    """The files to predict on, each once, and the files in folders that are neither images nor videos."""
    inputs: list[Path] = []
    strays: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        images, others = list_images(path) if path.is_dir() else ([path], [])
        skipped = set(others)
        for file in images + others:
            if path.is_dir() and _is_earlier_output(file, output):
                continue
            usable = file not in skipped or file.suffix.lower() in VIDEO_SUFFIXES
            (inputs if usable else strays).append(file)
    return list({file.resolve(): file for file in inputs}.values()), strays


def _is_earlier_output(file: Path, output: Path) -> bool:
    """Whether `file` is an annotated video or one of a full set of pictures in the output folder."""
    if file.name.endswith(".annotated.mp4") and file.parent.resolve() == output.resolve():
        return True
    stems = (file.name.removesuffix(suffix) for suffix in PICTURE_SUFFIXES if file.name.endswith(suffix))
    return file.parent.resolve() == output.resolve() and any(
        all(file.with_name(stem + suffix).exists() for suffix in PICTURE_SUFFIXES) for stem in stems
    )


def iterate_sources(files: Sequence[Path], frames_per_second: float) -> Iterator[Source]:
    for path in files:
        if path.suffix.lower() not in VIDEO_SUFFIXES:
            yield Source(str(path), path.stem, partial(read_reduced_image, path))
            continue
        try:
            for number, seconds, frame in read_frames(path, frames_per_second):
                yield Source(
                    f"{path}#frame={number}", f"{path.stem}.{number:06d}", partial(_whole, frame), path, seconds
                )
        except InputError as error:
            yield Source(str(path), "", partial(_refuse, error))


def _whole(frame: np.ndarray, _: int) -> Pixels:
    return frame, (frame.shape[1], frame.shape[0])


def _refuse(error: InputError, _: int) -> Pixels:
    raise error
