"""Writing graphs' pictures, and their gallery, into an output folder."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..structures import NamedGraph
from ..visualization import PICTURE_SUFFIXES, Gallery, render_pictures
from .output_folder import OutputFolder, is_our_page

GALLERY_FILE = "index.html"


class PictureFolder:
    """No picture replaces another one of this run, a `protected` file, or a file that sgg_d2 didn't write."""

    def __init__(self, folder: OutputFolder, protected: Sequence[Path]) -> None:
        self._folder = folder
        self._gallery = Gallery()
        self._next_number: dict[str, int] = {}
        # Case is ignored because many file systems ignore it.
        inside = folder.path.resolve()
        self._taken = {path.name.casefold() for path in map(Path.resolve, protected) if path.parent == inside}
        folder.require_free([GALLERY_FILE])

    def add(self, graph: NamedGraph, picture: np.ndarray, wanted_stem: str, num_triplets: int = 0) -> None:
        """`num_triplets` are those that `graph`'s were chosen from."""
        stem = self._claim(wanted_stem)
        for suffix, content in render_pictures(graph, picture).items():
            with self._folder.writing(stem + suffix) as scratch:
                scratch.write_bytes(content)
        self._gallery.add(graph, picture, num_triplets)

    def write_gallery(self, num_images: int = 0) -> None:
        if self._gallery:
            self._folder.write_text(GALLERY_FILE, self._gallery.render(num_images))

    def _claim(self, wanted: str) -> str:
        wanted = re.sub(r"[/\\]", "_", wanted).encode(errors="replace")[:200].decode(errors="ignore")
        for number in itertools.count(self._next_number.get(wanted, 1)):
            stem = wanted if number == 1 else f"{wanted}-{number}"
            names = [stem + suffix for suffix in PICTURE_SUFFIXES]
            if not self._taken & set(map(str.casefold, names)) and all(map(self._folder.is_free, names)):
                break
        self._taken |= set(map(str.casefold, names))
        self._next_number[wanted] = number + 1
        return stem


def adopt_earlier_output(folder: OutputFolder) -> bool:
    """A gallery with no journal beside it proves that its pictures are sgg_d2's own. Returns whether there is one."""
    if is_earlier := folder.is_new and is_our_page(folder.path / GALLERY_FILE):
        sets = (
            [path.name.removesuffix(".dot") + suffix for suffix in PICTURE_SUFFIXES]
            for path in folder.path.glob("*.dot")
        )
        whole = (names for names in sets if all((folder.path / name).exists() for name in names))
        folder.adopt([GALLERY_FILE, *itertools.chain(*whole)])
    return is_earlier
