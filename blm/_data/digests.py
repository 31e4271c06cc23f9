"""Checksums of rows that add up over batches, to tell whether two passes saw the same."""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blm._data.columns import is_text, read_labels, read_numbers
from blm._data.frames import Frame

_MODULUS = 2**64
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
_NULLS = {"None", "nan", "<NA>", "NaT"}


class Digest(NamedTuple):
    """The number of rows, the sum of their hashes, and that of each hash times its position."""

    n: int
    contents: int
    order: int

    def followed_by(self, later: "Digest") -> "Digest":
        """Return the digest of these rows and then the others."""
        order = self.order + later.order + self.n * later.contents
        return Digest(
            self.n + later.n, (self.contents + later.contents) % _MODULUS, order % _MODULUS
        )


def digest(frame: Frame, columns: Sequence[str]) -> Digest:
    """Return the digest of some columns."""
    hashes = np.ones(len(frame), np.uint64)
    for name in columns:
        for words in _words(frame[name]):
            hashes ^= words
            hashes ^= hashes >> np.uint64(32)
            hashes *= _SCRAMBLE
    hashes ^= hashes >> np.uint64(32)
    positions = np.arange(len(frame), dtype=np.uint64)
    return Digest(len(frame), int(hashes.sum()), int((hashes * positions).sum()))


def _words(column: Any) -> Iterator[NDArray[np.uint64]]:
    """Yield 64 bits for each cell, which do not depend on the rest of the batch."""
    values = None
    if not is_text(column):
        with contextlib.suppress(TypeError):
            values = read_numbers(column, "X")
    if values is None:
        labels, codes = read_labels(column)
        if codes is None and getattr(labels, "dtype", np.dtype("O")).kind in "Mm":
            values = np.where(np.isnat(labels), np.nan, labels.view(np.int64))
        else:
            texts = (*map(str, labels), "None")  # the last is for the code -1
            sums = [np.nan if t in _NULLS else zlib.crc32(ascii(t).encode()) for t in texts]
            values = np.array(sums)[slice(-1) if codes is None else codes]
    yield from np.atleast_2d(values.T).astype(np.float64, copy=False).view(np.uint64)
