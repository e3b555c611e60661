"""The half of DETR that is fine-tuned."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

# The encoder's output is small. Added at full strength, the backbone's features would drown it within a few steps.
_FEATURE_SCALE = 0.01


class DetrQueries(nn.Module):
    """The decoder and both output layers of a `DetrForObjectDetection`, for other classes.

    DETR's encoder has learnt to ignore what is not in COCO, so the backbone's features are added to its output.

    Args:
        sources: for each of the C classes, its number among the model's labels, or -1 if it is new.
        channels: of the backbone's map.
        layers: keep only this many of the decoder's; 0 keeps all.
    """

    def __init__(self, model: Any, sources: Sequence[int], channels: int, layers: int = 0) -> None:
        super().__init__()
        self.transformer = copy.deepcopy(model.model.decoder)
        self.transformer.layers = self.transformer.layers[: layers or None]
        self.queries = copy.deepcopy(model.model.query_position_embeddings)
        self.box_predictor = copy.deepcopy(model.bbox_predictor)
        self.classifier = _with_rows(model.class_labels_classifier, torch.tensor([*sources]))
        self.to_memory = silent_layer(channels, model.config.d_model, dropout=0.1)

    def forward(self, memories: list[Tensor], positions: list[Tensor], cells: list[Tensor]) -> tuple[Tensor, Tensor]:
        """(B, Q, C + 1) logits, and (B, Q, 4) centres and sizes as fractions of the image.

        Args:
            memories, positions: each image's (1, D, h, w) output of the encoder, and its (h × w, D) position codes.
            cells: each image's (any, any, channels) map from the backbone.
        """
        tokens = []
        for memory, image in zip(memories, cells, strict=True):
            resized = F.interpolate(image.permute(2, 0, 1)[None], memory.shape[2:], mode="bilinear")
            tokens.append(memory.flatten(2)[0].T + _FEATURE_SCALE * self.to_memory(resized.flatten(2)[0].T))
        states = decode(self.transformer, self.queries, tokens, positions)
        # Half precision is too coarse for fractions of an image.
        with torch.autocast(states.device.type, enabled=False):
            return self.classifier(states), self.box_predictor(states).sigmoid()


# Attention in bf16 is several times slower than in fp32 with OpenBLAS.
@torch.autocast("cpu", enabled=False)
def decode(transformer: Any, queries: nn.Embedding, tokens: list[Tensor], positions: list[Tensor]) -> Tensor:
    """A DETR decoder's (B, Q, D) states in fp32, for each image's (any, D) `tokens` and their `positions`."""
    codes, is_real = queries.weight.expand(len(tokens), -1, -1), None
    if len({len(image) for image in tokens}) > 1:
        is_real = _batched([torch.ones_like(image[:, 0], dtype=torch.bool) for image in tokens])
    return transformer(
        inputs_embeds=torch.zeros_like(codes),
        object_queries_position_embeddings=codes,
        encoder_hidden_states=_batched(tokens).float(),
        spatial_position_embeddings=_batched(positions),
        encoder_attention_mask=is_real,
    ).last_hidden_state.float()


def _batched(images: list[Tensor]) -> Tensor:
    return pad_sequence(images, batch_first=True) if len(images) > 1 else images[0][None]


def silent_layer(inputs: int, outputs: int, *, dropout: float) -> nn.Sequential:
    """A linear layer that starts at zero, so that adding it to a pretrained model changes nothing at first."""
    linear = nn.Linear(inputs, outputs)
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    return nn.Sequential(nn.Dropout(dropout), linear)


@torch.no_grad()
def _with_rows(pretrained: nn.Linear, sources: Tensor) -> nn.Linear:
    """A classifier for other classes. A new one starts near the mean of the pretrained ones."""
    layer, rows = nn.Linear(pretrained.in_features, len(sources) + 1), F.pad(sources, (0, 1), value=-1)
    is_known = F.pad(sources >= 0, (0, 1), value=True)
    for ours, theirs in ((layer.weight, pretrained.weight), (layer.bias, pretrained.bias)):
        ours.normal_(std=0.01).add_(theirs[:-1].mean(dim=0))
        ours[is_known] = theirs[rows[is_known]]
    return layer
