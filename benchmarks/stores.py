"""Writing and reading a graph store, beside extracting its graphs."""

from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import Tensor

from benchmarks.subjects import digits, trained_cnn, trained_mlp
from benchmarks.timing import print_header, print_row, race
from relgraph import GraphExtractor, open_graphs
from relgraph.graphs.store import GRAPH_STORE, stored_columns
from relgraph.storage.writer import write_shard


def writing_and_reading() -> None:
    print_header("÷ extracting", "graphs", "writing", "reading it all", "both")
    for name, model in (("MLP", trained_mlp()), ("small CNN", trained_cnn())):
        for count in (256, 2000):
            with TemporaryDirectory() as folder:
                times = _time(GraphExtractor(model, "all"), digits()[0][:count], Path(folder))
            write, read = (times[kind] / times["extract"] for kind in ("write", "read"))
            print_row(name, count, *(f"{ratio:.2f}×" for ratio in (write, read, write + read)))


def _time(extractor: GraphExtractor, images: Tensor, folder: Path) -> dict[str, float]:
    graphs, path = extractor(images), folder / "shard.zip"
    columns = stored_columns(graphs)

    def write() -> None:
        with write_shard(path, GRAPH_STORE, {"layout": asdict(graphs.layout)}) as shard:
            shard.append(columns)

    def read() -> object:
        table = open_graphs(path).table
        return [table.read(name) for name in table.columns]

    rivals = {"extract": lambda: stored_columns(extractor(images)), "write": write, "read": read}
    return race(rivals | {"remove": path.unlink})
