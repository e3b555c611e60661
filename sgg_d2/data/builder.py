"""The checks that every format shares. A format's module only says where its fields are."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, check_object_count
from ..structures import SceneGraph, Vocabulary
from ..structures.vocabulary import name_key
from .dataset import GraphDataset
from .frames import frame_problem_in

BACKGROUND = "__background__"
Box = tuple[float, float, float, float]


def as_id(value: Any) -> int | str:
    """An id, the same whether it was saved as 7, 7.0 or "7"."""
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is not an id")
    text = value.strip()
    return int(text) if text.removeprefix("-").isdecimal() else text


def id_order(identifier: Any) -> tuple[bool, Any]:
    return not isinstance(identifier, int), identifier


def as_numbers(values: Any, count: int = 4) -> tuple[float, ...]:
    if not isinstance(values, list | tuple) or len(values) != count:
        raise ValueError(f"a box is a list of {count} numbers, not {values!r}")
    numbers = tuple(map(float, values))
    if not math.isfinite(sum(numbers)):
        raise ValueError(f"the box {values} is not finite")
    return numbers


def from_xywh(values: Any) -> Box:
    x, y, width, height = as_numbers(values)
    return x, y, x + width, y + height


def from_xyxy(values: Any) -> Box:
    x0, y0, x1, y1 = as_numbers(values)
    return x0, y0, x1, y1


def looks_relative(box: Box) -> bool:
    """Whether a box is given in fractions of the image, as corners or as a point and a size."""
    x0, y0, x1, y1 = box
    return x0 <= 1 and y0 <= 1 and 0 < x1 - x0 <= 1 and 0 < y1 - y0 <= 1 and any(side % 1 for side in box)


def resolve_path(folder: Path, file_name: str) -> str:
    return str(folder / file_name.replace("\\", "/"))


def name_at(names: list[str], position: Any) -> str:
    """`names[position]`, with no negative position wrapping round."""
    position = as_id(position)
    if not isinstance(position, int) or not 0 <= position < len(names):
        raise ValueError(f"the class number {position} is not in the list of {len(names)} names")
    return names[position]


class ClassNames:
    """Numbers class names as they come. Spellings of one name share a number."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names: list[str] = []
        #: The names that were merged with an earlier spelling, each with that spelling.
        self.respelt: dict[str, str] = {}
        self._indices: dict[str, int] = {}
        for name in names:
            if name != BACKGROUND:
                self.index(name)

    def index(self, name: str | int) -> int:
        name = str(name) if type(name) is int else name
        if not isinstance(name, str) or not (key := name_key(name)) or name == BACKGROUND:
            raise ValueError(f"{name!r} is not a class name")
        if key not in self._indices:
            self._indices[key] = len(self.names)
            self.names.append(" ".join(name.split()))
        elif name.strip() != self.names[self._indices[key]]:
            self.respelt[name] = self.names[self._indices[key]]
        return self._indices[key]


@dataclass
class _Image:
    file_name: str
    width: int
    height: int
    extras: dict[str, Any] | None
    objects: dict[Any, tuple[int, Box, bool, dict[str, Any] | None]] = field(default_factory=dict)
    relations: list[tuple[Any, Any, int]] = field(default_factory=list)


