"""How often classes stand together in a set of annotations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .graph import SceneGraph


@dataclass(frozen=True)
class LabelCounts:
    """(T, 3) `triples` of subject class, predicate and object class, their (T,) `counts`, and each image's classes."""

    triples: np.ndarray
    counts: np.ndarray
    image_classes: Sequence[np.ndarray] = ()

    @classmethod
    def of(cls, graphs: Sequence[SceneGraph]) -> "LabelCounts":
        triples = np.concatenate([np.zeros((0, 3), np.int64), *(graph.triples() for graph in graphs)])
        return cls(triples, np.ones(len(triples)), [graph.classes for graph in graphs])

    def class_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """(K, 2) subject and object classes, and the (K,) number of ordered pairs of boxes that have them."""
        from scipy import sparse

        classes = np.concatenate([np.zeros(0, np.int64), *self.image_classes])
        images = np.repeat(np.arange(len(self.image_classes)), [len(image) for image in self.image_classes])
        shape = (len(self.image_classes), classes.max(initial=0) + 1)
        present = sparse.csr_array((np.ones(len(classes)), (images, classes)), shape=shape)
        # A box makes no pair with itself.
        table = (present.T @ present - sparse.diags_array(present.sum(axis=0))).tocoo()
        return np.column_stack([table.row, table.col]).astype(np.int64), table.data
