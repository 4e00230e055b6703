"""An .npz that is put together from pieces, as NumPy, zipfile and our own reader see it."""

import itertools
import zipfile

import numpy as np
import pytest

from scanjudge.core.limits import DEFAULT_LIMITS
from scanjudge.io.npz_writer import NpzWriter, Piece, npy_start
from scanjudge.io.source import list_zip


@pytest.mark.parametrize("rows", [3, pytest.param(4200, marks=pytest.mark.slow, id="past 4 GiB")])
def test_the_arrays_come_back(rows, tmp_path):
    row = np.arange(256, dtype=np.uint8).repeat(4096)
    with (tmp_path / "a.npz").open("wb") as file:
        archive = NpzWriter(file)
        start = Piece.of(npy_start((rows, len(row)), np.uint8))
        checksum = archive.add_array("large", [start, *itertools.repeat(Piece.of(row.data), rows)])
        archive.add_array("small", [Piece.of(npy_start((2,), np.uint8)), Piece.of(b"\x07\x09")])
        archive.finish(b"a comment")
    size = len(start.plain) + rows * len(row)
    with zipfile.ZipFile(tmp_path / "a.npz") as stored:
        large = stored.getinfo("large.npy")
        assert (stored.comment, large.CRC, large.file_size) == (b"a comment", checksum, size)
        assert stored.testzip() is None
    with np.load(tmp_path / "a.npz") as arrays:
        assert arrays["small"].tolist() == [7, 9]
    source = next(file for file in list_zip(tmp_path / "a.npz", DEFAULT_LIMITS).files if file.name == "large.npy")
    with source.open() as reader:
        assert sum(map(len, reader)) == size
