"""Precomputed proposals, from detectron2's pickle files."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from detectron2.data import load_proposals_into_dataset

from ..errors import InputError
from .dataset import GraphDataset


def with_proposals(dataset: GraphDataset, files: Sequence[str], position: int, key: str) -> GraphDataset:
    """`dataset` with the proposals of the file at `position` in `files`, which is the config's `key`."""
    if position >= len(files):
        raise InputError(
            f"MODEL.LOAD_PROPOSALS needs a file in {key} for each data set. A stored config's are not read"
        )
    if not (path := Path(files[position]).expanduser()).is_file():
        raise InputError(f"{key}: {path} is not a file")
    try:
        records = load_proposals_into_dataset([{"image_id": graph.image_id} for graph in dataset.graphs], str(path))
    except KeyError as error:
        raise InputError(f"{path} has no proposals for image {error}, or lacks that key") from None
    except (pickle.UnpicklingError, EOFError, TypeError, AttributeError, ValueError):
        raise InputError(f"{path} is not a proposal file of detectron2's") from None
    graphs = [
        replace(graph, extras=(graph.extras or {}) | record)
        for graph, record in zip(dataset.graphs, records, strict=True)
    ]
    return replace(dataset, graphs=graphs)
