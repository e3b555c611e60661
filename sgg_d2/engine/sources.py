"""The images behind a list of paths: files, folders and the frames of videos."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..data.images import list_images, read_image
from ..errors import MAX_IMAGE_PIXELS, InputError
from ..visualization import PICTURE_SUFFIXES

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"})


@dataclass(frozen=True)
class Source:
    """One image. `stem` names its output files, and no other source has it. `read` may raise `InputError`."""

    file_name: str
    stem: str
    read: Callable[[], np.ndarray]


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
    """Whether `file` is one of a full set of pictures in the output folder, which an input folder may hold."""
    stems = (file.name.removesuffix(suffix) for suffix in PICTURE_SUFFIXES if file.name.endswith(suffix))
    return file.parent.resolve() == output.resolve() and any(
        all(file.with_name(stem + suffix).exists() for suffix in PICTURE_SUFFIXES) for stem in stems
    )


class OutputNames:
    """Hands out file stems so that no output replaces another one, or any of the `protected` files."""

    def __init__(self, folder: Path, protected: Sequence[Path]) -> None:
        self._folder = folder
        self._protected = {str(path.resolve()).casefold() for path in protected}
        self._next_number: dict[str, int] = {}
        self._taken: set[str] = set()

    def claim(self, wanted: str) -> str:
        wanted = re.sub(r"[/\\]", "_", wanted).encode(errors="replace")[:200].decode(errors="ignore")
        # Case is ignored because many file systems ignore it.
        for number in itertools.count(self._next_number.get(wanted, 1)):
            stem = wanted if number == 1 else f"{wanted}-{number}"
            files = {str((self._folder / f"{stem}{suffix}").resolve()).casefold() for suffix in PICTURE_SUFFIXES}
            if not (files & self._taken or files & self._protected):
                break
        self._taken |= files
        self._next_number[wanted] = number + 1
        return stem


def iterate_sources(files: Sequence[Path], names: OutputNames, frames_per_second: float) -> Iterator[Source]:
    for path in files:
        if path.suffix.lower() in VIDEO_SUFFIXES:
            yield from _video_frames(path, names, frames_per_second)
        else:
            yield Source(str(path), names.claim(path.stem), partial(read_image, path))


def _video_frames(path: Path, names: OutputNames, frames_per_second: float) -> Iterator[Source]:
    import cv2

    capture = cv2.VideoCapture(str(path.resolve()))
    try:
        pixels = capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        step = max(round(capture.get(cv2.CAP_PROP_FPS) / frames_per_second), 1)
        frame = 0
        while pixels <= MAX_IMAGE_PIXELS and capture.grab():
            if frame % step == 0 and (decoded := capture.retrieve())[0]:
                rgb = cv2.cvtColor(decoded[1], cv2.COLOR_BGR2RGB)
                yield Source(f"{path}#frame={frame}", names.claim(f"{path.stem}.{frame:06d}"), rgb.view)
            frame += 1
        if not frame:
            yield Source(str(path), "", partial(_refuse_video, path))
    finally:
        capture.release()


def _refuse_video(path: Path) -> np.ndarray:
    raise InputError(f"{path} can't be read as a video of up to {MAX_IMAGE_PIXELS // 10**6} megapixels a frame")
