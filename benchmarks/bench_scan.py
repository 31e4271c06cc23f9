"""Scans against NumPy on blocks of candidates. Both give the slopes and their standard errors."""

from functools import partial

import numpy as np
import pytest

import blm


def with_numpy(G, y, Z, width, subtract):
    """Residualise each block, or only ``subtract`` squares, which is sooner but may lose digits."""
    basis = np.linalg.qr(np.c_[np.ones(len(y)), Z])[0]
    y = y - basis @ (basis.T @ y)
    both = np.c_[basis, y].T
    products, squares = np.empty((2, G.shape[1]))
    for first in range(0, G.shape[1], width):
        at = slice(first, first + width)
        block = G[:, at].astype(np.float64, copy=not subtract)
        parts = both @ block
        products[at], parts = parts[-1], parts[:-1]
        if not subtract:
            block -= (parts.T @ basis.T).T if block.flags.f_contiguous else basis @ parts
        squares[at] = np.einsum("ij,ij->j", block, block)
        if subtract:
            squares[at] -= np.einsum("ij,ij->j", parts, parts)
    slopes, df = products / squares, len(y) - len(both)
    return slopes, np.sqrt((y @ y - slopes * products) / df / squares)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("n", "m", "p", "dtype", "target"),
    [
        (2000, 50_000, 20, "int8", 4),
        (2000, 50_000, 2, "int8", 2),
        (2000, 20_000, 20, "float32", 2),
        (2000, 10_000, 5, "float64", 2),
        (200, 200_000, 5, "int8", 2),
        (50_000, 2000, 10, "int8", 2),
    ],
)
def test_scan(race, pytestconfig, n, m, p, dtype, target, order):
    if pytestconfig.option.tiny:
        n, m = 100, 50
    rng = np.random.default_rng(0)
    G = rng.integers(3, size=(n, m), dtype=np.int8).astype(dtype, order=order)
    Z, y = rng.standard_normal((n, p)), rng.standard_normal(n)

    def with_blm():
        coef = blm.scan(G, y, Z).coef
        return coef.mean, coef.scale

    blocks = partial(with_numpy, G, y, Z, max(500_000 // n, 64))
    peers = {"NumPy, residualised": partial(blocks, False), "NumPy, by sums": partial(blocks, True)}
    job = f"scan {n:,} × {m:,} {dtype} in {order} order, {p} covariates, per candidate"
    race(job, target, blm=with_blm, peers=peers, per=m)
