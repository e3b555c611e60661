"""The heads against other people's outputs, against the plain equations, and against their contract."""

import re
from dataclasses import replace
from functools import partial

import baseline
import numpy as np
import pytest
import torch
from detectron2.utils.events import EventStorage
from helpers import DEVICES, REFERENCE, random_boxes
from torch import nn

from sgg_d2.modeling import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec, check_head
from sgg_d2.modeling.relations.heads import FrequencyHead, IMPHead, MotifsHead, NamesHead, PairMLPHead, SchemataHead
from sgg_d2.modeling.relations.heads.message_ops import Incidence
from sgg_d2.modeling.relations.heads.schemata import correct_false_negatives

SPEC = HeadSpec(num_classes=5, num_predicates=4, feature_dim=12)


def graph_of(objects, unions, pairs, **fields):
    count = len(objects)
    graph = GraphBatch(
        object_features=objects,
        union_features=unions,
        union_index=torch.arange(len(pairs)),
        pairs=pairs,
        boxes=random_boxes(count),
        image_index=torch.zeros(count, dtype=torch.int64),
        image_sizes=torch.full((count, 2), 100),
        labels=torch.full((count,), -1),
    )
    return replace(graph, **fields)


def sparse_graph():
    """Seven nodes, of which one has no edge and others lack a direction. Edges share union rows."""
    pairs = baseline.ordered_pairs(6)[torch.randperm(30)[:11]]
    objects, unions = torch.randn(7, 12, requires_grad=True), torch.randn(5, 12, requires_grad=True)
    return graph_of(objects, unions, pairs, union_index=torch.randint(5, (11,)))


def load_reference(name):
    return {key: torch.from_numpy(value) for key, value in np.load(REFERENCE / name).items()}


def assert_same_outputs_and_gradients(ours, plain, inputs):
    torch.testing.assert_close(ours, plain, atol=2e-5, rtol=1e-4)
    directions = [torch.randn_like(logits) for logits in plain]
    gradients = [torch.autograd.grad(list(outputs), inputs, directions) for outputs in (ours, plain)]
    torch.testing.assert_close(*gradients, atol=3e-4, rtol=1e-3)


def test_imp_reproduces_scene_graph_benchmark():
    data = load_reference("imp.npz")
    head = IMPHead(HeadSpec(num_classes=10, num_predicates=6, feature_dim=24), width=16, iterations=2)
    head.load_state_dict({key.removeprefix("weights/"): value for key, value in data.items() if "weights/" in key})
    output = head(graph_of(data["in/objects"], data["in/unions"], data["in/pairs"]))
    torch.testing.assert_close(output.object_logits[0], data["out/object_logits"], atol=1e-5, rtol=0)
    torch.testing.assert_close(output.predicate_logits[0], data["out/predicate_logits"], atol=1e-5, rtol=0)


