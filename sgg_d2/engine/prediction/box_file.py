"""The file behind `--boxes`."""

from collections.abc import Sequence
from pathlib import Path

from ...data.file_names import FileNameIndex, is_another_photograph
from ...data.predictions import RecordParser, read_records
from ...errors import InputError
from ...structures import NamedGraph, Vocabulary


class BoxFile:
    """Each of `inputs`' record of boxes, by the end of its file name."""

    def __init__(self, path: Path, vocabulary: Vocabulary, inputs: Sequence[Path]) -> None:
        parser = RecordParser(vocabulary)
        self._path = path
        self._graphs = []
        for where, record in read_records(path):
            self._graphs.append(parser.parse(where, record, boxes_only=True))
            if not self._graphs[-1].file_name:
                raise InputError(f"{where}: the key 'file_name' is missing")
        self._vocabulary = parser.vocabulary
        self._index = FileNameIndex(graph.file_name for graph in self._graphs)
        self._inputs = [str(file.absolute()) for file in inputs]
        self._input_index = FileNameIndex(self._inputs)

    def find(self, file_name: str) -> NamedGraph:
        path = str(Path(file_name).absolute())
        found = [position for position in self._index.find(path) if not self._fits_another_input(position, path)]
        if len(found) != 1:
            raise InputError(f"{self._path} has {len(found) or 'no'} records for {file_name} alone")
        graph = self._graphs[found[0]]
        if is_another_photograph(graph.file_name, file_name):
            raise InputError(
                f"{self._path} has a record for {graph.file_name}, which is not {file_name}. "
                "If they are one photograph, shorten the record's file_name to the part that they share"
            )
        return NamedGraph(graph, self._vocabulary)

    def _fits_another_input(self, position: int, path: str) -> bool:
        """A record for cam1/a.jpg must not also serve cam2/a.jpg."""
        return any(self._inputs[other] != path for other in self._input_index.find(self._graphs[position].file_name))
