"""VCTree (Tang, Zhang, Wu, Luo and Liu, CVPR 2019), in the supervised form that Scene-Graph-Benchmark has."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_area

from ....errors import InputError
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec
from .trees import BiTreeLSTM, Forest, TreeLSTM
from .two_stage import BOX_DIM, TwoStageHead, box_places, from_both_ends

_CUE_DIM = 128


@RELATION_HEAD_REGISTRY.register()
class VCTreeHead(TwoStageHead):
    """Arranges each image's objects in a tree by how likely they are to be related, and passes context along it."""

    config_node = "VCTREE"
    needs_frequency_bias = True
    is_traceable = False

    def __init__(self, spec: HeadSpec, *, width: int = 512, label_dim: int = 200, dropout: float = 0.2) -> None:
        super().__init__(spec, label_dim=label_dim)
        if width < 2:
            raise InputError("VCTREE.WIDTH must be 2 or more: half of it runs up the tree, and half down")
        self.tree_scores = _TreeScores(spec, label_dim, width)
        self.object_context = BiTreeLSTM(self.input_dim, width, dropout)
        self.decoder = TreeLSTM(self.input_dim + width, width, upwards=False)
        self.parent_embedding = nn.Embedding(spec.num_classes, label_dim)
        self.from_parent = nn.Linear(label_dim, self.decoder.from_input.out_features, bias=False)
        self.object_classifier = nn.Linear(width, spec.num_classes + 1)
        self.edge_context = BiTreeLSTM(label_dim + spec.feature_dim + width, width, dropout)
        self.to_ends = nn.Linear(width, 2 * width)
        self.union_gate = nn.Linear(2 * width, spec.feature_dim)
        self.predicate_classifier = nn.Linear(spec.feature_dim, spec.num_predicates + 1)
        self.dropout = nn.Dropout(dropout)

    def forward(self, graph: GraphBatch) -> HeadOutput:
        guess, losses = self.guess(graph)
        scores = self.tree_scores(graph, guess, guess @ self.guess_embedding.weight.detach())
        forest = Forest.spanning(scores.detach().float().sigmoid(), graph.image_index)

        inputs = self.object_inputs(graph, guess)
        context = self.object_context(inputs, forest)
        objects = self.dropout(self.decoder(torch.cat([inputs, context], dim=1), forest, self._parents_label))
        object_logits = self.object_classifier(objects)

        inputs = torch.cat([self.embedded_labels(graph, object_logits), graph.object_features, context], dim=1)
        ends = self.to_ends(self.edge_context(inputs, forest)).relu()
        edges = from_both_ends(self.union_gate, ends, graph.pairs) * self.unions(graph)
        if graph.true_predicates is not None:
            losses["loss_tree"] = _tree_loss(scores.float(), graph.pairs, graph.true_predicates)
        logits = self.predicate_classifier(edges)
        return HeadOutput([object_logits], [logits], losses=losses, object_features=objects, predicate_features=edges)

    def _parents_label(self, states: Tensor) -> Tensor:
        """A node is labelled knowing its parent's label, which in training is drawn from the parent's scores."""
        logits = self.object_classifier(states)[:, :-1].float()
        labels = (F.gumbel_softmax(logits) if self.training else logits).argmax(dim=1)
        return self.from_parent(self.parent_embedding(labels))


class _TreeScores(nn.Module):
    """(N, N) logits of two objects being related: a prior on their classes, gated by what they look like."""

    def __init__(self, spec: HeadSpec, label_dim: int, width: int) -> None:
        super().__init__()
        self.class_prior = nn.Parameter(torch.zeros(spec.num_classes + 1, spec.num_classes + 1))
        self.from_appearance = nn.Linear(spec.feature_dim, _CUE_DIM)
        self.from_label = nn.Linear(label_dim, _CUE_DIM)
        self.from_box = nn.Linear(BOX_DIM, _CUE_DIM)
        self.from_overlaps = nn.Linear(6, _CUE_DIM)
        self.to_ends = nn.Sequential(nn.Linear(4 * _CUE_DIM, width), nn.ReLU(), nn.Linear(width, 2 * width), nn.ReLU())
        self.gate = nn.Linear(3 * width + 1, 1)

    def forward(self, graph: GraphBatch, guess: Tensor, embedded_guess: Tensor) -> Tensor:
        cues = [
            self.from_appearance(graph.object_features.detach()),
            self.from_label(embedded_guess),
            self.from_box(box_places(graph)).relu(),
            self.from_overlaps(_overlaps(graph) * graph.has_boxes).relu(),
        ]
        columns, rows = self.to_ends(torch.cat(cues, dim=1)).chunk(2, dim=1)
        on_both, on_columns, on_rows, on_prior = self.gate.weight[0].split(rows.shape[1])
        prior = guess @ self.class_prior @ guess.T
        gate = (rows * on_both + on_columns) @ columns.T + (rows @ on_rows)[:, None] + on_prior * prior + self.gate.bias
        return gate.sigmoid() * prior


def _overlaps(graph: GraphBatch) -> Tensor:
    """(N, 6) the boxes that each one meets: their number, the sums and means of shared area and IoU; and its area."""
    low, high = graph.boxes[:, :2], graph.boxes[:, 2:] + 1
    shared = (high[:, None].minimum(high) - low[:, None].maximum(low)).clamp(min=0).prod(dim=2)
    shared = shared * (graph.image_index[:, None] == graph.image_index)
    areas, unit = shared.diagonal(), 1024**2
    count = (shared > 0).sum(dim=1, keepdim=True)
    sums = torch.stack([shared.sum(dim=1) / unit, (shared / (areas[:, None] + areas - shared)).sum(dim=1)], dim=1)
    return torch.cat([count, sums, sums / count, box_area(graph.boxes)[:, None] / unit], dim=1)


def _tree_loss(scores: Tensor, pairs: Tensor, targets: Tensor) -> Tensor:
    """Two objects belong together if they are related either way."""
    related = torch.zeros_like(scores)
    related[pairs[:, 0], pairs[:, 1]] = targets[:, :-1].any(dim=1).float()
    subjects, objects = pairs[targets.any(dim=1)].T
    wanted = related.maximum(related.T)[subjects, objects]
    return F.binary_cross_entropy_with_logits(scores[subjects, objects], wanted, reduction="sum") / max(len(wanted), 1)
