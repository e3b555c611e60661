"""Relation heads: each maps a batch of graphs to logits."""

from .base import (
    RELATION_HEAD_REGISTRY,
    GraphBatch,
    HeadOutput,
    HeadSpec,
    RelationHead,
    build_relation_head,
    reads_predicate_names,
)
from .contract import check_head
from .experts import ExpertsHead
from .frequency import FrequencyHead
from .imp import IMPHead
from .motifs import MotifsHead
from .names import NamesHead
from .pair_mlp import PairMLPHead
from .penet import PENetHead
from .schemata import SchemataHead
from .transformer import TransformerHead
from .vctree import VCTreeHead

__all__ = [
    "RELATION_HEAD_REGISTRY",
    "ExpertsHead",
    "FrequencyHead",
    "GraphBatch",
    "HeadOutput",
    "HeadSpec",
    "IMPHead",
    "MotifsHead",
    "NamesHead",
    "PENetHead",
    "PairMLPHead",
    "RelationHead",
    "SchemataHead",
    "TransformerHead",
    "VCTreeHead",
    "build_relation_head",
    "check_head",
    "reads_predicate_names",
]
