"""The relation branch: pair the nodes, pool their features, run the head, then make losses or relations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from ...config import get_vocabulary, rescores_detections
from ...errors import InputError, check_object_count
from ...structures import StepResults, Vocabulary
from ...structures.vocabulary import match_names
from ..weight_files import read_part
from .batching import field_of, isolated_pairs, join_graphs
from .box_refinement import BoxRefinement
from .debiasing import Counterfactual, reweighted
from .decoding import ranked, split_by_image
from .heads import GraphBatch, HeadOutput, HeadSpec, RelationHead, build_relation_head
from .pairs import PairSampler, all_pairs, overlapping, predicate_targets
from .proposer import PairProposer
from .regions import RegionFeatures
from .rescoring import DetectionRescorer
from .statistics import FrequencyBias, LabelCounter, LogitAdjustment
from .supervision import are_related, with_scopes, with_shown_labels

#: A backbone's (B, C, H, W) maps by name. It is empty for graphs that have no image.
Features = dict[str, Tensor]


class RelationBranch(nn.Module):
    """Everything between a set of nodes and a scene graph, wherever the nodes came from.

    Args:
        regions: None for a model that reads no pixels.
        proposer: None relates every pair.
        box_refinement: for nodes that are raw proposals.
        rescorer: for the ROI heads to train and apply. It is kept here, with all that a detector's weights lack.
        each_step: also set `pred_steps`, the result of each of the head's refinement steps.
        weights: a safetensors file of this branch alone.
        predicates: those to predict until `ask_for` names others; by default, all that were trained.

    The other arguments are described at their keys in MODEL.SCENE_GRAPH.
    """

    is_asked: Tensor

    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        head: RelationHead,
        regions: RegionFeatures | None,
        sampler: PairSampler,
        proposer: PairProposer | None = None,
        box_refinement: BoxRefinement | None = None,
        rescorer: DetectionRescorer | None = None,
        known_label_rate: float = 0.5,
        frequency_bias: bool = False,
        logit_adjustment: float = 0.0,
        reweighting: float = 0.0,
        total_direct_effect: float = 0.0,
        output_features: bool = False,
        each_step: bool = False,
        weights: str = "",
        predicates: Sequence[str] = (),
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
        self.proposer = proposer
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
        if total_direct_effect and not (head.predicates_read_pixels or head.reads_labels):
            raise InputError(f"TOTAL_DIRECT_EFFECT would leave {type(head).__name__} nothing: no object affects it")
        self.reweighting, self.total_direct_effect = reweighting, total_direct_effect
        self.counterfactual = Counterfactual(self._feature_dim)
        self._is_named = False
        self.default_predicates = tuple(predicates)
        self.register_buffer("is_asked", torch.zeros(0, dtype=torch.bool), persistent=False)
        self.has_own_weights = bool(weights)
        if weights:
            left_out = tuple(name for name, part in (("rescorer.", rescorer), ("proposer.", proposer)) if not part)
            stored = {key: value for key, value in read_part(weights)[0].items() if not key.startswith(left_out)}
            try:
                self.load_state_dict(stored)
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
            "proposer": PairProposer.from_config(cfg, spec),
            "box_refinement": box_refinement,
            "rescorer": DetectionRescorer() if rescores_detections(cfg) else None,
            "known_label_rate": node.KNOWN_LABEL_RATE,
            "frequency_bias": node.FREQUENCY_BIAS,
            "logit_adjustment": node.LOGIT_ADJUSTMENT,
            "reweighting": node.REWEIGHTING,
            "total_direct_effect": node.TOTAL_DIRECT_EFFECT,
            "output_features": node.OUTPUT_FEATURES,
            "each_step": cfg.TEST.EACH_STEP,
            "weights": node.RELATION_WEIGHTS,
            "predicates": cfg.TEST.PREDICATES,
        }

    @property
    def reads_pixels_of_labelled_boxes(self) -> bool:
        """Whether `forward` needs `features` when every node has its label."""
        return self.head.predicates_read_pixels or self.output_features or bool(self.total_direct_effect)

    def set_extra_classes(self, names: Sequence[str]) -> None:
        """Name the labels beyond the trained classes. A head that can't read them is told that they are unknown."""
        trained = self.vocabulary.objects[: self.num_classes]
        self.vocabulary = replace(self.vocabulary, objects=(*trained, *names))
        self.readable_classes = len(self.vocabulary.objects if self.head.name_classes(trained, names) else trained)
        self._is_named = True

    def ask_for(self, predicates: Sequence[str]) -> None:
        """Predict only these; with none, all that were trained. New names follow the trained ones in `vocabulary`."""
        trained = self.vocabulary.predicates[: self.num_predicates]
        extra = (Vocabulary(predicates=tuple(predicates)) - Vocabulary(predicates=trained)).predicates
        if extra and not self.head.reads_predicate_names:
            raise InputError(
                f"this {type(self.head).__name__} can't read the name {extra[0]!r}, and was trained only for "
                f"{', '.join(trained):.600}"
            )
        self.head.name_predicates(trained, extra)
        self.vocabulary = replace(self.vocabulary, predicates=(*trained, *extra))
        is_asked = match_names(self.vocabulary.predicates, predicates or trained) >= 0
        self.is_asked = torch.from_numpy(is_asked).to(self.logit_adjustment.counts.device)

    def losses(self, features: Features, nodes: list[Instances]) -> dict[str, Tensor]:
        """The losses for `nodes`, which have `proposal_boxes`, `gt_boxes`, `gt_classes` and `gt_relations`."""
        pairs, targets = zip(*(self._sample(features, nodes, number) for number in range(len(nodes))), strict=True)
        graph = self.batch(features, nodes, [image.proposal_boxes.tensor for image in nodes], list(pairs))
        classes = torch.cat([image.gt_classes for image in nodes])
        if graph.has_pixels and torch.is_grad_enabled():
            self.counterfactual(graph.object_features)
        graph = with_shown_labels(graph, nodes, self.known_label_rate if features else 1.0, self.num_classes)
        if self.head.reads_predicate_names:
            graph = with_scopes(graph, nodes, self.num_classes, self.num_predicates)
        output, losses = self._classification_losses(graph, classes, torch.cat(targets))
        if self.proposer:
            losses["loss_pairs"] = self.proposer.loss(graph, classes, are_related(list(pairs), nodes))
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
        self._ask_by_default()
        for image in labellings[0]:
            check_object_count(len(image), "an image")
        boxes = [image.pred_boxes.tensor for image in labellings[0]]
        candidates = [all_pairs(own.shape[0], own.device, self_pairs=self.sampler.self_relations) for own in boxes]
        if require_overlap:
            candidates = list(map(overlapping, candidates, boxes))
        objects, graph, output = self._objects(features, boxes), None, None
        is_proposing = self.proposer is not None and any(self.proposer.applies_to(len(own)) for own in boxes)
        for nodes in labellings:
            given = torch.cat([field_of(image, "pred_classes", -1) for image in nodes])
            if not features and (given < 0).any():
                raise InputError("this model reads no pixels, so every box needs a label")
            # What is proposed depends on the labels, so the labellings then can't share their pairs.
            if is_proposing or graph is None:
                pairs = list(map(self._proposed, nodes, objects, candidates)) if is_proposing else candidates
                graph, output = self.batch(features, nodes, boxes, pairs, objects), None
            # A class that the model never learnt keeps its name in the result, but the head can't read it.
            graph = replace(graph, labels=given.masked_fill(given >= self.readable_classes, -1))
            if output is None or self.head.reads_labels:
                output = self.head(graph)
            wiped = self.head(self.counterfactual.wiped(graph)) if self.total_direct_effect else None
            steps = range(len(output.predicate_logits)) if self.each_step else [-1]
            decoded = [self._decode(graph, output, wiped, step, nodes, pairs, refine_boxes) for step in steps]
            for image, results in zip(nodes, zip(*decoded, strict=True), strict=True):
                image.get_fields().update(results[-1].get_fields())
                if self.each_step:
                    image.pred_steps = StepResults(results)

    def prior(self, class_pairs: Tensor) -> Tensor:
        """(K, P + 1) predicate probabilities for (K, 2) subject and object classes, with no pixels or boxes."""
        self._ask_by_default()
        graph = isolated_pairs(class_pairs.flatten(), self._feature_dim)
        logits = self._biased(self.head(graph).predicate_logits[-1], graph.labels, graph.pairs)
        return self.head.predicate_probabilities(logits[::2])

    def relate_by_prior(self, nodes: Instances) -> None:
        """Set `pred_relations` from each pair's two classes alone: the Schemata paper's PKG."""
        check_object_count(len(nodes), "an image")
        pairs = all_pairs(len(nodes), nodes.pred_classes.device)
        labels = nodes.pred_classes.masked_fill(nodes.pred_classes >= self.readable_classes, -1)
        class_pairs, index = labels[pairs].unique(dim=0, return_inverse=True)
        nodes.scores = field_of(nodes, "scores", 1.0)
        probabilities = self.adjusted(self.prior(class_pairs)[index])
        nodes.pred_relations = ranked(pairs, probabilities, nodes.scores, self.is_asked, self.vocabulary)

    def batch(
        self,
        features: Features,
        nodes: list[Instances],
        boxes: list[Tensor],
        pairs: list[Tensor],
        objects: list[Tensor] | None = None,
    ) -> GraphBatch:
        """Join the images' graphs, with no label known, and pool what the head reads, unless `objects` has it."""
        graph = join_graphs(boxes, pairs, [image.image_size for image in nodes], self._feature_dim)
        if not features or self.regions is None:
            return graph
        graph = replace(graph, has_pixels=True, object_features=cat(objects or self._objects(features, boxes)))
        if self.head.reads_unions:
            union_features, union_index = self.regions.unions(features, boxes, pairs)
            graph = replace(graph, union_features=union_features, union_index=union_index)
        return replace(graph, feature_maps=features) if self.head.reads_feature_maps else graph

    def _objects(self, features: Features, boxes: list[Tensor]) -> list[Tensor]:
        """Each image's (N, D) object features."""
        if not features or self.regions is None:
            return [own.new_zeros(own.shape[0], self._feature_dim) for own in boxes]
        return list(self.regions.objects(features, boxes).split(list(map(len, boxes))))

    def _sample(self, features: Features, nodes: list[Instances], number: int) -> tuple[Tensor, Tensor]:
        """One image's training pairs and targets. Its context is what would be proposed, if anything would be."""
        image, proposed = nodes[number], None
        if self.proposer and self.sampler.context_pairs_per_image and self.proposer.applies_to(len(image)):
            maps, boxes = {name: level[number, None].float() for name, level in features.items()}, image.proposal_boxes
            candidates = all_pairs(len(image), boxes.device, self_pairs=self.sampler.self_relations)
            # By appearance, where there is any: the edges must not give the labels away.
            known = Instances(image.image_size, pred_boxes=boxes, **{} if maps else {"pred_classes": image.gt_classes})
            with torch.no_grad(), torch.autocast(boxes.device.type, enabled=False):
                proposed = self._proposed(known, self._objects(maps, [boxes.tensor])[0], candidates)
        is_real, corners = image.gt_classes < self.num_classes, image.proposal_boxes.tensor
        return self.sampler(image.gt_relations, is_real, self.num_predicates, proposed, corners)

    def _proposed(self, nodes: Instances, objects: Tensor, pairs: Tensor) -> Tensor:
        assert self.proposer is not None
        graph = join_graphs([nodes.pred_boxes.tensor], [pairs], [nodes.image_size], 1)
        graph = replace(graph, object_features=objects, labels=field_of(nodes, "pred_classes", -1))
        return self.proposer(graph, field_of(nodes, "scores", 1.0))

    def _classification_losses(
        self, graph: GraphBatch, classes: Tensor, targets: Tensor
    ) -> tuple[HeadOutput, dict[str, Tensor]]:
        if not self._is_named:
            self.set_extra_classes(())
        self._ask_by_default()
        targets = reweighted(targets, self.logit_adjustment.counts, self.reweighting)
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

    def _ask_by_default(self) -> None:
        # Not as the branch is built: the names' embeddings may be in weights that are loaded later.
        if not len(self.is_asked):
            self.ask_for(self.default_predicates)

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
        wiped: HeadOutput | None,
        step: int,
        nodes: list[Instances],
        pairs: list[Tensor],
        refine: bool,
    ) -> list[Instances]:
        given = torch.cat([field_of(image, "pred_classes", -1) for image in nodes])
        scores, chosen = output.object_logits[step].float().softmax(dim=1)[:, :-1].max(dim=1)
        classes = torch.where(given >= 0, given, chosen)
        scores = torch.cat([field_of(image, "scores", 1.0) for image in nodes]) * scores.masked_fill(given >= 0, 1)
        logits = self._biased(output.predicate_logits[step], classes, graph.pairs)
        if wiped is not None:
            logits = logits - self.total_direct_effect * self._biased(
                wiped.predicate_logits[step], classes, graph.pairs
            )
        probabilities = self.adjusted(self.head.predicate_probabilities(logits))
        boxes = graph.boxes
        if refine and self.box_refinement and output.box_deltas is not None:
            boxes = self.box_refinement.apply(output.box_deltas, boxes, classes)
        object_features, pair_features = output.final_features(graph) if self.output_features else (None, None)
        fields = {"pred_boxes": boxes, "pred_classes": classes, "scores": scores, "pred_features": object_features}
        of_pairs = (probabilities, pair_features)
        return split_by_image(nodes, pairs, fields, of_pairs, is_asked=self.is_asked, vocabulary=self.vocabulary)

    def adjusted(self, probabilities: Tensor) -> Tensor:
        """The head's (E, P + 1) `probabilities` without background, and with 0 for predicates not asked for."""
        return self.logit_adjustment(probabilities[:, :-1] * self.is_asked)
