"""Triples files, and what a model learns from them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import GRAPH, ROOT, TINY, flat
from PIL import Image

from sgg_d2 import InputError, Predictor, Vocabulary
from sgg_d2.data import load_dataset, load_triples
from sgg_d2.data.low_label import split_by_fraction
from sgg_d2.engine import load_config
from sgg_d2.engine.training.data import TrainingData


def counts_in(text, name="t.csv"):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    triples = load_triples(name)
    objects, predicates = triples.vocabulary.objects, triples.vocabulary.predicates
    found = {}
    for (subject, predicate, end), count in zip(triples.rows, triples.counts, strict=True):
        key = (objects[subject], predicates[predicate], objects[end])
        found[key] = found.get(key, 0) + count
    return found


@pytest.mark.parametrize(
    "text",
    [
        "subject,predicate,object,count\nman,sits on,horse,2\ncafé,near,man,1\n",
        "\ufeffSubject;PREDICATE; Object ;Count\r\nman;sits on;horse;2,0\r\n\r\n;;;\r\ncafé;near;man;1\r\n",
        "Triples, May\n\ncount\tobject\tnote\tsubject\tpredicate\n2\thorse\t\tman\tsits on\n1\tman\tok\tcafé\tnear",
        '"subject", "predicate", "object"\n"man", "sits  on", "horse"\ncafé,near,man,\nMAN\u200b,Sits_On,Horse\n',
        "subject,predicate,object,country,id\nman,sits on,horse,FR,1\nman,sits on,horse,UK,2\ncafé,near,man,FR,3\n",
        'subject\tpredicate\tobject\tcount\tnote\nman\tsits on\thorse\t2\t"tall, a\ncafé\tnear\t"man"\t1\t5" b\n',
        "man,sits on,horse,2\ncafé,near,man,1\ncafé,near,horse,0\n",
        "man\tsits on\thorse\rman\tsits on\thorse\rcafé\tnear\tman\r",
    ],
)
def test_tables_as_people_save_them_give_the_same_counts(text):
    assert counts_in(text) == {("man", "sits on", "horse"): 2, ("café", "near", "man"): 1}


HEADER = "subject,predicate,object,count\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("head,relation,tail\nman,on,horse\n", "line 1: expected a header"),
        ("head,relation,tail\nhead,on,man\ntail,on,horse\n", "line 1: expected a header"),
        ("subject,predicate,object,cnt\nman,on,horse,4\n", 'line 1: is "cnt" the count'),
        ("subject,predicate,object,times\nman,on,horse,4\n", 'line 1: is "times" the count'),
        ("subject,object\nman,horse\n", "line 1: expected a header"),
        ("subject,predicate,object,frequency\nman,on,horse,4\n", 'line 1: is "frequency" the count'),
        (HEADER + "man,on,horse,1\n\nman,on,horse,-3\n", "line 4: the count -3 is negative"),
        (HEADER + "man,on,horse,many\n", "line 2: the count 'many' is not a number"),
        (HEADER + "man,on,horse,nan\n", "line 2: the count nan"),
        (HEADER + "man,on,horse,1.200\n", "line 2: the count 1.200 may be a decimal or thousands"),
        (HEADER + "man,on,horse,1,200\n", "line 2: 5 columns"),
        (HEADER + "man,,horse,1\n", "line 2: the predicate is missing"),
        (HEADER + 'man,on,"horse,1\ncat,on,mat",2\n', "line 2: a quotation mark is not closed"),
        (HEADER, "line 2: there is no triple"),
        ((HEADER + "café,on,horse,1\n").encode("cp1252"), "line 2: the text is not UTF-8"),
    ],
)
def test_a_bad_table_names_its_file_and_line(text, message):
    with pytest.raises(InputError, match=f"t.csv, {message}"):
        counts_in(text)


def test_names_outside_the_vocabulary_are_counted_and_none_known_is_an_error(caplog):
    counts_in(HEADER + "Man,Sits  On,horse,2\nman,eats,apple,1\n")
    matched = load_triples("t.csv").with_vocabulary(Vocabulary(("horse", "man"), ("near", "sits on")))
    assert (matched.rows.tolist(), matched.counts.tolist()) == ([[1, 1, 0]], [2])
    assert "1 of 2 relations are left out" in caplog.text
    assert "(apple)" in caplog.text
    with pytest.raises(InputError, match=r"t\.csv, lines 2 to 3: 2 of 2"):
        load_triples("t.csv").with_vocabulary(Vocabulary(("cat",), ("on",)))


def test_a_model_with_no_backbone_learns_the_tables_probabilities(cli, scenes):
    counts_in(HEADER + "ball,on,block,30\nball,inside,block,10\nblock,left of,ball,20\ncone,inside,frame,20\n")
    settings = {
        "DATASETS.TRAIN": "t.csv",
        "DATASETS.TEST": scenes,
        "OUTPUT_DIR": "m",
        f"{GRAPH}.SCHEMATA.WIDTH": 32,
        "SOLVER.MAX_ITER": 150,
        "SOLVER.TRIPLES_PER_BATCH": 16,
        "MODEL.DEVICE": "cpu",
    }
    assert cli("train", "--config-file", "schemata_triples", *flat(settings)).status == 0
    prior = json.loads(cli("prior", "--model", "m", "Ball", "block", "--json").out)
    assert prior == pytest.approx({"on": 0.75, "inside": 0.25, "left of": 0}, abs=0.07)
    predictor = Predictor("m")
    assert predictor.model.backbone is None
    assert predictor.prior("block", "ball")["left of"] > 0.9
    assert "no class 'horse'" in cli("prior", "--model", "m", "horse", "ball").err
    assert json.loads(Path("m/results.json").read_text())[str(scenes)]["prior"]["R@50"] > 0
    subprocess.run([sys.executable, ROOT / "tools/plot_schemata.py", "--model", "m", "--output", "s.png"], check=True)
    assert Image.open("s.png").size == (2000, 1000)


def test_triples_and_graphs_mix_into_image_training_and_fine_tune_its_checkpoint(cli, train_command, scenes):
    counts_in(HEADER + "FRAME,inside,cone,5\nframe,eats,cone,5\n")
    head = {f"{GRAPH}.HEAD": "SchemataHead", "DATASETS.TEST": "()"}
    assert cli(*train_command("mixed", **head, **{"DATASETS.IMAGE_FREE": ["t.csv", str(scenes)]})).status == 0
    logged = json.loads(Path("mixed/metrics.json").read_text().splitlines()[-1])
    assert {"loss_predicate", "loss_predicate_graphs", "loss_predicate_triples"} < set(logged)

    counts_in(HEADER + "frame,on,cone,5\n")
    tuning = {
        "DATASETS.TRAIN": "t.csv",
        "MODEL.WEIGHTS": "mixed/model_final.pth",
        "SOLVER.MAX_ITER": 40,
        "SOLVER.BASE_LR": 0.01,
    }
    assert cli(*train_command("tuned", **head, **tuning)).status == 0
    before, after = Predictor("mixed"), Predictor("tuned")
    assert after.vocabulary == before.vocabulary
    assert before.prior("frame", "cone")["inside"] > 0.5
    assert after.prior("frame", "cone")["on"] > 0.9


def test_a_head_that_reads_no_labels_refuses_triples(cli, train_command):
    assert "reads no labels" in cli(*train_command("m", **{"DATASETS.LOW_LABEL.FRACTION": 0.5})).err


def test_low_label_subsets_are_seeded_and_nested(scenes):
    dataset = load_dataset(str(scenes))

    def labelled(fraction, seed):
        return frozenset(graph.image_id for graph in split_by_fraction(dataset, fraction, seed)[0].graphs)

    assert [len(labelled(fraction, 0)) for fraction in (0.01, 0.6, 1)] == [1, 3, 5]
    assert all(labelled(0.2, seed) < labelled(0.6, seed) == labelled(0.6, seed) for seed in range(5))
    assert len({labelled(0.6, seed) for seed in range(5)}) > 1


def test_the_withheld_images_become_triples_with_none_lost(scenes):
    data = TrainingData.load(
        load_config("demo", flat(TINY | {"DATASETS.TRAIN": scenes, "DATASETS.LOW_LABEL.FRACTION": 0.4}))
    )
    assert len(data.photographs) == 2
    assert data.label_counts().counts.sum() == len(load_dataset(str(scenes)).triples())
