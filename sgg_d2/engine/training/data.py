"""Everything that a config trains on: read, checked and put in one vocabulary."""

import functools
import hashlib
import logging
import math
import operator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from ...config import get_vocabulary
from ...data import GraphDataset, load_dataset, load_triples
from ...data.catalog import is_triples_file
from ...data.dataset import some_of
from ...data.directions import reversed_annotations
from ...data.images import check_images
from ...data.low_label import split_by_file, split_by_fraction
from ...data.mirror import mirrored_classes
from ...data.pair_table import PairTable
from ...data.proposals import with_proposals
from ...data.registry import publish_dataset
from ...data.triple_sampler import TripleSampler
from ...data.triples import Triples
from ...errors import InputError
from ...modeling.relations.heads import reads_predicate_names
from ...structures import LabelCounts, SceneGraph, Vocabulary
from ...structures.vocabulary import Scope, match_names
from ..checkpoint import checkpoint_vocabulary, last_checkpoint
from .calibrating import hold_out

logger = logging.getLogger(__name__)

Batch = list[dict[str, Any]]


@dataclass
class TrainingData:
    """The three kinds of supervision, and the photographs that are `held_out`, in `vocabulary`. Any may be empty."""

    vocabulary: Vocabulary
    photographs: list[SceneGraph] = field(default_factory=list)
    graphs: list[SceneGraph] = field(default_factory=list)
    triples: list[Triples] = field(default_factory=list)
    held_out: list[SceneGraph] = field(default_factory=list)

    @classmethod
    def load(cls, cfg: CfgNode, *, with_images: bool = True) -> "TrainingData":
        if not cfg.DATASETS.TRAIN:
            raise InputError("DATASETS.TRAIN is empty: name a data set, an annotation file or a triples file")
        main = [_read(name, cfg.DATASETS.IMAGE_ROOT) for name in cfg.DATASETS.TRAIN]
        sources, aliases = [*main, *map(_read, cfg.DATASETS.IMAGE_FREE)], cfg.MODEL.SCENE_GRAPH.ALIASES
        # A head that reads names learns something from every name, also from one that no photograph has.
        data = cls(_choose_vocabulary(cfg, sources if reads_predicate_names(cfg) else main))
        for position, source in enumerate(sources):
            source = source.with_aliases(aliases, data.vocabulary)
            scope = _scope(source.vocabulary, data.vocabulary, cfg.INPUT.SIDE_WORDS)
            source = source.with_vocabulary(data.vocabulary)
            if isinstance(source, Triples):
                data.triples.append(source)
                continue
            if scope:
                source = replace(source, graphs=[replace(graph, scope=scope) for graph in source.graphs])
            if position < len(main):
                data._add_labelled(cfg, position, source, with_images=with_images)
            else:
                data.graphs += source.graphs
        if with_images:
            photographs = GraphDataset(source="", vocabulary=data.vocabulary, graphs=data.photographs)
            data.photographs, data.held_out = (part.graphs for part in hold_out(photographs, cfg.DATASETS.HELD_OUT))
        data.graphs = [graph for graph in data.graphs if len(graph.pairs)]
        data.triples = [source for source in data.triples if len(source.rows)]
        if not len(data.label_counts().triples):
            raise InputError(f"{', '.join(cfg.DATASETS.TRAIN)}: there is no relation to train on")
        logger.info(
            f"Training on {len(data.photographs)} images, {len(data.graphs)} image-free graphs and "
            f"{sum(len(source.rows) for source in data.triples)} triples, with {len(data.vocabulary.objects)} "
            f"object classes and {len(data.vocabulary.predicates)} predicates"
        )
        if cfg.DATASETS.HELD_OUT:
            logger.info(f"Held out to calibrate the scores: {len(data.held_out) or 'none, of so few'} photographs")
        return data

    def label_counts(self) -> LabelCounts:
        """The class triples of every source, and the classes of every graph."""
        in_graphs = LabelCounts.of(self.photographs + self.graphs)
        return replace(
            in_graphs,
            triples=np.concatenate([in_graphs.triples, *(source.rows for source in self.triples)]),
            counts=np.concatenate([in_graphs.counts, *(source.counts for source in self.triples)]),
        )

    def annotated_images(self) -> list[SceneGraph]:
        return self.photographs + self.graphs + self.held_out

    def digest(self) -> str:
        """Changes with the annotations and the images' names, but not with where the files are."""
        digest = hashlib.sha256(ascii([self.vocabulary, len(self.photographs)]).encode())
        for graph in self.annotated_images():
            digest.update(ascii(Path(graph.file_name).name).encode())
            for values in (graph.boxes, graph.classes, graph.pairs, graph.predicates):
                digest.update(values.tobytes())
        for source in self.triples:
            digest.update(source.rows.tobytes() + source.counts.tobytes())
        return digest.hexdigest()

    def steps_per_epoch(self, cfg: CfgNode) -> int:
        """An epoch is one pass over the richest kind of supervision there is."""
        if self.photographs:
            return math.ceil(len(self.photographs) / cfg.SOLVER.IMS_PER_BATCH)
        if self.graphs:
            return math.ceil(len(self.graphs) / self.graphs_per_batch(cfg))
        return math.ceil(len(TripleSampler(self.triples, 1)) / cfg.SOLVER.TRIPLES_PER_BATCH)

    def graphs_per_batch(self, cfg: CfgNode) -> int:
        ratio = min(len(self.graphs) / len(self.photographs), 8) if self.photographs else 1
        ranks = comm.get_world_size()
        return cfg.SOLVER.GRAPHS_PER_BATCH or ranks * math.ceil(ratio * cfg.SOLVER.IMS_PER_BATCH / ranks)

    def _add_labelled(self, cfg: CfgNode, position: int, dataset: GraphDataset, *, with_images: bool) -> None:
        if table := PairTable.of(dataset.graphs, len(dataset.vocabulary.predicates)):
            for message in reversed_annotations(dataset, table).groups:
                logger.warning(message)
        low_label = cfg.DATASETS.LOW_LABEL
        if low_label.SPLIT_FILE:
            dataset, withheld = split_by_file(dataset, Path(low_label.SPLIT_FILE))
        else:
            dataset, withheld = split_by_fraction(dataset, low_label.FRACTION, low_label.SEED)
        if low_label.WITHHELD == "triples":
            self.triples.append(Triples.from_graphs(withheld))
        elif low_label.WITHHELD == "graphs":
            self.graphs += withheld.graphs

        if not cfg.MODEL.BACKBONE.NAME:
            self.graphs += dataset.graphs
            return
        if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
            annotated = [graph for graph in dataset.graphs if len(graph.boxes)]
            logger.info(f"{dataset.source}: {len(dataset.graphs) - len(annotated)} images with no box are left out")
            dataset.graphs = annotated
        if with_images:
            check_images(dataset)
            dataset.raise_faults()
            publish_dataset(cfg.DATASETS.TRAIN[position], dataset)
            if cfg.MODEL.LOAD_PROPOSALS:
                files = cfg.DATASETS.PROPOSAL_FILES_TRAIN
                dataset = with_proposals(dataset, files, position, "DATASETS.PROPOSAL_FILES_TRAIN")
        self.photographs += dataset.graphs


