"""What the HTML pages share: templates that escape every name, and images embedded in the page."""

import base64
import io
from functools import cache
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from ..structures import NamedGraph
from .style import object_colour

_THUMBNAIL = (640, 640)


@cache
def template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("sgg_d2.visualization")
    options: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "undefined": jinja2.StrictUndefined}
    return jinja2.Environment(loader=loader, autoescape=True, **options).get_template(name)


def scene(named: NamedGraph, picture: np.ndarray, marks: list[str] | None = None) -> dict[str, Any]:
    """What the `scene` macro draws. `marks` follow the triplets in place of their scores."""
    graph, thumbnail, buffer = named.graph, Image.fromarray(picture), io.BytesIO()
    thumbnail.thumbnail(_THUMBNAIL)
    thumbnail.save(buffer, "JPEG", quality=75)
    triplets = named.triplets()
    if marks is None:
        marks = ["" if graph.predicate_scores is None else f"{triplet.score:.2f}" for triplet in triplets]
    return {
        "image": base64.b64encode(buffer.getvalue()).decode(),
        "width": graph.width,
        "height": graph.height,
        "boxes": [(*box, object_colour(index)) for index, box in enumerate(graph.boxes.round(1).tolist())],
        "triplets": list(zip(triplets, graph.pairs.tolist(), marks, strict=True)),
    }
