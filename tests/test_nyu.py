import json

import pytest
from helpers import write_lines
from layouts import write_nyu

from sgg_d2 import NamedGraph
from sgg_d2.data import load_dataset, read_image
from sgg_d2.data.formats.nyu_source import prepare
from sgg_d2.structures.support import FROM_BEHIND, FROM_BELOW, HIDDEN, STRUCTURE_CLASSES, SUPPORT_PREDICATES


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    write_nyu(tmp_path / "nyu")
    prepare(tmp_path / "nyu")
    dataset = load_dataset("nyu_support_test", with_images=True)
    return NamedGraph(dataset.graphs[0], dataset.vocabulary)


def test_regions_are_numbered_and_boxed_in_the_cropped_frame(truth):
    assert (truth.vocabulary.objects, truth.vocabulary.predicates) == (STRUCTURE_CLASSES, SUPPORT_PREDICATES)
    assert (truth.graph.image_id, truth.graph.width, truth.graph.height) == (1, 561, 427)
    assert truth.labels() == ["prop", "furniture", "furniture", "floor", "structure", "prop"]
    assert truth.graph.boxes[[0, 2, 3]].tolist() == [[280, 236, 320, 256], [60, 256, 160, 356], [0, 356, 561, 427]]
    assert read_image(truth.graph.file_name)[240, 300].tolist() == [50, 80, 7]
    assert truth.graph.pairs.tolist() == [[0, 1], [0, 4], [2, 3], [4, 4], [5, 4]]
    assert truth.predicate_names() == [FROM_BELOW, FROM_BEHIND, FROM_BELOW, HIDDEN, FROM_BEHIND]


def test_support_accuracy_scores_one_supporter_for_each_region_that_has_a_row(cli, tmp_path, truth):
    rows = [
        (0, FROM_BEHIND, 1, 0.6),  # A right supporter, but not the first row's type.
        (0, FROM_BELOW, 1, 0.3),
        (1, FROM_BELOW, 3, 0.9),  # No true row: left out.
        (2, FROM_BELOW, 4, 0.5),  # Wrong.
        (2, FROM_BELOW, 3, 0.4),
        (3, FROM_BELOW, 0, 0.9),  # A floor stands on the ground whatever is predicted: right.
        (4, HIDDEN, 4, 0.2),  # Right.
        (5, FROM_BEHIND, 4, 0.1),  # Right.
    ]
    relations = [dict(zip(("subject", "predicate", "object", "score"), row, strict=True)) for row in rows]
    write_lines(tmp_path / "p.jsonl", [truth.to_record() | {"relations": relations}])
    found = json.loads(cli("evaluate", "--gt", "nyu_support_test", "--pred", "p.jsonl", "--json").out)
    assert (found["support_type_agnostic"], found["support_type_aware"], found["R@50"]) == (80, 60, 60)
