"""OpenCV, which is no requirement: pip would install the build that we named over a user's own."""

from typing import Any

from .errors import InputError


def import_opencv() -> Any:
    try:
        import cv2
    except ModuleNotFoundError:
        raise InputError(
            "pictures, reports and videos need OpenCV, in any build: pip install opencv-python-headless"
        ) from None
    return cv2
