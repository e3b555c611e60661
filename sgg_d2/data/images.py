"""Image files: upright RGB pixels, their sizes, and whether they agree with their annotations."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from tqdm import tqdm

from ..errors import MAX_IMAGE_PIXELS, InputError
from ..structures import SceneGraph
from .dataset import GraphDataset

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".avif"}
)
# Pillow would also hand files to outside programs, such as Ghostscript, whatever their suffix.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)


@contextmanager
def _open(path: str | Path) -> Iterator[Image.Image]:
    too_large = f"{path} is larger than the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels"
    try:
        # Given a path, Pillow maps a TIFF into memory and then misreads its rotation.
        with open(path, "rb") as file:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise InputError(too_large)
            yield image
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such image") from None
    except UnidentifiedImageError:
        raise InputError(f"{path} can't be read as an image: it is not {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError) as error:
        raise InputError(f"{path} can't be read as an image: {error}") from None


def read_image(path: str | Path, *, ignore_exif: bool = False) -> np.ndarray:
    """(H, W, 3) upright 8-bit RGB pixels."""
    with _open(path) as image:
        if not ignore_exif:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            # Pillow's own conversion clips 16-bit values at 255, which makes most pictures white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.array(image.convert("RGB"))


def image_size(path: str | Path, *, ignore_exif: bool = False, decode: bool = False) -> tuple[int, int]:
    """The upright width and height, from the header. `decode` also proves that the file is whole."""
    with _open(path) as image:
        # Pillow turns a TIFF upright by itself.
        oriented = not ignore_exif and image.format != "TIFF"
        sideways = oriented and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS
        width, height = image.size
        if decode:
            image.draft("L", (1, 1))  # A JPEG is then decoded at an eighth of its size.
            image.load()
    return (height, width) if sideways else (width, height)


def list_images(folder: Path) -> tuple[list[Path], list[Path]]:
    """The image files at any depth in `folder`, and the other files. Hidden ones are in neither list."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if not path.is_dir() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    return images, sorted(set(files) - set(images))


def size_disagreement(path: str, recorded: tuple[int, int], actual: tuple[int, int]) -> InputError:
    cause = "the annotations seem to ignore its EXIF rotation" if recorded == actual[::-1] else "EXIF rotation applied"
    return InputError(
        f"{path} is {actual[0]}×{actual[1]} ({cause}), but its recorded size is {recorded[0]}×{recorded[1]}"
    )


def check_images(dataset: GraphDataset, *, decode: bool = True) -> None:
    """Fill in each graph's size from its file, and add a fault for each file that is missing or disagrees."""
    for graph in tqdm(dataset.graphs, desc="Checking images", unit="image", delay=2, leave=False, disable=None):
        try:
            size = image_size(graph.file_name, ignore_exif=graph.ignore_exif, decode=decode)
            if graph.width and size != (graph.width, graph.height):
                if not dataset.sizes_are_hints:
                    raise size_disagreement(graph.file_name, (graph.width, graph.height), size)
                dataset.notes["wrong recorded sizes, corrected from the file"].append(f"image {graph.image_id}")
                correct_size(graph, size)
            graph.width, graph.height = size
        except InputError as error:
            dataset.faults.append(f"{dataset.source}: image {graph.image_id}: {error}")


def correct_size(graph: SceneGraph, size: tuple[int, int]) -> None:
    """Give the true size to a graph whose boxes were decoded with a wrong long side."""
    graph.boxes = graph.boxes * (max(size) / max(graph.width, graph.height))
    graph.width, graph.height = size
