"""Drawing a data set's ground truth."""

from pathlib import Path

from tqdm import tqdm

from ..data import load_dataset
from ..data.images import check_images, read_reduced_image
from ..structures import NamedGraph
from ..visualization import blank_picture, fit_for_drawing
from .output_folder import OutputFolder
from .picture_folder import PictureFolder, adopt_earlier_output


def show_dataset(name: str, output: Path, *, limit: int, image_root: str = "") -> int:
    """Draw the first `limit` graphs, on a blank where the image is absent, and return how many were drawn."""
    dataset = load_dataset(name, image_root=image_root)
    protected = [Path(graph.file_name) for graph in dataset.graphs]
    absent = {graph.image_id for graph in dataset.graphs[:limit] if not Path(graph.file_name).exists()}
    graphs, dataset.graphs = (
        dataset.graphs[:limit],
        [graph for graph in dataset.graphs[:limit] if graph.image_id not in absent],
    )
    check_images(dataset)
    dataset.raise_faults()
    with OutputFolder(output) as folder:
        adopt_earlier_output(folder)
        pictures = PictureFolder(folder, protected)
        for graph in tqdm(graphs, unit="image", disable=None):
            if graph.image_id in absent:
                picture = blank_picture(graph)
            else:
                picture = fit_for_drawing(read_reduced_image(graph.file_name, 900, ignore_exif=graph.ignore_exif)[0])
            pictures.add(NamedGraph(graph, dataset.vocabulary), picture, Path(graph.file_name).stem)
        pictures.write_gallery(len(protected))
    return len(graphs)
