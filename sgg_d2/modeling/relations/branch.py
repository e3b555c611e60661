"""The relation branch: pair the nodes, pool their features, run the head, then make losses or relations."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from ...config import get_vocabulary, rescores_detections
from ...errors import InputError, check_object_count
from ...structures import Relations, StepResults, Vocabulary
from .batching import isolated_pairs, join_graphs
from .box_refinement import BoxRefinement
from .heads import GraphBatch, HeadOutput, HeadSpec, RelationHead, build_relation_head
from .pairs import PairSampler, all_pairs, overlapping, predicate_targets
from .regions import RegionFeatures
from .rescoring import DetectionRescorer
from .statistics import FrequencyBias, LabelCounter, LogitAdjustment

#: A backbone's (B, C, H, W) maps by name. It is empty for graphs that have no image.
Features = dict[str, Tensor]


class RelationBranch(nn.Module):
    """Everything between a set of nodes and a scene graph, wherever the nodes came from.

    Args:
        regions: None for a model that reads no pixels.
        box_refinement: for nodes that are raw proposals.
        rescorer: for the ROI heads to train and apply. It is kept here, with all that a detector's weights lack.
        each_step: also set `pred_steps`, the result of each of the head's refinement steps.
        weights: a safetensors file of this branch alone.

    The other arguments are described at their keys in MODEL.SCENE_GRAPH.
    """

    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        head: RelationHead,
        regions: RegionFeatures | None,
        sampler: PairSampler,
        box_refinement: BoxRefinement | None = None,
        rescorer: DetectionRescorer | None = None,
        known_label_rate: float = 0.5,
        frequency_bias: bool = False,
        logit_adjustment: float = 0.0,
        output_features: bool = False,
        each_step: bool = False,
        weights: str = "",
    ) -> None:
        super().__init__()
        self.vocabulary = Vocabulary(tuple(vocabulary.objects), tuple(vocabulary.predicates))
        self.num_classes = self.readable_classes = len(vocabulary.objects)
        self.num_predicates = len(vocabulary.predicates)
        self.head = head
        self.regions = regions
        if regions is not None and head.reads_unions:
            regions.add_union_embedder()
        self.sampler = sampler
        self.box_refinement = box_refinement
        self.rescorer = rescorer
        self.known_label_rate = known_label_rate if head.reads_labels else 0.0
        self.output_features = output_features
        self.each_step = each_step
        biased = frequency_bias or head.needs_frequency_bias
        self.frequency_bias = FrequencyBias(self.num_classes, self.num_predicates) if biased else None
        self.logit_adjustment = LogitAdjustment(self.num_predicates, logit_adjustment)
        self.counter = LabelCounter(self.logit_adjustment, self.frequency_bias)
        self._feature_dim = regions.dim if regions else 1
        self._is_named = False
        self.has_own_weights = bool(weights)
        if weights:
            try:
                self.load_state_dict(read_branch_weights(weights))
            except RuntimeError:
                raise InputError(f"RELATION_WEIGHTS: {weights} is for another head, or for other classes") from None

    @classmethod
    def from_config(
        cls,
        cfg: CfgNode,
        input_shape: dict[str, ShapeSpec],
        box_head: nn.Module | None = None,
        box_refinement: BoxRefinement | None = None,
    ) -> dict[str, Any]:
        node, vocabulary = cfg.MODEL.SCENE_GRAPH, get_vocabulary(cfg)
        regions = RegionFeatures(cfg, input_shape, box_head) if input_shape else None
        spec = HeadSpec(
            num_classes=len(vocabulary.objects),
            num_predicates=len(vocabulary.predicates),
            feature_dim=regions.dim if regions else 1,
            feature_shapes=input_shape,
            regress_boxes=box_refinement is not None,
        )
        return {
            "vocabulary": vocabulary,
            "head": build_relation_head(cfg, spec),
            "regions": regions,
            "sampler": PairSampler.from_config(cfg),
            "box_refinement": box_refinement,
            "rescorer": DetectionRescorer() if rescores_detections(cfg) else None,
            "known_label_rate": node.KNOWN_LABEL_RATE,
            "frequency_bias": node.FREQUENCY_BIAS,
            "logit_adjustment": node.LOGIT_ADJUSTMENT,
            "output_features": node.OUTPUT_FEATURES,
            "each_step": cfg.TEST.EACH_STEP,
            "weights": node.RELATION_WEIGHTS,
        }

    @property
    def reads_pixels_of_labelled_boxes(self) -> bool:
        """Whether `forward` needs `features` when every node has its label."""
        return self.head.predicates_read_pixels or self.output_features

    def set_extra_classes(self, names: Sequence[str]) -> None:
        """Name the labels beyond the trained classes. A head that can't read them is told that they are unknown."""
        trained = self.vocabulary.objects[: self.num_classes]
        self.vocabulary = replace(self.vocabulary, objects=(*trained, *names))
        self.readable_classes = len(self.vocabulary.objects if self.head.name_classes(trained, names) else trained)
        self._is_named = True

    def losses(self, features: Features, nodes: list[Instances]) -> dict[str, Tensor]:
        """The losses for `nodes`, which have `proposal_boxes`, `gt_boxes`, `gt_classes` and `gt_relations`."""
        pairs, targets = zip(
            *(
                self.sampler(image.gt_relations, image.gt_classes < self.num_classes, self.num_predicates)
                for image in nodes
            ),
            strict=True,
        )
        graph = self.batch(features, nodes, [image.proposal_boxes.tensor for image in nodes], list(pairs))
        classes = torch.cat([image.gt_classes for image in nodes])
        rate = self.known_label_rate if features else 1.0
        shown = (torch.rand(len(nodes), device=classes.device) < rate)[graph.image_index]
        labels = torch.where(shown & (classes < self.num_classes), classes, -1)
        folds = classes.new_tensor([image.gt_relations.fold for image in nodes])[graph.image_index]
        graph = replace(graph, labels=labels, folds=folds)
        output, losses = self._classification_losses(graph, classes, torch.cat(targets))
        if self.box_refinement and output.box_deltas is not None and features:
            true_boxes = torch.cat([image.gt_boxes.tensor for image in nodes])
            losses["loss_node_box"] = self.box_refinement.loss(output.box_deltas, graph.boxes, true_boxes, classes)
        return losses | output.losses

    def triple_losses(self, triples: Instances) -> dict[str, Tensor]:
        """Losses for `gt_classes` that alternate subject and object, with `gt_relations` between each two."""
        graph = isolated_pairs(triples.gt_classes, self._feature_dim)
        targets = F.normalize(predicate_targets(triples.gt_relations, graph.pairs, self.num_predicates), p=1)
        # A triples file says nothing of the reverse direction.
        targets[1::2] = 0
        output, losses = self._classification_losses(graph, triples.gt_classes, targets)
        return losses | output.losses

    def forward(
        self,
        features: Features,
        *labellings: list[Instances],
        refine_boxes: bool = False,
        require_overlap: bool = False,
    ) -> None:
        """Set `pred_relations`, the best triplet first, on each image's `Instances`.

        Args:
            labellings: one or more lists of the images' nodes, which have the same `pred_boxes` and share what work
                they can. The head chooses the `pred_classes` that are absent or -1, and multiplies their `scores`.
            refine_boxes: the boxes are raw proposals, for the head to move.
            require_overlap: relate only the boxes that overlap.
        """
        for image in labellings[0]:
            check_object_count(len(image), "an image")
        boxes = [image.pred_boxes.tensor for image in labellings[0]]
        pairs = [all_pairs(len(image), image.device, self_pairs=self.sampler.self_relations) for image in boxes]
        if require_overlap:
            pairs = list(map(overlapping, pairs, boxes))
        graph, output = self.batch(features, labellings[0], boxes, pairs), None
        for nodes in labellings:
            given = torch.cat([_field(image, "pred_classes", -1) for image in nodes])
            if not features and (given < 0).any():
                raise InputError("this model reads no pixels, so every box needs a label")
            # A class that the model never learnt keeps its name in the result, but the head can't read it.
            graph = replace(graph, labels=given.masked_fill(given >= self.readable_classes, -1))
            if output is None or self.head.reads_labels:
                output = self.head(graph)
            steps = range(len(output.predicate_logits)) if self.each_step else [-1]
            decoded = [self._decode(graph, output, step, nodes, pairs, refine_boxes) for step in steps]
            for image, results in zip(nodes, zip(*decoded, strict=True), strict=True):
                image.get_fields().update(results[-1].get_fields())
                if self.each_step:
                    image.pred_steps = StepResults(results)

    def prior(self, class_pairs: Tensor) -> Tensor:
        """(K, P + 1) predicate probabilities for (K, 2) subject and object classes, with no pixels or boxes."""
        graph = isolated_pairs(class_pairs.flatten(), self._feature_dim)
        logits = self._biased(self.head(graph).predicate_logits[-1], graph.labels, graph.pairs)
        return self.head.predicate_probabilities(logits[::2])

    def relate_by_prior(self, nodes: Instances) -> None:
        """Set `pred_relations` from each pair's two classes alone: the Schemata paper's PKG."""
        check_object_count(len(nodes), "an image")
        pairs = all_pairs(len(nodes), nodes.pred_classes.device)
        labels = nodes.pred_classes.masked_fill(nodes.pred_classes >= self.readable_classes, -1)
        class_pairs, index = labels[pairs].unique(dim=0, return_inverse=True)
        nodes.scores = _field(nodes, "scores", 1.0)
        nodes.pred_relations = self._rank(pairs, self.prior(class_pairs)[index], nodes.scores)

    def batch(self, features: Features, nodes: list[Instances], boxes: list[Tensor], pairs: list[Tensor]) -> GraphBatch:
        """Join the images' graphs, with no label known, and pool the features that the head reads."""
        graph = join_graphs(boxes, pairs, [image.image_size for image in nodes], self._feature_dim)
        if not features or self.regions is None:
            return graph
        graph = replace(graph, has_pixels=True, object_features=self.regions.objects(features, boxes))
        if self.head.reads_unions:
            union_features, union_index = self.regions.unions(features, boxes, pairs)
            graph = replace(graph, union_features=union_features, union_index=union_index)
        return replace(graph, feature_maps=features) if self.head.reads_feature_maps else graph

    def _classification_losses(
        self, graph: GraphBatch, classes: Tensor, targets: Tensor
    ) -> tuple[HeadOutput, dict[str, Tensor]]:
        if not self._is_named:
            self.set_extra_classes(())
        graph = replace(graph, true_labels=classes, true_predicates=targets)
        output = self.head(graph)
        object_losses = [F.cross_entropy(logits.float(), classes, reduction="sum") for logits in output.object_logits]
        predicate_losses = [
            self.head.predicate_loss(self._biased(logits, classes, graph.pairs), targets)
            for logits in output.predicate_logits
        ]
        return output, {
            # A sum over a clamped count, since the mean of an empty batch is NaN.
            "loss_object": torch.stack(object_losses).sum() / max(len(classes), 1),
            "loss_predicate": torch.stack(predicate_losses).sum(),
        }

    def _biased(self, logits: Tensor, classes: Tensor, pairs: Tensor) -> Tensor:
        """Predicate logits in fp32, with the frequency bias where both ends have a class."""
        if self.frequency_bias is None:
            return logits.float()
        ends = classes[pairs]
        valid = (ends >= 0) & (ends < self.num_classes)
        return logits.float() + self.frequency_bias(*(ends * valid).T) * valid.all(dim=1, keepdim=True)

    def _decode(
        self,
        graph: GraphBatch,
        output: HeadOutput,
        step: int,
        nodes: list[Instances],
        pairs: list[Tensor],
        refine: bool,
    ) -> list[Instances]:
        given = torch.cat([_field(image, "pred_classes", -1) for image in nodes])
        scores, chosen = output.object_logits[step].float().softmax(dim=1)[:, :-1].max(dim=1)
        classes = torch.where(given >= 0, given, chosen)
        scores = torch.cat([_field(image, "scores", 1.0) for image in nodes]) * scores.masked_fill(given >= 0, 1)
        logits = self._biased(output.predicate_logits[step], classes, graph.pairs)
        probabilities = self.head.predicate_probabilities(logits)
        boxes = graph.boxes
        if refine and self.box_refinement and output.box_deltas is not None:
            boxes = self.box_refinement.apply(output.box_deltas, boxes, classes)
        object_features, pair_features = output.final_features(graph) if self.output_features else (None, None)

        results, rows, edges = [], slice(0, 0), slice(0, 0)
        for image, image_pairs in zip(nodes, pairs, strict=True):
            rows, edges = slice(rows.stop, rows.stop + len(image)), slice(edges.stop, edges.stop + len(image_pairs))
            result = Instances(
                image.image_size, pred_boxes=Boxes(boxes[rows].clone()), pred_classes=classes[rows], scores=scores[rows]
            )
            if object_features is not None:
                result.pred_features = object_features[rows]
            features = None if pair_features is None else pair_features[edges]
            result.pred_relations = self._rank(image_pairs, probabilities[edges], result.scores, features)
            results.append(result)
        return results

    def _rank(
        self, pairs: Tensor, probabilities: Tensor, object_scores: Tensor, features: Tensor | None = None
    ) -> Relations:
        """Each pair with its best predicate, the most confident triplet first."""
        probabilities = self.logit_adjustment(probabilities[:, :-1])
        scores, predicates = probabilities.max(dim=1)
        relations = Relations(
            len(object_scores), pairs, predicates, scores, probabilities, features, vocabulary=self.vocabulary
        )
        return relations.select((scores * object_scores[pairs].prod(dim=1)).argsort(descending=True, stable=True))


def read_branch_weights(path: str) -> dict[str, Tensor]:
    """A safetensors file. "sgg_d2://" stands for the package."""
    try:
        return load_file(path.replace("sgg_d2://", f"{Path(__file__).parents[2]}/"))
    except (OSError, SafetensorError) as error:
        raise InputError(f"RELATION_WEIGHTS: {path} can't be read as a safetensors file: {error}") from None


def _field(nodes: Instances, name: str, default: float) -> Tensor:
    return nodes.get(name) if nodes.has(name) else torch.full((len(nodes),), default, device=nodes.pred_boxes.device)
