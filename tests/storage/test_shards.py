import zipfile

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from relgraph.errors import StoreError
from relgraph.storage import writer
from relgraph.storage.atomic import atomic_path
from relgraph.storage.header import Format
from relgraph.storage.reader import Store
from relgraph.storage.tables import Ragged
from relgraph.storage.tensors import read_tensors, write_tensors

FORMAT = Format("test", 1)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(writer, "_CHUNK_BYTES", 64)


def write(folder, shards):
    """Each shard is a list of appends, and each append a list of row lengths."""
    dense, ragged = [], []
    for index, appends in enumerate(shards):
        with writer.write_shard(
            folder / f"{index:05}.zip", FORMAT, {"shard": [index, len(shards)]}
        ) as shard:
            for lengths in appends:
                rows = [np.arange(n, dtype=np.float32) + len(ragged) for n in lengths]
                block = (np.arange(3 * len(rows)) + 3 * len(ragged)).reshape(-1, 3) // 9
                shard.append({"dense": block, "ragged": Ragged.from_rows(rows, np.float32)})
                dense.append(block), ragged.extend(rows)
    return np.concatenate(dense), ragged


@given(
    shards=st.lists(
        st.lists(st.lists(st.integers(0, 30), max_size=5), min_size=1, max_size=3),
        min_size=1,
        max_size=3,
    ),
    picks=st.lists(st.integers(0, 99), max_size=8),
)
def test_any_rows_come_back(tmp_path_factory, shards, picks):
    folder = tmp_path_factory.mktemp("store")
    dense, ragged = write(folder, shards)
    groups = [zarr.open_group(zarr.storage.ZipStore(p), mode="r") for p in sorted(folder.iterdir())]
    np.testing.assert_array_equal(np.concatenate([g["dense"][:] for g in groups]), dense)
    assert [v for g in groups for v in g["ragged"][:]] == [v for row in ragged for v in row]
    store = Store.open(folder, FORMAT)
    for rows in (list(range(len(dense))), [p for p in picks if p < len(dense)]):
        chosen = store.select(np.array(rows, int))
        np.testing.assert_array_equal(chosen.read("dense"), dense[rows])
        found = chosen.read("ragged")
        assert [found.row(i).tolist() for i in range(len(found))] == [
            ragged[r].tolist() for r in rows
        ]


def test_plain_zarr_reads_a_shard(tmp_path):
    dense, ragged = write(tmp_path, [[[3, 20, 1], [9, 0, 4]]])
    group = zarr.open_group(zarr.storage.ZipStore(tmp_path / "00000.zip"), mode="r")
    np.testing.assert_array_equal(group["dense"][:], dense)
    np.testing.assert_array_equal(group["ragged"][:], np.concatenate(ragged))
    assert group["ragged_count"][:].tolist() == [3, 20, 1, 9, 0, 4]
    assert group.attrs["format_version"] == 1 and "numpy" in group.attrs["libraries"]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, ">i4", np.float32, np.float64])
@pytest.mark.parametrize("shape", [(37,), (9, 2, 3), (5, 0), (0, 4)])
def test_any_type_and_shape_comes_back_here_and_in_plain_zarr(tmp_path, dtype, shape):
    column = np.random.default_rng(0).integers(3, size=shape[::-1]).astype(dtype).T
    with writer.write_shard(tmp_path / "0.zip", FORMAT, {}) as shard:
        shard.append({"column": column})
    np.testing.assert_array_equal(Store.open(tmp_path / "0.zip", FORMAT).read("column"), column)
    group = zarr.open_group(zarr.storage.ZipStore(tmp_path / "0.zip"), mode="r")
    np.testing.assert_array_equal(group["column"][:], column)


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    change(entries)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def flip_a_bit(path):
    with zipfile.ZipFile(path) as archive:
        entry = archive.getinfo("ragged/c/0")
    content = bytearray(path.read_bytes())
    content[entry.header_offset + 30 + len(entry.filename) + entry.file_size - 1] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-40]),
        lambda path: path.unlink(),
        lambda path: rewrite(path, lambda entries: entries.pop("ragged/c/1")),
        lambda path: rewrite(path, lambda e: e.update({"ragged/c/1": e["ragged/c/1"][:-9]})),
        lambda path: rewrite(path, lambda e: e.update({"ragged/c/1": b""})),
        flip_a_bit,
    ],
)
def test_damage_names_the_store(tmp_path, damage):
    write(tmp_path, [[[30, 20]], [[30, 20]]])
    damage(tmp_path / "00001.zip")
    with pytest.raises(StoreError, match=tmp_path.name):
        Store.open(tmp_path, FORMAT).read("ragged")


def test_a_newer_or_other_format_is_refused(tmp_path):
    write_tensors(tmp_path / "file", Format("test", 2), {}, {})
    with pytest.raises(StoreError, match="upgrade relgraph"):
        read_tensors(tmp_path / "file", FORMAT)
    with pytest.raises(StoreError, match="not a relgraph-other"):
        read_tensors(tmp_path / "file", Format("other", 2))


def test_arrays_of_any_strides_are_saved_by_value(tmp_path):
    arrays = {
        "turned": np.arange(6).reshape(2, 3).T,
        "one": np.array(2.5),
        "none": np.empty((0, 2)),
    }
    write_tensors(tmp_path / "file", FORMAT, {}, arrays)
    for name, found in read_tensors(tmp_path / "file", FORMAT)[1].items():
        np.testing.assert_array_equal(found, arrays[name], strict=True)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError), atomic_path(tmp_path / "file") as partial:
        partial.write_text("half")
        raise OSError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]
