"""Annotation formats, one module each.

A JSON format's module has `recognises(path, content)` and `read(path, content)`, which returns a `GraphDataset`.
"""

from pathlib import Path

from ...errors import InputError
from ...files import read_json
from ..dataset import GraphDataset
from . import coco, gqa, label_studio, psg, reltr, sgdet_annotate, vg150, vg_raw, vrd

_JSON_FORMATS = (sgdet_annotate, label_studio, reltr, coco, psg, vg_raw, gqa, vrd)


def read_annotations(path: Path) -> GraphDataset:
    """Read an annotation file of any supported format, which is told from its content."""
    if path.is_dir() and sgdet_annotate.holds_its_files(path):
        return sgdet_annotate.read_folder(path)
    if path.is_dir():
        files = sorted(path.glob("*.json"))
        raise InputError(f"{path} is a folder; name the annotation file" + (f", such as {files[0]}" if files else ""))
    if path.suffix == ".h5":
        return vg150.read(path)
    content = read_json(path)
    for module in _JSON_FORMATS:
        if module.recognises(path, content):
            return module.read(path, content)
    raise InputError(
        f"{path} is not in a known annotation format. COCO with relations needs the keys images, "
        "annotations, categories, rel_annotations and rel_categories"
    )
