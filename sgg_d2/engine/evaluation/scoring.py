"""Scoring a predictions file, from any system, against a data set."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath

from tqdm import tqdm

from ...data import GraphDataset, load_dataset, load_triples
from ...data.catalog import is_triples_file
from ...data.dataset import some_of
from ...data.file_names import FileNameIndex, is_another_photograph
from ...data.formats import sgb_predictions
from ...data.frames import frame_problem_in, scale_problem
from ...data.images import correct_size, image_size
from ...data.predictions import Record, RecordParser, read_records
from ...errors import InputError
from ...evaluation import Scorer
from ...evaluation.protocol import Protocol
from ...structures import LabelCounts, SceneGraph, Vocabulary
from ...structures.view import View

logger = logging.getLogger(__name__)

# The records whose boxes are checked for being in the truth's pixels.
_SAMPLE = 500


def score_file(
    truth: str,
    predictions: Path,
    *,
    train: str | None = None,
    vrd_protocol: bool = False,
    resize: tuple[int, int] = (600, 1000),
    image_root: str = "",
    protocol: Protocol | None = None,
    with_baseline: bool = False,
) -> Scorer:
    """Stream `predictions` into a scorer for the data set `truth`. `train` gives zero-shot and the baseline."""
    dataset = load_dataset(truth, image_root=image_root)
    dataset.require_relations()
    seen = None if train is None else load_triples(train).known_rows(dataset.vocabulary)
    scorer = Scorer(dataset.graphs, dataset.vocabulary, seen, vrd_protocol=vrd_protocol, protocol=protocol, view=View())
    if train and with_baseline:
        scorer.baseline = _baseline(train, dataset.vocabulary)
    finder, parser = _ImageFinder(dataset), RecordParser(dataset.vocabulary)
    other_folders = set()
    sample: dict[int, SceneGraph] = {}
    strangers, uses_known_predicate, uses_known_class = [], set(), set()
    for where, record in tqdm(
        _records(predictions, dataset, finder, resize), unit="image", delay=2, leave=False, disable=None
    ):
        prediction = parser.parse(where, record)
        if (image := finder.find(where, prediction)) is None:
            strangers.append(prediction.file_name or str(prediction.image_id))
            continue
        if image in scorer.summaries:
            raise InputError(f"{where}: a second record for image {dataset.graphs[image].image_id}")
        if prediction.file_name and is_another_photograph(prediction.file_name, dataset.graphs[image].file_name):
            raise InputError(
                f"{where}: the record is for {prediction.file_name}, which is not {dataset.graphs[image].file_name}. "
                "If they are one photograph, shorten the record's file_name to the part that they share"
            )
        folders = [PureWindowsPath(graph.file_name).parent.name for graph in (prediction, dataset.graphs[image])]
        if all(folders) and folders[0] != folders[1]:
            other_folders.add(f"{folders[0]}/ for {folders[1]}/")
        _reconcile_sizes(where, dataset, dataset.graphs[image], prediction)
        uses_known_predicate |= set((prediction.predicates < len(dataset.vocabulary.predicates)).tolist())
        uses_known_class |= set((prediction.classes < len(dataset.vocabulary.objects)).tolist())
        scorer.add(image, prediction)
        if len(sample) < _SAMPLE:
            true = dataset.graphs[image]
            sample[image] = SceneGraph(
                boxes=prediction.boxes, classes=prediction.classes, width=true.width, height=true.height
            )

    scorer.predicted_vocabulary = parser.vocabulary
    unknown = parser.vocabulary - dataset.vocabulary
    if not scorer.summaries:
        named = f" It names {some_of(strangers)}" if strangers else ""
        raise InputError(f"{predictions} has no record for any image of {truth}.{named}")
    if uses_known_predicate == {False}:
        raise InputError(f"{predictions} uses no predicate of {truth}. It uses {some_of(unknown.predicates)}")
    if uses_known_class == {False}:
        raise InputError(f"{predictions} uses no object class of {truth}. It uses {some_of(unknown.objects)}")
    found = list(sample.values())
    if problem := frame_problem_in(found) or scale_problem([dataset.graphs[image] for image in sample], found):
        raise InputError(f"{predictions}: {problem}")
    if unknown:
        names = unknown.objects + unknown.predicates
        logger.warning(f"{len(names)} predicted names are not in {truth} and can match nothing: {some_of(names)}")
    if other_folders:
        logger.warning(f"Records were matched by file name across different folders: {some_of(sorted(other_folders))}")
    if strangers:
        logger.warning(
            f"{len(strangers)} records are for images not in {truth}, and are left out: {some_of(strangers)}"
        )
    if absent := len(dataset.graphs) - len(scorer.summaries):
        logger.warning(f"{absent} of the {len(dataset.graphs)} images of {truth} have no record, and score 0")
    return scorer


def _baseline(train: str, vocabulary: Vocabulary) -> Callable[[SceneGraph], SceneGraph]:
    from .baseline import FrequencyBaseline  # It imports PyTorch.

    source = load_triples(train) if is_triples_file(train) else load_dataset(train)
    source = source.with_vocabulary(vocabulary)
    counts = (
        LabelCounts.of(source.graphs) if isinstance(source, GraphDataset) else LabelCounts(source.rows, source.counts)
    )
    return FrequencyBaseline(counts, vocabulary)


class _ImageFinder:
    """Matches a record by its file name if it has one, since ids are often just a running count."""

    def __init__(self, dataset: GraphDataset) -> None:
        self.graphs = dataset.graphs
        self._names = FileNameIndex(graph.file_name for graph in self.graphs)
        self._ids = {graph.image_id: position for position, graph in enumerate(self.graphs)}

    def find(self, where: str, record: SceneGraph) -> int | None:
        by_id = self._ids.get(record.image_id)
        if not record.file_name:
            return by_id
        found = self._names.find(record.file_name)
        if len(found) > 1 and by_id not in found:
            raise InputError(f"{where}: {len(found)} images are named {record.file_name}; give its folder or image_id")
        return by_id if len(found) > 1 else next(iter(found), None)

    def size_of(self, file_name: str) -> tuple[int, int] | None:
        if not (found := self._names.find(file_name)):
            return None
        graph = self.graphs[found[0]]
        return (graph.width, graph.height) if graph.width else image_size(graph.file_name, ignore_exif=True)


def _records(
    path: Path, dataset: GraphDataset, finder: _ImageFinder, resize: tuple[int, int]
) -> Iterator[tuple[str, Record]]:
    if path.suffix == ".pytorch":
        from ...data.formats.sgb_pickles import read_test_output  # It imports PyTorch.

        return read_test_output(path, dataset)
    is_sgb = path.name == sgb_predictions.FILE_NAME
    return sgb_predictions.read_records(path, finder.size_of, resize) if is_sgb else read_records(path)


def _reconcile_sizes(where: str, dataset: GraphDataset, truth: SceneGraph, prediction: SceneGraph) -> None:
    size = (prediction.width, prediction.height)
    if not (truth.width and prediction.width) or size == (truth.width, truth.height):
        return
    if not dataset.sizes_are_hints:
        raise InputError(
            f"{where}: the image is {size[0]}×{size[1]} here and {truth.width}×{truth.height} in the truth; "
            "boxes must be in the original, upright pixels"
        )
    correct_size(truth, size)
