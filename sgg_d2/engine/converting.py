"""Writing a data set, or a model's predictions, in another form."""

import logging
from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path

from ..data import GraphDataset, load_dataset
from ..data.dataset import IMAGE_KEYS
from ..data.formats import coco, label_studio
from ..data.images import check_images
from ..data.splitting import split_by_key, split_by_likeness
from ..errors import InputError
from .prediction.drafts import prediction_file, read_drafts

logger = logging.getLogger(__name__)


def convert_dataset(
    name: str,
    destination: Path,
    *,
    top_objects: int | None = None,
    top_predicates: int | None = None,
    image_root: str = "",
    for_label_studio: bool = False,
    threshold: float | None = None,
) -> str:
    """Write `destination`, and return what the user should know."""
    _require_new([destination, *[destination.with_suffix(".xml")] * for_label_studio])
    if for_label_studio and destination.suffix.lower() != ".json":
        raise InputError(f"Label Studio needs a name that ends in .json, not {destination}")
    certainties = None
    if predictions := prediction_file(name):
        frames = destination.with_name(f"{destination.stem}_frames")
        dataset, certainties = read_drafts(predictions, frames, threshold=threshold, image_root=image_root)
    elif threshold is not None:
        raise InputError(f"--threshold is for predictions, and {name} holds annotations")
    else:
        dataset = _with_sizes(load_dataset(name, image_root=image_root))
    dataset = dataset.with_top_classes(top_objects, top_predicates)
    summary = f"Wrote {destination}: {_counts(dataset)}" + ", the least certain first" * bool(certainties)
    if not for_label_studio:
        coco.write(dataset, destination)
        return summary
    root = label_studio.write(dataset, destination, certainties)
    return f"{summary}\nLabelling config: {destination.with_suffix('.xml')}\nLocal files document root: {root}"


def split_dataset(name: str, output: Path, *, share: float, by: str | None, seed: int, image_root: str = "") -> str:
    """Write train.json and test.json in `output`, and return what the user should know."""
    _require_new(files := [output / "train.json", output / "test.json"])
    dataset = _with_sizes(load_dataset(name, image_root=image_root))
    if by:
        split = split_by_key(dataset, _keys(dataset, by), share, seed)
    else:
        try:
            split = split_by_likeness(dataset, share, seed)
        except InputError as error:
            raise InputError(f"{error}. Name the images' folder with --image-root, or split with --by") from None
    if split.groups < 2:
        raise InputError(f"{name} can't be split: it has only one {by or 'image'}")
    lines = []
    for file, is_test in zip(files, (False, True), strict=True):
        part = replace(
            dataset, graphs=[graph for graph, on in zip(dataset.graphs, split.is_test, strict=True) if on == is_test]
        )
        coco.write(part, file)
        lines.append(f"Wrote {file}: {_counts(part)}")
    if split.parted:
        logger.warning(
            "Nearly all the photographs look alike, as one camera's do, so they are cut where they differ most. "
            "If you know the recordings, split with --by; a test on another recording says more"
        )
    return "\n".join([*lines, f"Kept whole: {split.groups} groups"])


def _keys(dataset: GraphDataset, by: str) -> list[Hashable]:
    if by == "folder":
        return [Path(graph.file_name).parent for graph in dataset.graphs]
    records = [(graph.extras or {}).get(IMAGE_KEYS, {}) for graph in dataset.graphs]
    for graph, record in zip(dataset.graphs, records, strict=True):
        if record.get(by) is None:
            others = f"; it has {', '.join(record)}" if record else ""
            raise InputError(f'{dataset.source}: image {graph.image_id} has no "{by}" to split by{others}')
    return [str(record[by]).strip() for record in records]


def _with_sizes(dataset: GraphDataset) -> GraphDataset:
    if dataset.sizes_are_hints or not all(graph.width for graph in dataset.graphs):
        check_images(dataset, decode=False)  # Only to learn the sizes of the images that are there.
    return dataset


def _require_new(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists already; remove it or choose another name")


def _counts(dataset: GraphDataset) -> str:
    return f"{len(dataset.graphs):,} images with {sum(len(graph.pairs) for graph in dataset.graphs):,} relations"
