"""Drawing a data set's ground truth."""

from pathlib import Path

from tqdm import tqdm

from ..data import load_dataset, read_image
from ..data.images import check_images
from ..structures import NamedGraph
from ..visualization import Gallery, blank_picture, fit_for_drawing, save_pictures
from .sources import OutputNames


def show_dataset(name: str, output: Path, *, limit: int) -> int:
    """Draw the first `limit` graphs, on a blank where the image is absent, and return how many were drawn."""
    dataset = load_dataset(name)
    names = OutputNames(output, [Path(graph.file_name) for graph in dataset.graphs])
    absent = {graph.image_id for graph in dataset.graphs[:limit] if not Path(graph.file_name).exists()}
    graphs, dataset.graphs = (
        dataset.graphs[:limit],
        [graph for graph in dataset.graphs[:limit] if graph.image_id not in absent],
    )
    check_images(dataset)
    dataset.raise_faults()
    output.mkdir(parents=True, exist_ok=True)
    with Gallery(output / "index.html") as gallery:
        for graph in tqdm(graphs, unit="image", disable=None):
            if graph.image_id in absent:
                picture = blank_picture(graph)
            else:
                picture = fit_for_drawing(read_image(graph.file_name, ignore_exif=graph.ignore_exif))
            named = NamedGraph(graph, dataset.vocabulary)
            save_pictures(named, picture, output, names.claim(Path(graph.file_name).stem))
            gallery.add(named, picture)
    return len(graphs)