class DatasetBuilder:
    """Takes a file's records one at a time, each inside `record(...)`, and gathers every fault.

    The result doesn't depend on the records' order: images and objects are sorted by id.
    """

    def __init__(self, source: Path | str, objects: Iterable[str] = (), predicates: Iterable[str] = ()) -> None:
        self.source = str(source)
        try:
            self._objects, self._predicates = ClassNames(objects), ClassNames(predicates)
        except ValueError as error:
            raise InputError(f"{source}: in its lists of classes, {error}") from None
        self._images: dict[int | str, _Image] = {}
        self._faults: list[str] = []
        self._notes: dict[str, list[str]] = defaultdict(list)
        self._record = ""

    @contextmanager
    def record(self, name: str) -> Iterator[None]:
        """Turn whatever goes wrong in reading one record into a fault that names it."""
        outer, self._record = self._record, name
        try:
            yield
        except KeyError as error:
            self._faults.append(f"{self.source}: {name}: the key {error} is missing")
        except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
            self._faults.append(f"{self.source}: {name}: {error}")
        finally:
            self._record = outer

    def note(self, what: str) -> None:
        self._notes[what].append(self._record)

    def add_image(
        self, image_id: int | str, file_name: str, width: Any = 0, height: Any = 0, extras: dict[str, Any] | None = None
    ) -> None:
        if image_id in self._images:
            raise ValueError("another image has this id")
        width, height = (round(float(side or 0)) for side in (width, height))
        if min(width, height) < 0:
            raise ValueError(f"the size {width}×{height} is negative")
        self._images[image_id] = _Image(file_name, width, height, extras)

    def has_object(self, image_id: int | str, object_id: Hashable) -> bool:
        return object_id in self._image(image_id).objects

    def add_object(
        self,
        image_id: int | str,
        object_id: Hashable,
        name: str,
        box: Box,
        crowd: bool = False,
        extras: dict[str, Any] | None = None,
    ) -> None:
        image = self._image(image_id)
        if object_id in image.objects:
            raise ValueError("another object in its image has this id")
        # Kept even if the box is faulty, so that its relations don't report the same fault again.
        image.objects[object_id] = (self._objects.index(name), box, crowd, extras)
        x0, y0, x1, y1 = box
        if x1 < x0 or y1 < y0:
            raise ValueError(f"the box has a negative size: corners {list(box)}")
        if looks_relative(box):
            raise ValueError(f"the box with corners {list(box)} is in 0..1; boxes must be in pixels")
        if x1 == x0 or y1 == y0:
            self.note("boxes of no area, which training leaves out")
        if crowd:
            self.note("crowd boxes, which training leaves out")
        if image.width and (x0 < -1 or y0 < -1 or x1 > image.width + 1 or y1 > image.height + 1):
            self.note("boxes that pass the image's edge, which training clips")

    def add_relation(self, image_id: int | str, subject_id: Hashable, predicate: str, object_id: Hashable) -> None:
        image = self._image(image_id)
        for role, end in (("subject", subject_id), ("object", object_id)):
            if end not in image.objects:
                raise ValueError(f"its {role} {end} is not an object of image {image_id}")
        if subject_id == object_id:
            self.note(
                "relations of an object to itself, which count in recall but are predicted only with SELF_RELATIONS"
            )
        image.relations.append((subject_id, object_id, self._predicates.index(predicate)))

    def build(self) -> GraphDataset:
        graphs = []
        for image_id in sorted(self._images, key=id_order):
            with self.record(f"image {image_id}"):
                graphs.append(self._graph(image_id, self._images[image_id]))
        if not self._images and not self._faults:
            self._faults.append(f"{self.source}: it lists no image")
        if not self._faults and (problem := frame_problem_in(graphs, may_be_corners=True)):
            self._faults.append(f"{self.source}: {problem}")
        for name, first in (self._objects.respelt | self._predicates.respelt).items():
            self._notes["spellings taken as one class"].append(f"{first!r} and {name!r}")
        first_ids: dict[str, int | str] = {}
        for graph in graphs:
            if (
                graph.file_name
                and (first_id := first_ids.setdefault(graph.file_name, graph.image_id)) != graph.image_id
            ):
                where = f"{Path(graph.file_name).name} as {first_id} and {graph.image_id}"
                self._notes["files listed under two ids, each of which counts as an image"].append(where)
        vocabulary = Vocabulary(tuple(self._objects.names), tuple(self._predicates.names))
        return GraphDataset(
            source=self.source, vocabulary=vocabulary, graphs=graphs, faults=self._faults, notes=self._notes
        )

    def _image(self, image_id: int | str) -> _Image:
        if image_id not in self._images:
            raise ValueError(f"there is no image with the id {image_id}")
        return self._images[image_id]

    def _graph(self, image_id: int | str, image: _Image) -> SceneGraph:
        check_object_count(len(image.objects), "it")
        positions = {object_id: position for position, object_id in enumerate(sorted(image.objects, key=id_order))}
        objects = [image.objects[object_id] for object_id in positions]
        rows = sorted((positions[subject], positions[end], predicate) for subject, end, predicate in image.relations)
        if len(set(rows)) < len(rows):
            self.note("images with a repeated triplet, which is kept")
        relations = np.array(rows, dtype=np.int64).reshape(-1, 3)
        return SceneGraph(
            image_id=image_id,
            file_name=image.file_name,
            width=image.width,
            height=image.height,
            classes=np.array([entry[0] for entry in objects], dtype=np.int64),
            boxes=np.array([entry[1] for entry in objects], dtype=np.float64).reshape(-1, 4),
            crowd=np.array([entry[2] for entry in objects], dtype=bool),
            extras=image.extras,
            object_extras=np.array([entry[3] for entry in objects]) if any(entry[3] for entry in objects) else None,
            pairs=relations[:, :2],
            predicates=relations[:, 2],
        )
