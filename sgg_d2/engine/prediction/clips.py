"""What `predict` adds for videos: ids, intervals, and annotated copies."""

import json
import logging
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...errors import InputError
from ...structures import NamedGraph
from ...visualization import render_overlay
from ..output_folder import OutputFolder
from .base import BasePredictor
from .tracking import import_trackers
from .video_predictor import Interval, VideoPredictor

logger = logging.getLogger(__name__)

INTERVALS_FILE = "intervals.json"


@dataclass(frozen=True)
class Clip:
    video: Path
    intervals: list[Interval]


class Clips:
    """Follows a run's videos, whose frames come one video after another.

    Args:
        annotate: write NAME.annotated.mp4 for each.
        protected: files that none of those may replace.
    """

    def __init__(
        self, predictor: BasePredictor, folder: OutputFolder, protected: list[Path], *, annotate: bool
    ) -> None:
        self._predictor, self._folder, self._annotate = predictor, folder, annotate
        self._taken = {path.resolve() for path in protected}
        self._followers: dict[Path, VideoPredictor] = {}
        self._film: _Film | None = None
        folder.require_free([INTERVALS_FILE])
        try:
            self._can_track = bool(import_trackers())
        except InputError as error:
            if annotate:
                raise
            self._can_track = False
            logger.warning(f"The frames get no ids or intervals: {error}")

    def follow(self, video: Path, result: NamedGraph, seconds: float) -> NamedGraph | None:
        """`VideoPredictor.follow`, or None without the tracker."""
        if not self._can_track:
            return None
        if video not in self._followers:
            self.close()
            self._followers[video] = VideoPredictor(self._predictor)
            self._film = _Film(self._folder, self._free_name(video)) if self._annotate else None
        return self._followers[video].follow(result, seconds)

    def draw(self, shown: NamedGraph, picture: np.ndarray) -> None:
        if self._film:
            self._film.add(render_overlay(shown, picture), shown.graph.timestamp or 0.0)

    def close(self) -> None:
        if self._film:
            self._film.close()
        self._film = None

    def finish(self) -> list[Clip]:
        self.close()
        clips = [Clip(video, follower.intervals()) for video, follower in self._followers.items()]
        rounded = [
            {"video": str(clip.video)}
            | {key: round(value, 4) if isinstance(value, float) else value for key, value in row._asdict().items()}
            for clip in clips
            for row in clip.intervals
        ]
        if clips:
            self._folder.write_text(INTERVALS_FILE, json.dumps(rounded, indent=1))
        return clips

    def _free_name(self, video: Path) -> str:
        number = 1
        while True:
            name = f"{video.stem[:150]}{f'-{number}' * (number > 1)}.annotated.mp4"
            if (path := (self._folder.path / name).resolve()) not in self._taken and self._folder.is_free(name):
                self._taken.add(path)
                return name
            number += 1


class _Film:
    """An H.264 file in which each frame has its own time."""

    def __init__(self, folder: OutputFolder, name: str) -> None:
        import av

        self._av, self._files, self._last = av, ExitStack(), -1
        self._container = self._files.enter_context(
            av.open(self._files.enter_context(folder.writing(name)), "w", "mp4")
        )
        self._stream: Any = None

    def add(self, picture: Image.Image, seconds: float) -> None:
        if self._stream is None:
            # The encoder needs even sides. B-frames would shift the timestamps.
            width, height = (side + side % 2 for side in picture.size)
            self._stream = self._container.add_stream("libx264", options={"preset": "veryfast", "bf": "0"})
            self._stream.width, self._stream.height, self._stream.pix_fmt = width, height, "yuv420p"
            self._stream.time_base = self._stream.codec_context.time_base = Fraction(1, 1000)
        frame = self._av.VideoFrame.from_image(picture)
        frame.pts = self._last = max(round(1000 * seconds), self._last + 1)
        frame.time_base = Fraction(1, 1000)
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._files:
            if self._stream is not None:
                self._container.mux(self._stream.encode())