def _scope(own: Vocabulary, shared: Vocabulary, side_words: list[list[str]]) -> Scope | None:
    """The classes of `own`, and those that they become in a mirror image. None if that is all of `shared`."""
    masks = []
    for kind in ("objects", "predicates"):
        names = getattr(shared, kind)
        is_own, partners = match_names(names, getattr(own, kind)) >= 0, mirrored_classes(names, side_words)
        masks.append(is_own | (is_own[partners] & (partners >= 0)))
    return None if all(mask.all() for mask in masks) else Scope(*masks)


def _read(name: str, image_root: str = "") -> GraphDataset | Triples:
    return load_triples(name) if is_triples_file(name) else load_dataset(name, image_root=image_root)


def _choose_vocabulary(cfg: CfgNode, sources: list[GraphDataset | Triples]) -> Vocabulary:
    """The checkpoint's if there is one, else the config's, else the data's. Triples adapt to any of them."""
    annotated = [source.vocabulary for source in sources if isinstance(source, GraphDataset)]
    from_data = functools.reduce(operator.or_, annotated or [source.vocabulary for source in sources])
    # Where the data have several names for one class, the first of its group stands for it. Names that the starter
    # model tells apart stay apart.
    kept_apart = from_data - (from_data - get_vocabulary(cfg)) if not cfg.MODEL.WEIGHTS else Vocabulary()
    for group in cfg.MODEL.SCENE_GRAPH.ALIASES:
        from_data = from_data.by_alias(_first_of(group, from_data) | kept_apart, [group]) | Vocabulary()
    if cfg.MODEL.SCENE_GRAPH.NEW_VOCABULARY:
        return from_data
    if not (trained := checkpoint_vocabulary(cfg.MODEL.WEIGHTS)):
        listed = get_vocabulary(cfg)
        return Vocabulary(listed.objects or from_data.objects, listed.predicates or from_data.predicates)
    is_resuming = last_checkpoint(cfg.OUTPUT_DIR) == Path(cfg.MODEL.WEIGHTS)
    if (
        annotated
        and not is_resuming
        and cfg.MODEL.BACKBONE.NAME
        and (new := from_data.by_alias(trained, cfg.MODEL.SCENE_GRAPH.ALIASES) - trained)
    ):
        raise InputError(
            f"{cfg.MODEL.WEIGHTS} was trained for another vocabulary, without {some_of(new.objects + new.predicates)}. "
            "To start from it anyway, set MODEL.SCENE_GRAPH.NEW_VOCABULARY True, or ALIASES for "
            "other names of its classes"
        )
    return trained


def _first_of(group: list[str], vocabulary: Vocabulary) -> Vocabulary:
    present = Vocabulary(tuple(group), tuple(group))
    present -= present - vocabulary
    return Vocabulary(present.objects[:1], present.predicates[:1])
