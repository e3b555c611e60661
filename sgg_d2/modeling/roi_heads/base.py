"""What all ROI heads with a relation branch share: its training targets, freezing, and checks on loaded weights."""

from typing import Any, Self

from detectron2.config import CfgNode
from detectron2.modeling import ROIHeads
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from ...config import get_vocabulary
from ...errors import InputError
from ...structures import Relations
from ..relations import RelationBranch
from ..relations.branch import Features

_BRANCH = "relation_branch."


class RelationROIHeads(ROIHeads):
    """A mixin for `ROIHeads` and its subclasses, which gives them a `relation_branch`.

    The other arguments are described at their keys in MODEL.SCENE_GRAPH.
    """

    def __init__(
        self,
        *,
        relation_branch: RelationBranch,
        node_nms_thresh: float = 0.5,
        nodes_per_image: int = 50,
        require_overlap: bool = False,
        freeze_detector: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if self.num_classes != relation_branch.num_classes:
            raise InputError(f"num_classes is {self.num_classes}, for {relation_branch.num_classes} object names")
        self.node_nms_thresh = node_nms_thresh
        self.nodes_per_image = nodes_per_image
        self.require_overlap = require_overlap
        self.freeze_detector = freeze_detector
        # A tuple, so that the parts don't become this module's children.
        self._frozen: tuple[nn.Module, ...] = ()
        self.relation_branch = relation_branch
        self._has_model = False
        # The model's weights that no checkpoint has supplied; None until one is loaded.
        self._unloaded: set[str] | None = None

    @staticmethod
    def _with_class_count(cfg: CfgNode) -> CfgNode:
        """`cfg` with ROI_HEADS.NUM_CLASSES taken from the vocabulary."""
        vocabulary = get_vocabulary(cfg)
        if not (vocabulary.objects and vocabulary.predicates):
            raise InputError(
                "the config has no vocabulary: use the config.yaml of a training output folder, "
                "or set MODEL.SCENE_GRAPH.OBJECT_CLASSES and PREDICATE_CLASSES"
            )
        cfg = cfg.clone()
        cfg.defrost()
        cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(vocabulary.objects)
        return cfg

    @staticmethod
    def _node_options(cfg: CfgNode) -> dict[str, Any]:
        node = cfg.MODEL.SCENE_GRAPH
        return {
            "node_nms_thresh": node.NODE_NMS_THRESH,
            "nodes_per_image": node.NODES_PER_IMAGE,
            "require_overlap": node.REQUIRE_OVERLAP,
            "freeze_detector": node.FREEZE_DETECTOR,
        }

    @property
    def trains_on_proposals(self) -> bool:
        """Whether a training step reads its `proposals`."""
        return True

    @property
    def reads_pixels_of_labelled_boxes(self) -> bool:
        """Whether `forward_with_given_boxes` needs the backbone's features when every box has its label."""
        return self.relation_branch.reads_pixels_of_labelled_boxes

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self._frozen:
            part.eval()
        return self

    def forward_with_given_boxes(self, features: Features, instances: list[Instances]) -> list[Instances]:
        """Set `pred_relations` on `instances`, and the `pred_classes` and `scores` that they lack."""
        self.relate(features, instances)
        return instances

    def relate(self, features: Features, *labellings: list[Instances], **options: bool) -> None:
        """`RelationBranch.forward`, unless a checkpoint left the branch's weights at random."""
        assert not self.training
        if missing := sorted(key for key in self._unloaded or () if _BRANCH in key):
            raise InputError(
                f"the checkpoint has no fitting weights for {missing[0]} and {len(missing) - 1} more: "
                "it is not a trained model of this config and vocabulary"
            )
        self.relation_branch(features, *labellings, **options)

    def image_free_losses(
        self, graphs: list[Instances], triples: list[Instances], *, graph_weight: float
    ) -> dict[str, Tensor]:
        """Losses for graphs that have boxes but no image, and for bare triples."""
        losses: dict[str, Tensor] = {}
        if graphs:
            self._begin_step(graphs)
            found = self.relation_branch.losses({}, true_nodes(graphs))
            losses |= {f"{name}_graphs": graph_weight * loss for name, loss in found.items()}
        if triples:
            self._begin_step([])
            found = self.relation_branch.triple_losses(Instances.cat(triples))
            losses |= {f"{name}_triples": loss for name, loss in found.items()}
        return losses

    def _begin_step(self, targets: list[Instances]) -> None:
        """Check and count a training batch's annotations."""
        if not all(target.has("gt_relations") for target in targets):
            raise InputError("the training targets have no relations: load them with sgg_d2.data.SceneGraphMapper")
        self._check_frozen_weights()
        if self._unloaded:
            self._unloaded = set()
        self.relation_branch.counter.count_batch(
            [target.gt_classes for target in targets], [target.gt_relations for target in targets]
        )

    def _label_nodes(self, proposals: list[Instances], targets: list[Instances]) -> list[Instances]:
        """Sample and label proposals. Each takes the relations of the true box that it matches."""
        nodes = self.label_and_sample_proposals(proposals, without_relations(targets, numbered=True))
        for image, target in zip(nodes, targets, strict=True):
            if not len(target):
                image.gt_boxes = image.proposal_boxes
                image.gt_relations = Relations.empty(len(image), image.gt_classes.device)
                continue
            # A background proposal has a nearest true box too, but none of its relations.
            real = (image.gt_classes < self.num_classes).nonzero()[:, 0]
            image.gt_relations = target.gt_relations[image.gt_index[real]].placed_at(real, len(image))
        return nodes

    def _check_frozen_weights(self) -> None:
        if not self.freeze_detector:
            return
        missing = sorted(key for key in self._unloaded or () if _BRANCH not in key and "num_batches" not in key)
        if self._unloaded is None or missing:
            raise InputError(
                f"FREEZE_DETECTOR would keep {missing[0] if missing else 'the detector'} at random: MODEL.WEIGHTS must "
                f"be a trained detector of this config and these {self.num_classes} classes"
            )

    def _join_model(self, model: nn.Module) -> None:
        self._has_model = True
        if self.freeze_detector:
            parts = (part for part in (*model.children(), *self.children()) if part not in (self, self.relation_branch))
            self._frozen = tuple(part.requires_grad_(False).eval() for part in parts)
        model.register_load_state_dict_post_hook(self._note_loaded)

    def _note_loaded(self, _: nn.Module, incompatible: Any) -> None:
        has_branch = self.relation_branch.has_own_weights
        missing = {key for key in incompatible.missing_keys if not (has_branch and _BRANCH in key)}
        self._unloaded = missing if self._unloaded is None else self._unloaded & missing

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # Checkpoint format 1 has another name for the branch.
        shapes = {key: value.shape for key, value in self.state_dict(prefix=prefix).items()}
        for key in [key for key in state_dict if key.startswith(f"{prefix}relation_stage.")]:
            new_key, value = key.replace("relation_stage.", _BRANCH, 1), state_dict.pop(key)
            if shapes.get(new_key, value.shape) == value.shape:
                state_dict[new_key] = value
        super()._load_from_state_dict(state_dict, prefix, *args)


def true_nodes(targets: list[Instances]) -> list[Instances]:
    """The true boxes as training nodes."""
    return [Instances(target.image_size, proposal_boxes=target.gt_boxes, **target.get_fields()) for target in targets]


def without_relations(targets: list[Instances], *, numbered: bool = False) -> list[Instances]:
    """Targets for detectron2's sampling, which would copy each relation to every pair of proposals on its ends."""
    copies = [Instances(target.image_size, **target.get_fields()) for target in targets]
    for copy in copies:
        copy.remove("gt_relations")
        if numbered:
            copy.gt_index = copy.gt_classes.new_ones(len(copy)).cumsum(0) - 1
    return copies


def _on_module_added(model: nn.Module, name: str, module: nn.Module | None) -> None:
    if name == "roi_heads" and isinstance(module, RelationROIHeads) and not module._has_model:
        module._join_model(model)


# Under detectron2's own meta-architectures, this is how ROI heads learn of the backbone and the RPN beside them.
register_module_module_registration_hook(_on_module_added)
