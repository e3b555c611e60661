"""What `--boxes` names: records as `predict` writes them, COCO's results, or YOLO's text files."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock

from ...data.file_names import FileNameIndex, is_another_photograph
from ...data.predictions import Record, RecordParser, read_records
from ...errors import InputError
from ...structures import NamedGraph, Vocabulary
from .box_formats import BoxNames, coco_records, is_coco, yolo_files, yolo_record


class BoxFile:
    """Each of `inputs`' record of boxes, by the end of its file name."""

    def __init__(self, path: Path, vocabulary: Vocabulary, inputs: Sequence[Path], names: Path | None = None) -> None:
        self._path, self._parser, self._graphs = path, RecordParser(vocabulary), []
        records = list(read_records(path))
        # COCO's results leave out an image with no box.
        self._may_lack_images = bool(records) and is_coco(records[0][1])
        if self._may_lack_images:
            records = [(f"{path}, {row['file_name']}", row) for row in coco_records(path, records, names, list(inputs))]
        elif names:
            raise InputError(f"--names is for COCO's results and YOLO's files; {path} has its own labels")
        for where, record in records:
            self._graphs.append(self._parser.parse(where, record, boxes_only=True))
            if not self._graphs[-1].file_name:
                raise InputError(f"{where}: the key 'file_name' is missing")
        self._index = FileNameIndex(graph.file_name for graph in self._graphs)
        self._inputs = [str(file.absolute()) for file in inputs]
        self._input_index = FileNameIndex(self._inputs)

    def find(self, file_name: str, size: tuple[int, int]) -> NamedGraph:
        path = str(Path(file_name).absolute())
        if not (found := self._index.find(path)) and self._may_lack_images:
            return _named(self._parser, file_name, {"objects": []})
        found = [position for position in found if not self._fits_another_input(position, path)]
        if len(found) != 1:
            raise InputError(f"{self._path} has {len(found) or 'no'} records for {file_name} alone")
        graph = self._graphs[found[0]]
        if is_another_photograph(graph.file_name, file_name):
            raise InputError(
                f"{self._path} has a record for {graph.file_name}, which is not {file_name}. "
                "If they are one photograph, shorten the record's file_name to the part that they share"
            )
        return NamedGraph(graph, self._parser.vocabulary)

    def _fits_another_input(self, position: int, path: str) -> bool:
        """A record for cam1/a.jpg must not also serve cam2/a.jpg."""
        return any(self._inputs[other] != path for other in self._input_index.find(self._graphs[position].file_name))


class YoloFiles:
    """A text file of each image's name. YOLO writes none for an image with no box."""

    def __init__(self, path: Path, vocabulary: Vocabulary, inputs: Sequence[Path], names: Path | None = None) -> None:
        self._names, self._parser = BoxNames(names, path if path.is_dir() else path.parent), RecordParser(vocabulary)
        self._lock = Lock()
        self._files: dict[Path, str] = {}
        files = yolo_files(path)
        index = FileNameIndex(str(file.absolute().with_suffix("")) for file in files)
        for image in inputs:
            if found := index.find(str(image.absolute().with_suffix(""))):
                if len(found) > 1 or files[found[0]] in self._files:
                    raise InputError(
                        f"{path}: {files[found[0]].name} can't be matched to one image alone, such as {image}"
                    )
                self._files[files[found[0]]] = str(image)
        self._by_image = {image: file for file, image in self._files.items()}
        if not self._by_image:
            raise InputError(f"{path} has no text file named as any of the images, such as {inputs[0].stem}.txt")

    def find(self, file_name: str, size: tuple[int, int]) -> NamedGraph:
        file = self._by_image.get(file_name)
        # Images are read in several threads, and the parser numbers new names as they come.
        with self._lock:
            return _named(self._parser, str(file), yolo_record(file, self._names, size) if file else {"objects": []})


def open_boxes(path: Path, vocabulary: Vocabulary, inputs: Sequence[Path], names: Path | None) -> BoxFile | YoloFiles:
    is_text = path.suffix.lower() == ".txt" and path.is_file() and b"{" not in path.read_bytes()[:64]
    return (YoloFiles if path.is_dir() or is_text else BoxFile)(path, vocabulary, inputs, names)


def _named(parser: RecordParser, where: str, record: Record) -> NamedGraph:
    return NamedGraph(parser.parse(where, record, boxes_only=True), parser.vocabulary)
