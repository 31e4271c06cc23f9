"""`fit` on a Parquet file through a lazy source, beside reading it whole and then NumPy.

Run as a script, with a folder to write in, this prints each contender's peak memory.
"""

import resource
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from bench_fit import fit_slopes, normal_equations

N, P, GROUP = 10_000_000, 10, 125_000
SOURCES = {
    "Polars": pl.scan_parquet,
    "DuckDB": lambda path: duckdb.connect().read_parquet(path),
    "Arrow": ds.dataset,
}


def write(path):
    rng, names = np.random.default_rng(0), [*(f"x{j}" for j in range(P)), "y"]
    schema = pa.schema(dict.fromkeys(names, pa.float64()))
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for _ in range(N // GROUP):
            X = rng.normal(size=(P, GROUP))
            X -= X.mean(axis=1, keepdims=True)  # since the peer has no intercept
            writer.write_table(pa.table([*X, X.sum(axis=0) + rng.normal(size=GROUP)], names))


def read_whole(path):
    frame = pl.read_parquet(path)
    return normal_equations(frame.drop("y").to_numpy(), frame["y"].to_numpy())


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    path = tmp_path_factory.mktemp("sources") / "rows.parquet"
    write(path)
    yield str(path)
    path.unlink()


@pytest.mark.parametrize("kind", SOURCES)
def test_fit(race, parquet, kind):
    race(
        f"fit, {N:,} × {P}, Parquet through {kind}",
        1.5 if kind == "Polars" else None,
        blm=lambda: fit_slopes(SOURCES[kind](parquet), "y"),
        peers={"Polars and NumPy": lambda: read_whole(parquet)},
    )


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def print_memory(folder, kind=None):
    """Run each contender in a process of its own, since a peak never falls."""
    path = str(Path(folder) / "rows.parquet")
    if kind is None:
        for name in ("write", "whole", *SOURCES):
            subprocess.run([sys.executable, __file__, folder, name], check=True)
        Path(path).unlink()
        return
    if kind == "write":
        write(path)
        return
    before = peak_megabytes()
    read_whole(path) if kind == "whole" else fit_slopes(SOURCES[kind](path), "y")
    print(f"{kind}: {peak_megabytes() - before:,} MB above the {before:,} of the imports")


if __name__ == "__main__":
    print_memory(*sys.argv[1:])
