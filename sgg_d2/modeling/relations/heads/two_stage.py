"""What the Transformer, VCTree and PE-Net heads share: each object's inputs, and each pair's union."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..geometry import PAIR_GEOMETRY_DIM, pair_geometry
from .base import GraphBatch, HeadSpec, RelationHead

BOX_DIM = 9
POSITION_DIM = 128


def box_places(graph: GraphBatch) -> Tensor:
    """(N, 9) each box's size, centre, corners and area, as shares of its image's."""
    frame, sizes = graph.image_sizes.flip(1), graph.boxes[:, 2:] - graph.boxes[:, :2] + 1
    places = torch.cat([sizes, graph.boxes[:, :2] + sizes / 2, graph.boxes], dim=1) / frame.repeat(1, 4)
    return torch.cat([places, places[:, :1] * places[:, 1:2]], dim=1) * graph.has_boxes


class TwoStageHead(RelationHead):
    """A head that labels the objects again after a first guess, which stands in for a detector's class scores."""

    reads_unions = True
    reads_labels = True

    def __init__(self, spec: HeadSpec, *, label_dim: int) -> None:
        super().__init__()
        self.input_dim = spec.feature_dim + label_dim + POSITION_DIM
        self.first_guess = nn.Linear(spec.feature_dim, spec.num_classes + 1)
        self.guess_embedding = nn.Embedding(spec.num_classes + 1, label_dim)
        self.label_embedding = nn.Embedding(spec.num_classes + 1, label_dim)
        self.position_encoder = nn.Sequential(nn.Linear(BOX_DIM, 32), nn.ReLU(), nn.Linear(32, POSITION_DIM), nn.ReLU())
        self.geometry_encoder = nn.Sequential(
            nn.Linear(PAIR_GEOMETRY_DIM, 256), nn.ReLU(), nn.Linear(256, spec.feature_dim)
        )

    def guess(self, graph: GraphBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """(N, C + 1) class probabilities, certain where the label is given, and in training their loss."""
        logits = self.first_guess(graph.object_features).float()
        given = F.one_hot(graph.labels.clamp(min=0), self.first_guess.out_features).float()
        probabilities = torch.where(graph.labels[:, None] >= 0, given, logits.detach().softmax(dim=1))
        if graph.true_labels is None:
            return probabilities, {}
        loss = F.cross_entropy(logits, graph.true_labels, reduction="sum") / max(len(logits), 1)
        return probabilities, {"loss_first_guess": loss * graph.has_pixels}

    def object_inputs(self, graph: GraphBatch, probabilities: Tensor) -> Tensor:
        """(N, `input_dim`) appearance, guessed class and place."""
        guessed = probabilities @ self.guess_embedding.weight
        return torch.cat([graph.object_features, guessed, self.position_encoder(box_places(graph))], dim=1)

    def embedded_labels(self, graph: GraphBatch, logits: Tensor) -> Tensor:
        """(N, label_dim) for the labels to relate: given or chosen, and in training the true ones."""
        known = graph.labels if graph.true_labels is None else graph.true_labels
        return self.label_embedding(torch.where(known >= 0, known, logits[:, :-1].argmax(dim=1)))

    def unions(self, graph: GraphBatch) -> Tensor:
        """(E, D) the union box's features, with the layout of the two boxes in it."""
        geometry = self.geometry_encoder(pair_geometry(graph.boxes, graph.image_sizes, graph.pairs))
        return graph.union_features[graph.union_index] + geometry * graph.has_boxes


def from_both_ends(layer: nn.Linear, ends: Tensor, pairs: Tensor) -> Tensor:
    """`layer` on each pair's subject and object halves of (N, 2W) `ends`, computed on N rows and not on E."""
    (as_subject, as_object), (on_subject, on_object) = ends.chunk(2, dim=1), layer.weight.chunk(2, dim=1)
    return F.linear(as_subject, on_subject, layer.bias)[pairs[:, 0]] + F.linear(as_object, on_object)[pairs[:, 1]]
