"""A video's frames, chosen by their timestamps."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import MAX_IMAGE_PIXELS, InputError
from ...opencv import import_opencv

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"})
_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_FIRST_BOXES = (b"ftyp", b"moov", b"wide")
# Timestamps are rounded, often to a millisecond.
_SLACK_SECONDS = 0.001


def read_frames(path: Path, frames_per_second: float) -> Iterator[tuple[int, float, np.ndarray]]:
    """The number, time and upright RGB pixels of each period's first frame. A file that ends early then raises."""
    cv2 = import_opencv()
    capture = cv2.VideoCapture(str(path.resolve()))
    try:
        # Off by default in some versions, which leaves a phone's portrait video sideways.
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        pixels = capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        listed, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
        count, last_period, start, seconds, longest_gap = 0, -1, 0.0, 0.0, 0.0
        while pixels <= MAX_IMAGE_PIXELS and capture.grab():
            # A frame with no timestamp, which reads as 0, follows the one before it at the nominal rate.
            stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            start = start if count else stamp
            gap = (stamp - start - seconds if stamp > 0 else 1 / (rate or 1)) if count else 0.0
            seconds, longest_gap = seconds + gap, max(longest_gap, gap)
            period = math.floor((seconds + _SLACK_SECONDS) * min(frames_per_second, 1e6))
            if period > last_period and (decoded := capture.retrieve())[0]:
                last_period = period
                yield count, seconds, cv2.cvtColor(decoded[1], cv2.COLOR_BGR2RGB)
            count += 1
    finally:
        capture.release()
    if not count:
        raise InputError(f"{path} can't be read as a video of up to {MAX_IMAGE_PIXELS // 10**6} megapixels a frame")
    # The header's count alone proves nothing: a longer sound track, an uneven rate or an edit list spoil it.
    ends_early = rate > 0 and count < listed - 1 and listed / rate - seconds > max(2 * longest_gap, 0.5)
    if ends_early and _lacks_bytes(path):
        raise InputError(f"{path} is cut short: only {seconds:.1f} of its {listed / rate:.1f} seconds could be read")


def _lacks_bytes(path: Path) -> bool:
    """Whether an AVI, Matroska or MP4 file is shorter than its container says."""
    size = path.stat().st_size
    with path.open("rb") as file:
        opening = file.read(256)
        if opening.startswith(b"RIFF"):
            return int.from_bytes(opening[4:8], "little") + 8 > size
        if opening.startswith(_EBML) and (start := opening.find(_SEGMENT) + 4) > 3:
            # The leading zeros give the length of the number. All ones stand for an unknown size.
            length = 9 - opening[start].bit_length()
            declared = int.from_bytes(opening[start : start + length]) % 2 ** (7 * length)
            return size < start + length + declared and declared != 2 ** (7 * length) - 1
        position = 0
        while opening[4:8] in _FIRST_BOXES and position < size:
            file.seek(position)
            header = file.read(16)
            length = int.from_bytes(header[:4])
            position += max(int.from_bytes(header[8:]) if length == 1 else length or size - position, 8)
        return position > size
