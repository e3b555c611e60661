"""Finding a data set's images when they are not where its file says."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from ..errors import InputError
from .dataset import GraphDataset
from .file_names import names_another_split

_SAMPLE = 20
_USUAL_SUBFOLDERS = ("images", "VG_100K", "VG_100K_2")


def find_images(dataset: GraphDataset, annotations: Path, image_root: str = "") -> None:
    """Point the graphs at `image_root`, or if there is none and their files are missing, at a usual place."""
    sample = dataset.graphs[:: len(dataset.graphs) // _SAMPLE + 1]
    if not sample or (not image_root and any(os.path.exists(graph.file_name) for graph in sample)):
        return
    folder, root = annotations.parent, Path(image_root).expanduser()
    if image_root and not root.is_dir():
        raise InputError(f"the image root {image_root} is not a folder")
    above = Path(os.path.normpath(folder / ".."))
    folders = (
        [root, *(root / name for name in _USUAL_SUBFOLDERS)]
        if image_root
        # Beside the file; CVAT's folder for the subset; OpenPSG's COCO; the file's own, for another machine's paths.
        else [folder / "images", above / "images" / annotations.stem.partition("_")[2], above / "coco", folder]
    )
    names = [_as_written(graph.file_name, folder) for graph in dataset.graphs]
    # Label Studio puts a random prefix before the name of each upload.
    as_uploaded = [
        (*name[:-1], re.sub(r"^[0-9a-f]{4,8}-", "", name[-1])) if "upload" in name else name for name in names
    ]
    for spelling in (names, as_uploaded):
        if _point_at(dataset, spelling, folders, may_shorten=bool(image_root) or _is_foreign(names[0])):
            return
    if image_root:
        raise InputError(
            f"the image root {image_root} holds no image of {dataset.source}, such as {PurePath(*names[0])}"
        )


def _point_at(dataset: GraphDataset, names: list[Sequence[str]], folders: list[Path], *, may_shorten: bool) -> bool:
    """Whether the graphs' files, by the parts of their `names`, were found in one of `folders`."""
    depth = max(map(len, names), default=0)
    # The longest ending that finds any. A shorter one serves paths from another machine, if it tells the images apart.
    for length in range(depth, 0, -1):
        endings = [PurePath(*name[-length:]) for name in names]
        if len(set(endings)) < len(set(names)):
            break
        if length < depth and not may_shorten:
            break
        tried = endings[:: len(endings) // _SAMPLE + 1]
        if places := [place for place in folders if any((place / ending).is_file() for ending in tried)]:
            if names_another_split(names[0][-length - 1 :: -1], places[0].resolve().parts[:-3:-1]) and length < len(
                names[0]
            ):
                raise InputError(
                    f"{places[0]} holds another split's images than {PurePath(*names[0])} of {dataset.source}"
                )
            for graph, ending in zip(dataset.graphs, endings, strict=True):
                paths = [place / ending for place in places]
                graph.file_name = str(next(filter(Path.is_file, paths), paths[0]))
            return True
    return False


def _as_written(file_name: str, folder: Path) -> Sequence[str]:
    path = PurePath(file_name)
    return path.relative_to(folder).parts if path.is_relative_to(folder) else ("..", *path.parts[bool(path.anchor) :])


def _is_foreign(parts: Sequence[str]) -> bool:
    """Whether a path is another machine's, or Label Studio's "images/PROJECT/NAME"."""
    return (
        parts[0] == ".." or parts[0].endswith(":") or (parts[0] == "images" and len(parts) > 2 and parts[1].isdecimal())
    )