def test_schemata_reproduces_the_authors_release():
    data = load_reference("schemata.npz")
    renames = {
        r"^layer(\d)/object": r"layers.\1.node_update",
        r"^layer(\d)/predicate": r"layers.\1.edge_update",
        r"^layer(\d)/a\.": r"layers.\1.edge_attention.",
        r"^layer(\d)/b\.": r"layers.\1.node_attention.",
        r"^layer(\d)/W": r"layers.\1.w",
        r"^inject/(\w+)": r"\1_assimilation",
        r"^schemata/(\w+)": r"\1_schemata.weight",
        "LN": "norm",
        "[FG]1": "expand",
        "[FG]2": "contract",
    }
    weights = {}
    for key, value in data.items():
        for pattern, replacement in renames.items():
            key = re.sub(pattern, replacement, key)
        if "/" not in key:
            weights[key] = value.T if "schemata" in key else value
    spec = HeadSpec(num_classes=150, num_predicates=6, feature_dim=16)
    head = SchemataHead(spec, width=16, test_passes=3, inject_predicates=False).eval()
    missing, unexpected = head.load_state_dict(weights, strict=False)
    assert not unexpected
    assert all("encoder" in key or key == "offset_scale" for key in missing)

    objects, predicates, pairs = data["in/objects"], data["in/predicates"], data["in/pairs"]
    first = head.layers[0](objects, predicates, Incidence(pairs, len(objects)))
    torch.testing.assert_close(first, (data["out/layer0.objects"], data["out/layer0.predicates"]), atol=1e-5, rtol=0)
    output = head.assimilate(objects, predicates, graph_of(objects, predicates, pairs))
    torch.testing.assert_close(torch.stack(output.object_logits), data["out/object_logits"], atol=1e-5, rtol=0)
    torch.testing.assert_close(torch.stack(output.predicate_logits), data["out/predicate_logits"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("pooling", ["learnt", "average", "max"])
@pytest.mark.parametrize("iterations", [0, 1, 3])
@pytest.mark.parametrize("normalize", [False, True])
def test_imp_equals_the_plain_equations(pooling, iterations, normalize):
    head, graph = IMPHead(SPEC, width=8, iterations=iterations, pooling=pooling, normalize=normalize), sparse_graph()
    output = head(graph)
    plain = baseline.imp(head, graph.object_features, graph.union_features[graph.union_index], graph.pairs)
    inputs = [graph.object_features, graph.union_features, *head.parameters()]
    assert_same_outputs_and_gradients((output.object_logits[0], output.predicate_logits[0]), plain[:2], inputs)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("inject_predicates", [False, True])
def test_schemata_equals_the_plain_equations(known, inject_predicates):
    head = SchemataHead(SPEC, width=16, layers=2, test_passes=3, inject_predicates=inject_predicates).eval()
    graph, labels = sparse_graph(), torch.randint(5, (7,)) if known else None
    output = head(replace(graph, labels=labels) if known else graph)
    ours = [logits for step in zip(output.object_logits, output.predicate_logits, strict=True) for logits in step]
    plain = [
        logits
        for step in baseline.schemata(head, graph.object_features, graph.boxes, graph.pairs, labels)
        for logits in step
    ]
    assert_same_outputs_and_gradients(ours, plain, [graph.object_features, *head.parameters()])


def test_heads_equal_the_plain_equations_on_a_graph_large_enough_to_be_chunked():
    pairs = baseline.ordered_pairs(45)
    graph = graph_of(torch.randn(45, 12), torch.randn(len(pairs), 12), pairs)
    imp, schemata = IMPHead(SPEC, width=8).eval(), SchemataHead(SPEC, width=16, layers=2).eval()
    with torch.no_grad():
        expected = baseline.imp(imp, graph.object_features, graph.union_features, pairs)[1]
        torch.testing.assert_close(imp(graph).predicate_logits[-1], expected, atol=1e-4, rtol=0)
        expected = baseline.schemata(schemata, graph.object_features, graph.boxes, pairs)[-1][1]
        torch.testing.assert_close(schemata(graph).predicate_logits[-1], expected, atol=1e-3, rtol=0)


def test_scheduled_sampling_corrects_a_share_of_the_false_negatives_and_nothing_else():
    # Rows in turn: wrong, right, truly background, and with no target.
    attention = torch.tensor([[0.1, 0.2, 0.7], [0.6, 0.3, 0.1], [0.6, 0.3, 0.1], [0.6, 0.3, 0.1]]).repeat(2000, 1)
    truth = torch.tensor([[1.0, 0, 0], [1, 0, 0], [0, 0, 1], [0, 0, 0]]).repeat(2000, 1)
    corrected = correct_false_negatives(attention, truth, 0.1)
    changed = (corrected != attention).any(dim=1)
    assert changed.view(-1, 4).float().mean(dim=0).tolist() == [pytest.approx(0.1, abs=0.02), 0, 0, 0]
    assert (corrected[changed] == truth[changed]).all()


def test_schemata_trains_on_its_own_guesses_when_scheduled_sampling_is_off():
    head, graph = SchemataHead(SPEC, width=16, scheduled_sampling=0.0).train(), sparse_graph()
    outputs = []
    for label in (0, 1):
        torch.manual_seed(0)
        with EventStorage():
            outputs.append(head(replace(graph, true_labels=torch.full((7,), label))).object_logits)
    assert len(outputs[0]) == 4
    torch.testing.assert_close(*outputs, atol=0, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "build",
    [head for _, head in RELATION_HEAD_REGISTRY]
    + [
        partial(IMPHead, width=8, pooling="max"),
        partial(IMPHead, width=8, pooling="average", geometry=True, labels=True),
        partial(IMPHead, iterations=0, geometry=True, labels=True),
        partial(SchemataHead, width=8, train_passes=1, test_passes=1),
        partial(SchemataHead, width=8, union_features=True, full_geometry=True, inject_objects=False),
        partial(PairMLPHead, union_dim=4),
    ],
)
def test_every_head_keeps_the_contract(build, device, text_encoder):
    check_head(partial(build, text_encoder=text_encoder, text_dim=32) if build is NamesHead else build, device)


class Faulty(FrequencyHead):
    def __init__(self, spec, fault):
        super().__init__(spec)
        self.fault, self.offset = fault, torch.randn(())
        self.unused = nn.Linear(1, 1) if fault == "gradient" else None

    def forward(self, graph):
        output = super().forward(graph)
        logits = output.object_logits[0]
        spoilt = {
            "shape": lambda: logits[:, 1:],
            "not finite": lambda: logits / len(graph.pairs),
            "other images": lambda: logits - logits.sum(dim=0),
            "state dict": lambda: logits + self.offset,
            "under autocast": lambda: logits * (torch.inf if logits.dtype != torch.float32 else 1),
        }
        return HeadOutput([spoilt.get(self.fault, lambda: logits)()], output.predicate_logits)


@pytest.mark.parametrize("fault", ["shape", "not finite", "gradient", "other images", "state dict", "under autocast"])
def test_the_contract_check_names_each_fault(fault):
    with pytest.raises(AssertionError, match=fault):
        check_head(partial(Faulty, fault=fault))


@pytest.mark.parametrize(
    "build", [partial(IMPHead, pooling=pooling) for pooling in ("learnt", "average", "max")] + [SchemataHead]
)
def test_the_iteration_loops_never_read_a_value_back_to_the_host(build):
    # Tensors on the meta device have no values, so whatever would make a GPU wait raises here.
    graph = sparse_graph()
    tensors = {name: value.to("meta") for name, value in vars(graph).items() if isinstance(value, torch.Tensor)}
    output = build(SPEC, width=8).to("meta").eval()(replace(graph, **tensors))
    assert output.predicate_logits[-1].shape == (11, 5)


def test_motifs_keeps_its_lengths_on_the_cpu_whatever_the_default_device():
    head, graph = MotifsHead(SPEC, width=4).eval(), sparse_graph()
    expected = head(graph).predicate_logits
    with torch.device("meta"):
        torch.testing.assert_close(head(graph).predicate_logits, expected)


def test_imps_nodes_hear_the_same_from_few_edges_as_from_many_like_them():
    head, logits = IMPHead(SPEC, width=8).eval(), []
    objects, unions = torch.randn(1, 12), torch.randn(1, 12)
    for count in (2, 50):
        pairs = baseline.ordered_pairs(count)
        logits.append(
            head(graph_of(objects.expand(count, -1), unions.expand(len(pairs), -1), pairs)).object_logits[0][0]
        )
    torch.testing.assert_close(*logits, atol=1e-4, rtol=0)


def test_the_contract_covers_feature_maps_and_a_heads_own_losses():
    class Reader(FrequencyHead):
        reads_feature_maps = True

        def __init__(self, spec, scale):
            super().__init__(spec)
            self.scale, self.layer = scale, nn.Conv2d(spec.feature_shapes["map"].channels, 1, 1)

        def forward(self, graph):
            return replace(
                super().forward(graph), losses={"loss_x": self.scale * self.layer(graph.feature_maps["map"]).mean()}
            )

    check_head(partial(Reader, scale=1))
    with pytest.raises(AssertionError, match="loss_x"):
        check_head(partial(Reader, scale=torch.inf))


def test_imp_is_blind_to_what_all_features_share():
    graph, logits = sparse_graph(), []
    for offset in (0, 5):
        torch.manual_seed(0)
        head = IMPHead(SPEC, width=8)
        shifted = replace(
            graph, object_features=graph.object_features + offset, union_features=graph.union_features - offset
        )
        head.train()(shifted)
        logits.append(head.eval()(shifted).predicate_logits)
    torch.testing.assert_close(*logits, atol=1e-4, rtol=0)
