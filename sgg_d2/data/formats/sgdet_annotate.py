"""The output folder of SGDET-Annotate: a JSON file for each image, beside labels.json and relationships.json."""

from pathlib import Path, PureWindowsPath
from typing import Any

from ...errors import InputError
from ...files import read_json
from ..builder import DatasetBuilder, as_id, as_numbers, resolve_path
from ..dataset import GraphDataset

_OBJECTS, _PREDICATES = "labels.json", "relationships.json"


def holds_its_files(folder: Path) -> bool:
    return (folder / _OBJECTS).is_file()


def recognises(path: Path, content: Any) -> bool:
    return isinstance(content, dict) and "boxes_1024" in content


def read(path: Path, content: Any) -> GraphDataset:
    return read_folder(path.parent, [path])


def read_folder(folder: Path, files: list[Path] | None = None) -> GraphDataset:
    objects, predicates = (_read_names(folder / name) for name in (_OBJECTS, _PREDICATES))
    builder = DatasetBuilder(folder, objects.values(), predicates.values())
    others = (_OBJECTS, _PREDICATES, "attributes.json")
    files = files or sorted(path for path in folder.glob("[!.]*.json") if path.name not in others)
    for image_id, path in enumerate(files, start=1):
        with builder.record(path.name):
            if not isinstance(content := read_json(path), dict) or not {"boxes_1024", "image-name"} & set(content):
                builder.note("JSON files of another kind, which are left out")
                continue
            builder.add_image(image_id, _image_path(folder, content["image-name"]), content["width"], content["height"])
            # A centre and a size, in an image whose long side is 1024.
            scale = max(float(content["width"]), float(content["height"])) / 1024
            for position, (box, label) in enumerate(_rows(content, "boxes_1024", "labels")):
                x, y, width, height = (number * scale for number in as_numbers(box))
                corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
                builder.add_object(image_id, position, _name(objects, label, _OBJECTS), corners)
            for (subject, end), predicate in _rows(content, "relationships", "predicates"):
                builder.add_relation(image_id, as_id(subject), _name(predicates, predicate, _PREDICATES), as_id(end))
    return builder.build()


def _rows(content: dict[str, Any], first: str, second: str) -> Any:
    if len(content[first]) != len(content[second]):
        raise ValueError(f'it has {len(content[first])} "{first}" and {len(content[second])} "{second}"')
    return zip(content[first], content[second], strict=True)


def _image_path(folder: Path, recorded: str) -> str:
    """The tool records a path on the annotator's machine. An image of that name beside its files comes first."""
    if (beside := folder / PureWindowsPath(recorded).name).is_file():
        return str(beside)
    # A relative path starts from the tool's own folder, which holds this one.
    above = Path(resolve_path(folder.resolve().parent, recorded))
    return str(above) if above.is_file() else resolve_path(folder, recorded)


def _read_names(path: Path) -> dict[Any, str]:
    content = read_json(path)
    try:
        return dict(sorted((as_id(number), name) for name, number in content.items()))
    except (AttributeError, TypeError, ValueError):
        raise InputError(f'{path} must give each name a number, as in {{"cup": 1}}') from None


def _name(names: dict[Any, str], number: Any, source: str) -> str:
    if as_id(number) not in names:
        raise ValueError(f"the number {number} is not in {source}")
    return names[as_id(number)]
