"""A damaged file is refused, or else gives exactly what was written."""

import os
import stat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relgraph import Guard
from relgraph.errors import StoreError
from relgraph.storage.header import Format
from relgraph.storage.reader import Shard
from relgraph.storage.tensors import read_tensors, write_tensors
from relgraph.storage.writer import write_shard
from tests.stages import digit_guard, digit_model

FORMAT = Format("test", 1)
ARRAYS = {"a": np.arange(1.0, 300), "b": np.arange(299) % 3 == 0}


def write_zip(path):
    with write_shard(path, FORMAT, {"rate": 0.05}) as shard:
        shard.append(ARRAYS)


def read_zip(path):
    shard = Shard(path, FORMAT)
    return shard.header, {name: shard.read(name) for name in shard.columns}


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (write_zip, read_zip),
        (
            lambda p: write_tensors(p, FORMAT, {"rate": 0.05}, ARRAYS),
            lambda p: read_tensors(p, FORMAT),
        ),
    ],
)
@settings(max_examples=300)
@given(st.floats(0, 1, exclude_max=True), st.sampled_from([0, 1, 8, 512]), st.integers(0, 7))
def test_any_flipped_bit_or_zeroed_block(tmp_path, write, read, place, n_zeroed, bit):
    write(path := tmp_path / "file")
    expected, content = read(path), np.fromfile(path, np.uint8)
    start = int(place * len(content))
    content[start] ^= 1 << bit
    content[start : start + n_zeroed] = 0
    content.tofile(path)
    try:
        found = read(path)
    except StoreError as error:
        assert str(path) in str(error)
    else:
        np.testing.assert_equal(found, expected)


def test_a_guard_with_a_zeroed_block_is_refused(tmp_path):
    digit_guard().save(path := tmp_path / "guard")
    whole = path.read_bytes()
    for start in range(0, len(whole) - 4096, 4096):
        path.write_bytes(whole[:start] + bytes(4096) + whole[start + 4096 :])
        with pytest.raises(StoreError, match="damaged"):
            Guard.load(path, digit_model()[0])


def test_a_guard_is_its_owners_alone_from_its_first_byte(tmp_path, monkeypatch):
    modes, fsync = [], os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda file: modes.append(os.fstat(file).st_mode) or fsync(file)
    )
    (path := tmp_path / "guard").touch(0o666)
    digit_guard().save(path)
    assert [stat.S_IMODE(mode) for mode in (*modes, path.stat().st_mode)] == [0o600, 0o600]
