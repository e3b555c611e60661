"""Building `transformers`' DETR: from the hub, or from the description that a model folder holds."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode

from ...errors import InputError
from ..backbone import create_timm_model
from ..hub import CACHED_ONLY, load_from_hub, quiet_transformers
from ..weight_files import read_part

_MAX_LAYERS, _MAX_WEIGHTS, _MAX_QUERIES = 64, 5e8, 1000
_AS_IT_IS = "To use that detector as it is, set MODEL.DETR.TUNE False and MODEL.SCENE_GRAPH.RESCORE_DETECTIONS False"
# COCO numbered these classes but never annotated them. Its detectors name them, and never find one.
_NOT_IN_COCO = {12: "street sign", 26: "hat", 29: "shoe", 30: "eye glasses", 45: "plate"}
_NOT_IN_COCO |= {66: "mirror", 68: "window", 69: "desk", 71: "door", 83: "blender"}
_DETR_KEYS = (
    "activation_function",
    "bbox_cost",
    "bbox_loss_coefficient",
    "class_cost",
    "d_model",
    "decoder_attention_heads",
    "decoder_ffn_dim",
    "decoder_layers",
    "encoder_attention_heads",
    "encoder_ffn_dim",
    "encoder_layers",
    "eos_coefficient",
    "giou_cost",
    "giou_loss_coefficient",
    "num_queries",
    "position_embedding_type",
)
_BACKBONE_KEYS = {
    "timm_backbone": ("backbone", "out_indices", "output_stride"),
    "resnet": (
        "depths",
        "downsample_in_bottleneck",
        "downsample_in_first_stage",
        "embedding_size",
        "hidden_act",
        "hidden_sizes",
        "layer_type",
        "out_indices",
    ),
}
# Dropout is slow on a CPU, and a short run needs none. Fused attention in bf16 is many times slower with OpenBLAS.
_OPTIONS: dict[str, Any] = {"dropout": 0.0, "auxiliary_loss": False, "attn_implementation": "eager"}


def describe_detr(cfg: CfgNode) -> str:
    """MODEL.DETR.ARCHITECTURE, read from the detector that the config names unless its weights are stored ones."""
    if cfg.MODEL.DETR.ARCHITECTURE and not cfg.MODEL.DETR.PRETRAINED:
        return cfg.MODEL.DETR.ARCHITECTURE
    name = cfg.MODEL.SCENE_GRAPH.DETECTOR
    config = load_from_hub("AutoConfig", name)
    if config.model_type != "detr" or config.backbone_config.model_type not in _BACKBONE_KEYS:
        raise InputError(
            f"{name} is a {config.model_type}, and only DETR on a convolutional backbone can be fine-tuned. "
            + _AS_IT_IS
        )
    facts = {"name": name.removeprefix(CACHED_ONLY), "labels": detr_labels(config)}
    return json.dumps(_known_keys(config.to_dict()) | facts)


def detr_labels(config: Any) -> list[str]:
    """By number. One that the detector leaves unused is blank."""
    names = [config.id2label[number] for number in range(config.num_labels)]
    is_coco = all(names[number : number + 1] == [name] for number, name in _NOT_IN_COCO.items())
    return ["" if name == "N/A" or (is_coco and name in _NOT_IN_COCO.values()) else name for name in names]


def build_detr(cfg: CfgNode) -> Any:
    """A `DetrForObjectDetection`, with the hub's weights if MODEL.DETR.PRETRAINED."""
    description, name = describe_detr(cfg), cfg.MODEL.SCENE_GRAPH.DETECTOR
    if cfg.MODEL.DETR.PRETRAINED:
        return _pretrained(name)
    library = quiet_transformers()
    try:
        settings = _known_keys(stored := json.loads(description))
        backbone, labels = settings["backbone_config"], dict(enumerate(map(str, stored.get("labels", ["", ""]))))
        depth = max(settings["encoder_layers"], settings["decoder_layers"], *backbone.get("depths", ()))
        if max(depth, len(backbone.get("depths", ()))) > _MAX_LAYERS or settings["num_queries"] > _MAX_QUERIES:
            raise ValueError(f"it has over {_MAX_LAYERS} layers or {_MAX_QUERIES} queries")
        with torch.device("meta"):
            if backbone["model_type"] == "timm_backbone":
                create_timm_model(backbone["backbone"])  # Refuses a name that would be fetched.
            plan = library.DetrForObjectDetection(config := library.DetrConfig(**settings, id2label=labels, **_OPTIONS))
        if plan.num_parameters() > _MAX_WEIGHTS:
            raise ValueError(f"it has over {_MAX_WEIGHTS:.0f} weights")
    except Exception as error:  # The library's checks raise errors of many kinds.
        problem = " ".join(repr(error).split())
        raise InputError(f"MODEL.DETR.ARCHITECTURE describes no usable DETR: {problem:.200}") from None
    if stored.get("name") not in (None, name.removeprefix(CACHED_ONLY)):
        raise InputError(f"the model holds its own fine-tuned {stored['name']}, not {name}. {_AS_IT_IS}")
    return library.DetrForObjectDetection(config)


def fingerprint(model: Any) -> str:
    """Tells one pretrained detector from another, whatever its name or folder."""
    return hashlib.sha256(model.class_labels_classifier.weight.numpy(force=True).tobytes()).hexdigest()


def fits_its_weights(cfg: CfgNode) -> bool:
    """Whether the config's detector is the one that MODEL.DETR.WEIGHTS were tuned from."""
    name, facts = cfg.MODEL.SCENE_GRAPH.DETECTOR, read_part(cfg.MODEL.DETR.WEIGHTS)[1]
    if name.removeprefix(CACHED_ONLY) == facts.get("detector") and not Path(name).exists():
        return True
    is_detr = load_from_hub("AutoConfig", name).model_type == "detr"
    return is_detr and fingerprint(_pretrained(name)) == facts.get("fingerprint")


def require_fitting_weights(cfg: CfgNode, model: Any) -> None:
    facts = read_part(cfg.MODEL.DETR.WEIGHTS)[1]
    if cfg.MODEL.DETR.PRETRAINED and fingerprint(model) != facts.get("fingerprint"):
        raise InputError(
            f"MODEL.DETR.WEIGHTS were tuned from {facts.get('detector')}, and {cfg.MODEL.SCENE_GRAPH.DETECTOR} has "
            f"other weights. {_AS_IT_IS}"
        )


def _pretrained(name: str) -> Any:
    return load_from_hub("AutoModelForObjectDetection", name, use_safetensors=True, **_OPTIONS)


def _known_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Other keys of a `transformers` config can name code or files to fetch."""
    backbone = config["backbone_config"]
    kept = {key: backbone[key] for key in ("model_type", *_BACKBONE_KEYS[backbone["model_type"]]) if key in backbone}
    return {key: config[key] for key in _DETR_KEYS} | {"backbone_config": kept}
