"""A scene graph together with its names: what people read, and what is exported."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .graph import SceneGraph
from .view import View, objects_worth_showing
from .vocabulary import Vocabulary

if TYPE_CHECKING:
    import networkx


class Triplet(NamedTuple):
    subject: str
    predicate: str
    object: str
    score: float

    def __str__(self) -> str:
        return f"{self.subject} - {self.predicate} - {self.object}"


@dataclass(frozen=True)
class NamedGraph:
    """A `graph` with the `vocabulary` of its classes, and the `view` of the model that predicted it."""

    graph: SceneGraph
    vocabulary: Vocabulary
    view: View = field(default_factory=View)

    def labels(self) -> list[str]:
        return [self.vocabulary.objects[index] for index in self.graph.classes.tolist()]

    def object_names(self) -> list[str]:
        """The labels, numbered where several objects share one: "person 1", "person 2", "horse". In a video, by id."""
        labels = self.labels()
        if self.graph.object_ids is not None:
            return [f"{label} {id_}" for label, id_ in zip(labels, self.graph.object_ids.tolist(), strict=True)]
        return [
            f"{label} {labels[: index + 1].count(label)}" if labels.count(label) > 1 else label
            for index, label in enumerate(labels)
        ]

    def object_numbers(self) -> list[int]:
        """What each object's colour goes by: its id in a video, or else its position."""
        ids = self.graph.object_ids
        return list(range(len(self.graph.boxes))) if ids is None else ids.tolist()

    def predicate_names(self) -> list[str]:
        return [self.vocabulary.predicates[index] for index in self.graph.predicates.tolist()]

    def triplets(self) -> list[Triplet]:
        """Each relation in words. Its score is the predicate's probability times both object scores."""
        names = self.object_names()
        rows = zip(self.graph.pairs.tolist(), self.predicate_names(), self.graph.triplet_scores().tolist(), strict=True)
        return [Triplet(names[subject], predicate, names[end], score) for (subject, end), predicate, score in rows]

    def confident(self, top_k: int | None = None, threshold: float | None = None) -> "NamedGraph":
        """The `top_k` triplets most worth reading that reach `threshold`, their objects, and other sure objects.

        No two of them repeat or contradict each other. The defaults are the model's own.
        """
        graph = self.shown_relations(top_k, threshold)
        return replace(self, graph=graph.select_objects(objects_worth_showing(graph)))

    def shown_relations(self, top_k: int | None = None, threshold: float | None = None) -> SceneGraph:
        """The triplets of `confident`, among all the objects."""
        limits: dict[str, Any] = {"top_k": top_k, "threshold": threshold}
        view = replace(self.view, **{name: limit for name, limit in limits.items() if limit is not None})
        facts = view.facts(self.graph, self.vocabulary.predicates)
        return facts.select_relations(view.rows_worth_reading(facts))

    def to_record(self) -> dict[str, Any]:
        """One line of a predictions file."""
        graph = self.graph
        object_scores, predicate_scores = (
            [1.0] * count if scores is None else [float(f"{score:.7g}") for score in scores.tolist()]
            for scores, count in ((graph.object_scores, len(graph.boxes)), (graph.predicate_scores, len(graph.pairs)))
        )
        objects = zip(graph.boxes.astype(np.float64).round(2).tolist(), self.labels(), object_scores, strict=True)
        relations = zip(graph.pairs.tolist(), self.predicate_names(), predicate_scores, strict=True)
        record: dict[str, Any] = {
            "image_id": graph.image_id,
            "file_name": graph.file_name,
            "width": graph.width,
            "height": graph.height,
            "objects": [{"box": box, "label": label, "score": score} for box, label, score in objects],
            "relations": [
                {"subject": subject, "predicate": predicate, "object": end, "score": score}
                for (subject, end), predicate, score in relations
            ],
        }
        if graph.is_shown is not None:
            for entry, is_shown in zip(record["relations"], graph.is_shown.tolist(), strict=True):
                entry["shown"] = is_shown
        if graph.object_ids is not None:
            for entry, object_id in zip(record["objects"], graph.object_ids.tolist(), strict=True):
                entry["id"] = object_id if object_id > 0 else None
        return record if graph.timestamp is None else record | {"timestamp": round(graph.timestamp, 4)}

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """Nodes are object indices with `label`, `box` and `score`; edges have `predicate` and `score`."""
        import networkx

        record, result = self.to_record(), networkx.MultiDiGraph()
        result.add_nodes_from(enumerate(record["objects"]))
        for relation in record["relations"]:
            result.add_edge(relation.pop("subject"), relation.pop("object"), **relation)
        return result

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        nodes = [f"  n{index} [label={_dot_text(name)}];" for index, name in enumerate(self.object_names())]
        edges = [
            f"  n{subject} -> n{end} [label={_dot_text(name)}];"
            for (subject, end), name in zip(self.graph.pairs.tolist(), self.predicate_names(), strict=True)
        ]
        return "\n".join(["digraph scene {", "  rankdir=LR;", "  node [shape=box];", *nodes, *edges, "}", ""])


def _dot_text(text: str) -> str:
    # Graphviz reads backslash escapes and character entities inside quoted labels.
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
