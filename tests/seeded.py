"""Weights and inputs that depend on no library's initialisation, for comparing with stored outputs."""

import zlib

import numpy as np
import torch

from sgg_d2.modeling import GraphBatch, HeadSpec
from sgg_d2.modeling.relations.pairs import all_pairs

SPEC = HeadSpec(num_classes=5, num_predicates=12, feature_dim=12)
SIZES = (7, 4)


def seeded(name, *shape):
    return torch.from_numpy(np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)).float()


def with_seeded_weights(module):
    for name, parameter in module.named_parameters():
        noise = seeded(name, *parameter.shape) if parameter.ndim else torch.tensor(1.5)
        parameter.data = noise * (1.5 / parameter.shape[1] ** 0.5 if parameter.ndim == 2 else 0.3)
        parameter.data += name.endswith("weight") and "norm" in name
    return module.eval()


def seeded_graph(*, with_labels):
    """Two images of 90×120 pixels, with every pair."""
    count, cpu = sum(SIZES), torch.device("cpu")
    pairs = torch.cat([all_pairs(SIZES[0], cpu), all_pairs(SIZES[1], cpu) + SIZES[0]])
    corners, sides = 50 * seeded("corners", count, 2).sigmoid(), 5 + 35 * seeded("sides", count, 2).sigmoid()
    return GraphBatch(
        object_features=seeded("objects", count, SPEC.feature_dim),
        union_features=seeded("unions", len(pairs), SPEC.feature_dim),
        union_index=torch.arange(len(pairs)),
        pairs=pairs,
        boxes=torch.cat([corners, corners + sides], dim=1),
        image_index=torch.repeat_interleave(torch.tensor(SIZES)),
        image_sizes=torch.tensor([[90, 120]] * count),
        labels=torch.arange(count) % SPEC.num_classes if with_labels else torch.full((count,), -1),
    )


def seeded_predicates(graph):
    return seeded("predicates", len(graph.pairs), SPEC.num_predicates + 1).argmax(dim=1)


def seeded_detector(shapes):
    """A state dict of these shapes, under Scene-Graph-Benchmark's names."""
    weights = {}
    for name, shape in shapes.items():
        noise = seeded(name, *shape)
        if len(shape) > 1:
            scale = 0.02 if "stem" in name else 0.3 if "bbox_pred" in name else 1.0
            weights[name] = scale * noise / noise[0].numel() ** 0.5
        else:
            weights[name] = 0.1 * noise + name.endswith(("weight", "running_var"))
    # Where the ReLU left nothing, proposals would tie.
    weights["rpn.head.conv.bias"] += 3
    return weights


def seeded_image():
    return (255 * seeded("image", 3, 150, 200).sigmoid()).to(torch.uint8)
