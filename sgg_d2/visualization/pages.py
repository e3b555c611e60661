"""What the HTML pages share: templates that escape every name, and scenes with their images embedded."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from ..structures import NamedGraph
from .label_layout import LabelLayout
from .style import object_colour

# Names are placed for a picture whose long side is this, which is between a phone's and a desktop's.
_LAYOUT_SIDE = 400


class Picture(NamedTuple):
    """A page holds each picture's JPEG `data` once. Other scenes refer to it by its `number`."""

    number: int
    data: str = ""

    @classmethod
    def of(cls, number: int, pixels: np.ndarray, side: int) -> "Picture":
        thumbnail, buffer = Image.fromarray(pixels), io.BytesIO()
        thumbnail.thumbnail((side, side))
        thumbnail.save(buffer, "JPEG", quality=75)
        return cls(number, base64.b64encode(buffer.getvalue()).decode())


class Remark(NamedTuple):
    text: str
    is_lost: bool = False


@cache
def template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("sgg_d2.visualization")
    options: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "undefined": jinja2.StrictUndefined}
    return jinja2.Environment(loader=loader, autoescape=True, **options).get_template(name)


def scene(
    named: NamedGraph,
    picture: Picture,
    *,
    total: int = 0,
    remarks: Sequence[Remark] | None = None,
    identities: Sequence[tuple[str, int]] | None = None,
) -> dict[str, Any]:
    """What the `scene` macro draws.

    Args:
        total: the triplets that these were chosen from.
        remarks: follow the triplets in place of their scores.
        identities: each object's name and the number of its colour, if they must match another scene's.
    """
    graph, scores = named.graph, named.graph.triplet_scores().tolist()
    identities = identities or list(zip(named.object_names(), named.object_numbers(), strict=True))
    remarks = remarks or [Remark("" if graph.predicate_scores is None else f"{score:.2f}") for score in scores]
    size = np.array([graph.width, graph.height])
    scale = _LAYOUT_SIDE / size.max()
    name_sizes = np.array([(min(6.2 * len(name) + 10, 144), 17) for name, _ in identities]).reshape(-1, 2)
    centres = LabelLayout(*size * scale).place_objects(graph.boxes * scale, name_sizes, graph.pairs, arrow_length=60)
    shares = (100 * graph.boxes / np.tile(size, 2)).clip(0, 100)
    # CSS's order: from the top, the right, the bottom and the left.
    insets = (shares[:, [1, 2, 3, 0]] * [1, -1, -1, 1] + [0, 100, 100, 0]).round(2).tolist()
    places = zip(identities, named.labels(), insets, (100 * centres / scale / size).round(1).tolist(), strict=True)
    rows = zip(graph.pairs.tolist(), named.predicate_names(), scores, remarks, strict=True)
    return {
        "picture": picture,
        "width": graph.width,
        "height": graph.height,
        "total": max(total, len(scores)),
        "boxes": [
            {"name": name, "colour": object_colour(number), "label": label, "inset": inset, "name_at": centre}
            for (name, number), label, inset, centre in places
        ],
        "rows": [
            {
                "ends": ends,
                "predicate": predicate,
                "score": round(score, 2),
                "remark": remark.text,
                "is_lost": remark.is_lost,
            }
            for ends, predicate, score, remark in rows
        ],
    }
