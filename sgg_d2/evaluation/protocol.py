"""The choices in which published evaluations differ."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..structures import SceneGraph

#: In the results, before the name of each variant that is on.
PREFIX = "protocol/"


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The first two change the scoring. The others are the model's, and are only recorded.

    Attributes:
        filter_repeats: a true triplet that is listed twice counts once.
        mean_over_vocabulary: in mean recall, a predicate that the truth never uses counts as 0.
    """

    filter_repeats: bool = False
    mean_over_vocabulary: bool = False
    require_overlap: bool = False
    require_overlap_train: bool = False
    one_predicate_per_pair: bool = False

    @classmethod
    def from_config(cls, cfg: Any) -> "Protocol":
        settings = dict(cfg.TEST) | dict(cfg.MODEL.SCENE_GRAPH)
        return cls(**{name: settings[name.upper()] for name in asdict(cls())})

    def truth(self, graph: SceneGraph) -> SceneGraph:
        if not self.filter_repeats:
            return graph
        firsts = np.unique(np.column_stack([graph.pairs, graph.predicates]), axis=0, return_index=True)[1]
        return graph.select_relations(np.sort(firsts))

    def record(self) -> dict[str, float]:
        return {PREFIX + name: 1.0 for name, is_on in asdict(self).items() if is_on}


def variants_in(metrics: dict[str, float]) -> list[str]:
    return [name.removeprefix(PREFIX) for name in metrics if name.startswith(PREFIX)]
