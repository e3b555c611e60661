"""Image files: upright RGB pixels, their sizes, and whether they agree with their annotations."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from tqdm import tqdm

from ..errors import MAX_IMAGE_PIXELS, InputError
from ..opencv import import_opencv
from ..structures import SceneGraph
from .dataset import GraphDataset
from .frames import frame_problem_in

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".avif"}
)
# Pillow would also hand files to outside programs, such as Ghostscript, whatever their suffix.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_HUGE_PIXELS = 25_000_000
_THREADS, _BATCH = 8, 32


@contextmanager
def _open(path: str | Path) -> Iterator[Any]:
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
    return read_reduced_image(path, 0, ignore_exif=ignore_exif)[0]


def read_reduced_image(
    path: str | Path, short_side: int, *, ignore_exif: bool = False
) -> tuple[np.ndarray, tuple[int, int]]:
    """`read_image`, and the upright width and height. A huge image is reduced, to twice `short_side` at the least."""
    with _open(path) as image:
        is_deep_colour = image.mode.startswith("RGB") and any(";16" in str(tile.args) for tile in image.tile)
        size = _upright_size(image, ignore_exif)
        wanted = 2 * short_side if short_side and size[0] * size[1] > _HUGE_PIXELS else min(size)
        if wanted < min(size):
            image.draft(None, (wanted, wanted))
        if is_deep_colour:
            # Pillow keeps only the high byte of deep colour.
            image = Image.fromarray(_to_8_bits(path, _read_deep_colour(path, ignore_exif)))
        elif not ignore_exif:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            image = Image.fromarray(_to_8_bits(path, np.asarray(image)))
        if image.mode != "RGB":
            image = image.convert("RGB")
        factor = min(image.size) // wanted
        return np.array(image.reduce(factor) if factor > 1 else image), size


def read_thumbnail(path: str | Path, side: int, *, ignore_exif: bool = False) -> np.ndarray:
    """(side, side) upright brightnesses. A JPEG is not decoded whole."""
    with _open(path) as image:
        if image.format == "JPEG":
            image.draft("L", (2 * side, 2 * side))
            image = image if ignore_exif else ImageOps.exif_transpose(image)
        else:
            image = Image.fromarray(read_reduced_image(path, side, ignore_exif=ignore_exif)[0])
        return np.asarray(image.convert("L").resize((side, side), Image.Resampling.BOX), np.float32)


def _read_deep_colour(path: str | Path, ignore_exif: bool) -> np.ndarray:
    cv2 = import_opencv()
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION * ignore_exif
    if (pixels := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is None:
        raise OSError("it is damaged")
    return pixels[:, :, ::-1]


def _to_8_bits(path: str | Path, values: np.ndarray) -> np.ndarray:
    """Deep files seldom say how many bits are in use, so it is the least even number that holds the values."""
    # A few hot or dead pixels must not set the scale.
    low, high = np.quantile(values, [0.001, 0.999], method="nearest").tolist()
    if not (np.isfinite(values).all() and -0.05 * high <= low <= high < 2**32):
        raise InputError(f"{path} has values from {low} to {high}, which are no brightnesses; save it in 8 or 16 bits")
    if values.dtype.kind == "f" and high < 64:
        scaled = (values * (255 / (1 if high < 1.2 else high))).round()
    else:
        bits = max(int(high).bit_length(), 8)
        scaled = values // 2 ** (bits + bits % 2 - 8)
    return scaled.clip(0, 255).astype(np.uint8)


def image_size(path: str | Path, *, ignore_exif: bool = False, decode: bool = False) -> tuple[int, int]:
    """The upright width and height, from the header. `decode` also proves that the file is whole."""
    with _open(path) as image:
        size = _upright_size(image, ignore_exif)
        if decode:
            image.draft("L", (1, 1))  # A JPEG is then decoded at an eighth of its size.
            image.load()
    return size


def _upright_size(image: Image.Image, ignore_exif: bool) -> tuple[int, int]:
    # Pillow turns a TIFF upright by itself.
    oriented = not ignore_exif and image.format != "TIFF"
    sideways = oriented and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS
    return (image.height, image.width) if sideways else image.size


def list_images(folder: Path) -> tuple[list[Path], list[Path]]:
    """The image files at any depth in `folder`, and the other files. Hidden ones are in neither list."""
    files, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        # A link may lead back to a folder above it.
        is_new = (real := os.path.realpath(parent)) not in visited
        visited.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        files += [Path(parent, name) for name in names if is_new and not name.startswith(".")]
    images = sorted(path for path in files if path.suffix.lower() in IMAGE_SUFFIXES)
    return images, sorted(set(files) - set(images))


def size_disagreement(path: str, recorded: tuple[int, int], actual: tuple[int, int]) -> InputError:
    cause = "the annotations seem to ignore its EXIF rotation" if recorded == actual[::-1] else "EXIF rotation applied"
    return InputError(
        f"{path} is {actual[0]}×{actual[1]} ({cause}), but its recorded size is {recorded[0]}×{recorded[1]}"
    )


def in_threads[Result](
    read: Callable[[SceneGraph], Result], graphs: Sequence[SceneGraph], title: str
) -> Iterator[Result]:
    """`read` of each graph's image, in order. Pillow lets other threads run while it decodes."""
    progress = tqdm(desc=title, total=len(graphs), unit="image", delay=2, leave=False, disable=None)
    with progress, ThreadPoolExecutor(min(os.process_cpu_count() or 1, _THREADS)) as pool:
        for results in pool.map(lambda batch: list(map(read, batch)), batched(graphs, _BATCH, strict=False)):
            progress.update(len(results))
            yield from results


def check_images(dataset: GraphDataset, *, decode: bool = True) -> None:
    """Fill in each graph's size from its file, and add a fault for each file that is missing or disagrees."""
    unsized = [graph for graph in dataset.graphs if not graph.width]

    def measure(graph: SceneGraph) -> tuple[int, int] | InputError:
        try:
            return image_size(graph.file_name, ignore_exif=graph.ignore_exif, decode=decode)
        except InputError as error:
            return error

    for graph, size in zip(dataset.graphs, in_threads(measure, dataset.graphs, "Checking images"), strict=True):
        try:
            if isinstance(size, InputError):
                raise size
            if graph.width and size != (graph.width, graph.height):
                if not dataset.sizes_are_hints:
                    raise size_disagreement(graph.file_name, (graph.width, graph.height), size)
                dataset.notes["wrong recorded sizes, corrected from the file"].append(f"image {graph.image_id}")
                correct_size(graph, size)
            graph.width, graph.height = size
        except InputError as error:
            dataset.faults.append(f"{dataset.source}: image {graph.image_id}: {error}")
    if problem := frame_problem_in(unsized, may_be_corners=True):
        dataset.faults.append(f"{dataset.source}: {problem}")


def correct_size(graph: SceneGraph, size: tuple[int, int]) -> None:
    """Give the true size to a graph whose boxes were decoded with a wrong long side."""
    graph.boxes = graph.boxes * (max(size) / max(graph.width, graph.height))
    graph.width, graph.height = size
