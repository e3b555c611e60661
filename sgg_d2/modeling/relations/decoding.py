"""From a batch's scores back to each image's `Instances`."""

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...structures import Relations, Vocabulary


def split_by_image(
    nodes: list[Instances],
    pairs: list[Tensor],
    of_objects: dict[str, Tensor | None],
    of_pairs: tuple[Tensor, Tensor | None],
    *,
    is_asked: Tensor,
    vocabulary: Vocabulary,
) -> list[Instances]:
    """New `Instances` with `pred_relations`.

    Args:
        of_objects: the batch's (N, any) value of each field. Those that are None are left out.
        of_pairs: its (E, P) probabilities and (E, any) features.
    """
    results, rows, edges = [], slice(0, 0), slice(0, 0)
    for image, image_pairs in zip(nodes, pairs, strict=True):
        count = image.pred_boxes.tensor.shape[0]
        rows, edges = slice(rows.stop, rows.stop + count), slice(edges.stop, edges.stop + image_pairs.shape[0])
        fields = {name: values[rows] for name, values in of_objects.items() if values is not None}
        result = Instances(image.image_size, **fields | {"pred_boxes": Boxes(fields["pred_boxes"].clone())})
        features = None if of_pairs[1] is None else of_pairs[1][edges]
        result.pred_relations = ranked(image_pairs, of_pairs[0][edges], result.scores, is_asked, vocabulary, features)
        results.append(result)
    return results


def ranked(
    pairs: Tensor,
    probabilities: Tensor,
    object_scores: Tensor,
    is_asked: Tensor,
    vocabulary: Vocabulary,
    features: Tensor | None = None,
) -> Relations:
    """Each pair with the best of the (P,) predicates that are asked for, the most confident triplet first."""
    scores, predicates = torch.where(is_asked, probabilities, -1).max(dim=1)
    relations = Relations(
        object_scores.shape[0], pairs, predicates, scores, probabilities, features, vocabulary=vocabulary
    )
    return relations.select((scores * object_scores[pairs].prod(dim=1)).argsort(descending=True, stable=True))
