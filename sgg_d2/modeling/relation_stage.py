"""The relation stage: pair the nodes, pool their features, run the head, then make losses or triplets."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes, Instances
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from ..config import get_vocabulary
from ..errors import InputError, check_object_count
from ..structures import Relations, Vocabulary
from ..structures.vocabulary import match_names
from .heads import GraphBatch, HeadOutput, HeadSpec, RelationHead, build_relation_head
from .heads.name_schemata import NameSchemata
from .pair_sampling import PairSampler, all_pairs, predicate_targets
from .region_features import RegionFeatures
from .statistics import FrequencyBias, LogitAdjustment

Features = dict[str, Tensor] | None


class RelationStage(nn.Module):
    """Everything between a set of nodes and a scene graph, wherever the nodes came from.

    Training nodes are `Instances` with `proposal_boxes`, `gt_classes` and `gt_relations`, and `gt_boxes` if
    boxes are refined. Test nodes have `pred_boxes`, `scores` and `pred_classes`, which is -1 where the head
    must choose. `features` is None for graphs that have no image.
    """

    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        spec: HeadSpec,
        head: RelationHead,
        regions: RegionFeatures | None,
        sampler: PairSampler,
        box_transform: Box2BoxTransform,
        known_label_rate: float,
        frequency_bias: bool,
        logit_adjustment: float,
        weights: str = "",
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.readable_classes = spec.num_classes
        self.spec = spec
        self.head = head
        self.regions = regions
        if regions is not None and head.reads_unions:
            regions.add_union_embedder()
        self.sampler = sampler
        self.box_transform = box_transform
        self.known_label_rate = known_label_rate if head.reads_labels else 0.0
        biased = frequency_bias or head.needs_frequency_bias
        self.frequency_bias = FrequencyBias(spec.num_classes, spec.num_predicates) if biased else None
        self.logit_adjustment = LogitAdjustment(spec.num_predicates, logit_adjustment)
        if weights:
            self.load_state_dict(load_file(weights.replace("sgg_d2://", f"{Path(__file__).parents[1]}/")))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        node, vocabulary = cfg.MODEL.SCENE_GRAPH, get_vocabulary(cfg)
        if not (vocabulary.objects and vocabulary.predicates):
            raise InputError(
                "the config has no vocabulary: use the config.yaml of a training output folder, "
                "or set MODEL.SCENE_GRAPH.OBJECT_CLASSES and PREDICATE_CLASSES"
            )
        regions = RegionFeatures(cfg, input_shape) if input_shape else None
        spec = HeadSpec(
            num_classes=len(vocabulary.objects),
            num_predicates=len(vocabulary.predicates),
            feature_dim=regions.dim if regions else 1,
            regress_boxes=node.NODES == "proposals",
        )
        return {
            "vocabulary": vocabulary,
            "weights": node.RELATION_WEIGHTS,
            "spec": spec,
            "head": build_relation_head(cfg, spec),
            "regions": regions,
            "sampler": PairSampler(
                pairs_per_image=node.PAIRS_PER_IMAGE,
                positive_fraction=node.POSITIVE_FRACTION,
                context_pairs_per_image=node.CONTEXT_PAIRS_PER_IMAGE,
                self_relations=node.SELF_RELATIONS,
            ),
            "box_transform": Box2BoxTransform(cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS),
            "known_label_rate": node.KNOWN_LABEL_RATE,
            "frequency_bias": node.FREQUENCY_BIAS,
            "logit_adjustment": node.LOGIT_ADJUSTMENT,
        }

    def set_extra_classes(self, names: Sequence[str]) -> None:
        """Name the labels beyond the trained classes. A head that can't read them is told that they are unknown."""
        trained = self.vocabulary.objects[: self.spec.num_classes]
        self.vocabulary = replace(self.vocabulary, objects=(*trained, *names))
        self.readable_classes = len(self.vocabulary.objects if self.head.name_classes(trained, names) else trained)

    def class_indices(self, names: Sequence[str]) -> Tensor:
        """Each name's label. New names join `vocabulary` as extra classes."""
        extended = self.vocabulary | Vocabulary(objects=tuple(names))
        if extended != self.vocabulary:
            self.set_extra_classes(extended.objects[self.spec.num_classes :])
        return torch.from_numpy(match_names(names, extended.objects))

    def forget_vocabulary(self) -> None:
        """Clear what a checkpoint recorded about its own classes, which may have as many names as ours."""
        for module in self.modules():
            if isinstance(module, FrequencyBias | LogitAdjustment | NameSchemata):
                for buffer in module.buffers():
                    buffer.zero_()

    def fit_statistics(self, triples: Tensor, counts: Tensor, image_classes: Iterable[Tensor]) -> None:
        """Count the training data: (T, 3) subject, predicate, object, (T,) counts, and each image's classes."""
        self.set_extra_classes(())
        self.logit_adjustment.fit(triples, counts)
        if self.frequency_bias is not None:
            self.frequency_bias.fit(triples, counts, image_classes)

    def losses(self, features: Features, nodes: list[Instances]) -> dict[str, Tensor]:
        pairs, targets = zip(
            *(self.sampler(image.gt_relations, self.spec.num_predicates) for image in nodes), strict=True
        )
        graph = self.batch(features, nodes, [image.proposal_boxes.tensor for image in nodes], list(pairs))
        classes = torch.cat([image.gt_classes for image in nodes])
        rate = 1.0 if features is None else self.known_label_rate
        shown = (torch.rand(len(nodes), device=classes.device) < rate)[graph.image_index]
        labels = torch.where(shown & (classes < self.spec.num_classes), classes, -1)
        output, losses = self._classification_losses(replace(graph, labels=labels), classes, torch.cat(targets))
        if output.box_deltas is not None and features is not None:
            true_boxes = torch.cat([image.gt_boxes.tensor for image in nodes])
            losses["loss_node_box"] = self._box_loss(output.box_deltas, graph.boxes, true_boxes, classes)
        return losses

    def triple_losses(self, triples: Instances) -> dict[str, Tensor]:
        """Losses for `gt_classes` that alternate subject and object, with `gt_relations` between each two."""
        graph = self._isolated_pairs(triples.gt_classes)
        targets = predicate_targets(triples.gt_relations, graph.pairs, self.spec.num_predicates)
        # A triples file says nothing of the reverse direction.
        targets[1::2] = 0
        return self._classification_losses(graph, triples.gt_classes, targets)[1]

    def prior(self, class_pairs: Tensor) -> Tensor:
        """(K, P + 1) predicate probabilities for (K, 2) subject and object classes, with no pixels or boxes."""
        graph = self._isolated_pairs(class_pairs.flatten())
        output = self.head(graph)
        return self._biased(output.predicate_logits[-1], graph.labels, graph.pairs)[::2].softmax(dim=1)

    def predict(
        self, features: Features, tasks: dict[str, list[Instances]], *, each_step: bool = False
    ) -> dict[str, list[Instances]]:
        """Predict for several labellings of the same boxes, which share whatever work they can."""
        nodes = next(iter(tasks.values()))
        for image in nodes:
            check_object_count(len(image), "an image")
        boxes = [image.pred_boxes.tensor for image in nodes]
        pairs = [all_pairs(len(image), image.device, self_pairs=self.sampler.self_relations) for image in boxes]
        graph = self.batch(features, nodes, boxes, pairs)
        results, output = {}, None
        for task, nodes in tasks.items():
            labels = torch.cat([image.pred_classes for image in nodes])
            if features is None and (labels < 0).any():
                raise InputError("this model reads no pixels, so every box needs a label")
            # A class that the model never learnt keeps its name in the result, but the head can't read it.
            graph = replace(graph, labels=labels.masked_fill(labels >= self.readable_classes, -1))
            if output is None or self.head.reads_labels:
                output = self.head(graph)
            results[task] = self._decode(graph, output, -1, nodes, pairs)
            for step in range(len(output.predicate_logits) if each_step else 0):
                results[f"{task}/step{step + 1}"] = self._decode(graph, output, step, nodes, pairs)
        return results

    def predict_from_prior(self, nodes: Instances) -> Instances:
        """Relate labelled nodes by their two classes alone: the Schemata paper's PKG."""
        check_object_count(len(nodes), "an image")
        pairs = all_pairs(len(nodes), nodes.pred_classes.device)
        labels = nodes.pred_classes.masked_fill(nodes.pred_classes >= self.readable_classes, -1)
        class_pairs, index = labels[pairs].unique(dim=0, return_inverse=True)
        result = Instances(nodes.image_size, **nodes.get_fields())
        result.pred_relations = self._rank(pairs, self.prior(class_pairs)[index], nodes.scores)
        return result

    def batch(self, features: Features, nodes: list[Instances], boxes: list[Tensor], pairs: list[Tensor]) -> GraphBatch:
        """Join the images' graphs, with no label known, and pool the features that the head reads."""
        device = boxes[0].device
        counts = torch.tensor([len(image) for image in boxes])
        image_index = torch.repeat_interleave(counts).to(device)
        offsets = (counts.cumsum(0) - counts).tolist()
        graph = self._blank_graph(
            torch.cat(boxes),
            torch.cat([image_pairs + offset for image_pairs, offset in zip(pairs, offsets, strict=True)]),
            image_index,
            torch.tensor([image.image_size for image in nodes], device=device)[image_index],
        )
        if features is None or self.regions is None:
            return graph
        graph = replace(graph, has_pixels=True, object_features=self.regions.objects(features, boxes))
        if self.head.reads_unions:
            union_features, union_index = self.regions.unions(features, boxes, pairs)
            graph = replace(graph, union_features=union_features, union_index=union_index)
        return graph

    def _blank_graph(self, boxes: Tensor, pairs: Tensor, image_index: Tensor, image_sizes: Tensor) -> GraphBatch:
        return GraphBatch(
            object_features=boxes.new_zeros(len(boxes), self.spec.feature_dim),
            union_features=boxes.new_zeros(1, self.spec.feature_dim),
            union_index=pairs.new_zeros(len(pairs)),
            pairs=pairs,
            boxes=boxes,
            image_index=image_index,
            image_sizes=image_sizes,
            labels=torch.full_like(image_index, -1),
            has_pixels=False,
        )

    def _isolated_pairs(self, labels: Tensor) -> GraphBatch:
        """A two-node graph, with its edge each way, for every two of `labels`."""
        nodes = torch.arange(len(labels), device=labels.device)
        boxes = torch.zeros(len(labels), 4, device=labels.device)
        graph = self._blank_graph(boxes, torch.stack([nodes, nodes ^ 1], dim=1), nodes // 2, boxes[:, :2] + 1)
        return replace(graph, labels=labels, has_boxes=False)

    def _classification_losses(
        self, graph: GraphBatch, classes: Tensor, targets: Tensor
    ) -> tuple[HeadOutput, dict[str, Tensor]]:
        output = self.head(replace(graph, true_labels=classes, true_predicates=targets))
        # Sums over a clamped count, since the mean of an empty batch is NaN.
        num_objects, num_pairs = max(len(classes), 1), targets.sum().clamp(min=1)
        object_losses = [F.cross_entropy(logits.float(), classes, reduction="sum") for logits in output.object_logits]
        predicate_losses = [
            -(targets * self._biased(logits, classes, graph.pairs).log_softmax(dim=1)).sum()
            for logits in output.predicate_logits
        ]
        return output, {
            "loss_object": torch.stack(object_losses).sum() / num_objects,
            "loss_predicate": torch.stack(predicate_losses).sum() / num_pairs,
        }

    def _box_loss(self, deltas: Tensor, boxes: Tensor, true_boxes: Tensor, classes: Tensor) -> Tensor:
        foreground = classes < self.spec.num_classes
        predicted = deltas.unflatten(1, (-1, 4))[foreground, classes[foreground]]
        targets = self.box_transform.get_deltas(boxes[foreground], true_boxes[foreground])
        return F.l1_loss(predicted.float(), targets, reduction="sum") / max(len(classes), 1)

    def _biased(self, logits: Tensor, classes: Tensor, pairs: Tensor) -> Tensor:
        """Predicate logits in fp32, with the frequency bias where both ends have a class."""
        if self.frequency_bias is None:
            return logits.float()
        ends = classes[pairs]
        valid = (ends >= 0) & (ends < self.spec.num_classes)
        return logits.float() + self.frequency_bias(*(ends * valid).T) * valid.all(dim=1, keepdim=True)

    def _decode(
        self, graph: GraphBatch, output: HeadOutput, step: int, nodes: list[Instances], pairs: list[Tensor]
    ) -> list[Instances]:
        given = torch.cat([image.pred_classes for image in nodes])
        scores, chosen = output.object_logits[step].float().softmax(dim=1)[:, :-1].max(dim=1)
        classes = torch.where(given >= 0, given, chosen)
        scores = torch.cat([image.scores for image in nodes]) * scores.masked_fill(given >= 0, 1)
        probabilities = self._biased(output.predicate_logits[step], classes, graph.pairs).softmax(dim=1)

        boxes = graph.boxes
        if output.box_deltas is not None and nodes[0].has("objectness_logits"):
            deltas = output.box_deltas.unflatten(1, (-1, 4))[torch.arange(len(boxes)), classes]
            boxes = self.box_transform.apply_deltas(deltas, boxes)

        counts = [len(image) for image in nodes]
        results = [
            Instances(image.image_size, pred_boxes=Boxes(image_boxes), pred_classes=image_classes, scores=image_scores)
            for image, image_boxes, image_classes, image_scores in zip(
                nodes, boxes.split(counts), classes.split(counts), scores.split(counts), strict=True
            )
        ]
        per_image = probabilities.split([len(image_pairs) for image_pairs in pairs])
        for result, image_pairs, image_probabilities in zip(results, pairs, per_image, strict=True):
            result.pred_relations = self._rank(image_pairs, image_probabilities, result.scores)
        return results

    def _rank(self, pairs: Tensor, probabilities: Tensor, object_scores: Tensor) -> Relations:
        """Each pair with its best predicate, the most confident triplet first."""
        probabilities = self.logit_adjustment(probabilities[:, :-1])
        scores, predicates = probabilities.max(dim=1)
        order = (scores * object_scores[pairs].prod(dim=1)).argsort(descending=True, stable=True)
        return Relations(len(object_scores), pairs[order], predicates[order], scores[order], probabilities[order])
