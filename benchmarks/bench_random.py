"""Each way in, on shapes drawn at random: a search for cliffs.

Choose the draw with ``--shapes-seed``, and see the worst first with ``--worst-first``.
"""

import bench_sparse
import numpy as np
import pandas as pd
import pytest
from bench_batches import race_groups
from bench_formulas import FORMULAS, race_formula
from bench_frames import FRAMES, race_fit, race_predict
from bench_sklearn import race_estimators
from harness import shape_of

LAYOUTS = {
    "C order": lambda X: X,
    "Fortran order": np.asfortranarray,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
}
LABELS = {
    "integers": lambda codes: codes,
    "text": lambda codes: np.char.add("shop ", np.arange(codes.max() + 1).astype(str))[codes],
    "categories": lambda codes: pd.Series(codes, dtype="category"),
}
#: Each job draws a shape from each of these ranges of rows.
ROWS = {"small": (20, 3_000), "medium": (3_000, 200_000), "large": (200_000, 10_000_000)}
MOST_VALUES, MOST_COLUMNS = 3e7, 600
#: Where the peers are slow.
FEWER_VALUES = 2e6


class Draw:
    """Sizes that are log-uniform, and options that are equally likely."""

    def __init__(self, seed, rows):
        self.rng, self.rows = np.random.default_rng(seed), rows

    def size(self, least, most):
        return int(least * (max(most, least) / least) ** self.rng.random())

    def shape(self, values=MOST_VALUES, rows_per_column=4):
        least, most = self.rows
        n = self.size(least, min(most, values / 3))
        return n, int(
            min(n / rows_per_column, values / n, MOST_COLUMNS) ** self.rng.uniform(0.2, 1)
        )

    def one_of(self, options):
        return list(options)[self.rng.integers(len(options))]


@pytest.fixture(params=ROWS)
def draw(request, pytestconfig):
    """Draws that are seeded by the job's name."""
    rows = (100, 200) if pytestconfig.option.tiny else ROWS[request.param]
    return Draw([pytestconfig.option.shapes_seed, *request.node.name.encode()], rows)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fit(race, problem, draw, layout):
    X, y = problem(*draw.shape())
    X = LAYOUTS[layout](X)
    race_fit(race, layout, X, y.astype(X.dtype), 1e-2 if layout == "float32" else 1e-8)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_predict(race, problem, draw, layout):
    X, y = problem(*draw.shape())
    race_predict(race, layout, LAYOUTS[layout](X), y, 1e-5 if layout == "float32" else 1e-8)


@pytest.mark.parametrize("racer", [race_fit, race_predict], ids=["fit", "predict"])
@pytest.mark.parametrize("family", ["pandas", "others"])
def test_frames(race, problem, draw, family, racer):
    kind = draw.one_of([kind for kind in FRAMES if ("pandas" in kind) == (family == "pandas")])
    X, y = problem(*draw.shape())
    racer(race, kind, FRAMES[kind](X), y)


def test_formulas(race, problem, draw):
    n, p = draw.shape(FEWER_VALUES, rows_per_column=10)
    race_formula(race, draw.one_of(FORMULAS), *problem(n, min(max(p, 2), 100)))


@pytest.mark.parametrize("job", ["fit", "predict", "one-hot"])
def test_sparse(race, draw, job):
    n = draw.shape(FEWER_VALUES * 3)[0]
    p, form = draw.size(4, min(n / 5, 1_500)), draw.one_of(["csr", "csc", "coo"])
    if job == "one-hot":
        levels = [draw.size(2, p / 2) for _ in range(draw.size(2, 6))]
        (X, y), variant = bench_sparse.one_hot(n, levels), f"{len(levels)} one-hot factors"
    else:
        entries = draw.size(1, min(p / 2, FEWER_VALUES / n, (20 * FEWER_VALUES / n) ** 0.5))
        (X, y), variant = bench_sparse.scattered(n, p, entries), f"{entries} a row"
    X, variant = X.asformat(form), f"{variant}, {form.upper()}"
    if job == "predict":
        bench_sparse.race_predictions(race, variant, X, y)
    else:
        bench_sparse.race_scipy(race, f"{variant}, Ridge", X, y, penalty=1.0)


@pytest.mark.parametrize("name", ["BayesianRegressor", "Lasso"])
def test_estimators(race, problem, draw, name):
    X, y = problem(*draw.shape(FEWER_VALUES, rows_per_column=10))
    # With few rows, the ridges' hyperpriors matter more.
    race_estimators(race, name, draw.one_of(["fit", "predict"]), X, y, max(0.02, 10 / len(y)))


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_groups(race, problem, draw, order):
    X, y = problem(*draw.shape(FEWER_VALUES * 2, rows_per_column=10))
    (n, p), kind = X.shape, draw.one_of(LABELS)
    count = draw.size(2, min(n / (3 * p + 6), 10_000))
    codes = np.arange(n) * count // n
    labels = LABELS[kind](codes if order == "sorted" else draw.rng.permutation(codes))
    job = f"fit, {shape_of(X)} in {count:,} groups, by {order} {kind}"
    race_groups(race, job, 2, X, y, labels)
