import itertools

import pytest
import torch
from detectron2.data.detection_utils import filter_empty_instances
from detectron2.modeling import detector_postprocess
from detectron2.structures import Boxes, Instances

from sgg_d2 import Relations


def rows(relations):
    return sorted(zip(map(tuple, relations.pairs.tolist()), relations.predicates.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(30))
def test_indexing_copies_each_edge_to_every_copy_of_its_ends(seed):
    torch.manual_seed(seed)
    count, edges = 1 + seed % 6, seed % 9
    relations = Relations(count, torch.randint(count, (edges, 2)), torch.arange(edges))
    for index in (torch.randint(-count, count, (seed % 8,)), torch.rand(count) < 0.6, slice(1, None, 2), [0, 0], 0):
        chosen = torch.arange(count)[index].reshape(-1).tolist()
        expected = [
            ((i, j), predicate)
            for (i, a), (j, b) in itertools.product(enumerate(chosen), repeat=2)
            for pair, predicate in rows(relations)
            if pair == (a, b)
        ]
        assert len(relations[index]) == len(chosen)
        assert rows(relations[index]) == sorted(expected)


def chain():
    boxes = Boxes(torch.tensor([[0, 0, 5, 5], [3, 3, 3, 9], [1, 1, 8, 8], [2, 2, 9, 9]]))
    pairs = torch.tensor([[0, 1], [2, 3], [3, 0]])
    return boxes, Relations(4, pairs, torch.tensor([7, 8, 9]), torch.tensor([0.1, 0.2, 0.3]), torch.eye(3))


def test_detectron2_filters_keep_the_other_edges_on_their_objects():
    boxes, relations = chain()
    filtered = filter_empty_instances(Instances((10, 10), gt_boxes=boxes, gt_relations=relations)).gt_relations
    processed = detector_postprocess(Instances((10, 10), pred_boxes=boxes, pred_relations=relations), 20, 20)
    for result in (filtered, processed.pred_relations):
        assert rows(result) == [((1, 2), 8), ((2, 0), 9)]
        assert result.scores.tolist() == pytest.approx([0.2, 0.3])
        assert result.probabilities.tolist() == [[0, 1, 0], [0, 0, 1]]


def test_concatenation_shifts_the_later_graphs():
    instances = Instances((10, 10), gt_relations=chain()[1])
    joined = Instances.cat([instances, instances[:0], instances]).gt_relations
    assert len(joined) == 8
    assert joined.pairs[3:].tolist() == [[4, 5], [6, 7], [7, 4]]


def test_a_change_of_dtype_leaves_the_indices_whole():
    halved = chain()[1].to(torch.float16)
    assert (halved.pairs.dtype, halved.scores.dtype) == (torch.int64, torch.float16)
