"""Sweep the compiled kernels over widths, row counts, layouts, types and instruction sets."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import blm
from blm._core import Projection, Rows, each_times, is_surely_finite

WIDTHS = [*range(1, 71), 130, 300, 520]
# Each is far tighter than what the normal equations reach on the hard cases.
TOLERANCES = {"well-conditioned": 1e-9, "ill-conditioned": 1e-7, "near-exact": 1e-6}


def strided(array):
    return np.kron(array, np.ones((2,) * array.ndim, array.dtype))[(np.s_[::2],) * array.ndim]


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": strided,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
}


def make_rows(kind, n, p):
    """Draw a problem whose X is exact in float32, so that one answer serves both types."""
    rng = np.random.default_rng([n, p])
    X = rng.normal(1, 1, (n, p))
    if kind == "ill-conditioned":
        X = X[:, :1] + 1e-5 * X
    X = X.astype(np.float32).astype(float)
    noise = 1e-7 if kind == "near-exact" else 1.0
    return X, 2 + X @ rng.uniform(1, 2, p) / p + noise * rng.normal(size=n)


def every_form(X):
    for dtype in (np.float64, np.float32):
        for name, layout in LAYOUTS.items():
            yield f"{name} {dtype.__name__}", layout, layout(X.astype(dtype))


def assert_fit(post, exact, tol, form=""):
    error = (post.coef.mean - exact.mean) / (np.abs(exact.mean) + exact.scale)
    assert np.abs(error).max() <= tol, form
    assert np.abs(post.coef.scale / exact.scale - 1).max() <= tol, form


@pytest.mark.parametrize("kind", TOLERANCES)
@pytest.mark.parametrize("p", WIDTHS)
def test_sweep_fit(p, kind):
    X, y = make_rows(kind, 2 * p + 131 + p % 2, p)
    weights = np.arange(len(y)) % 7 / 3
    plain, weighted = oracle.conjugate(X, y), oracle.conjugate(X, y, weights=weights)
    for form, layout, rows in every_form(X):
        if p > 70 and layout not in (np.ascontiguousarray, np.asfortranarray):
            continue
        assert_fit(blm.fit(rows, layout(y)), plain, TOLERANCES[kind], form)
        assert_fit(blm.fit(rows, y, weights=layout(weights)), weighted, TOLERANCES[kind], form)


@pytest.mark.parametrize("p", WIDTHS)
def test_sweep_predict(p):
    X, y = make_rows("well-conditioned", 2 * p + 70, p)
    post, X_new = blm.fit(X, y), X[: 67 + p % 9]
    expected = oracle.conjugate(X, y).predict(X_new, noise=False)
    mean, std = expected.mean(), expected.std()
    for form, _, rows in every_form(X_new):
        new = post.predict(rows, noise=False)
        assert_allclose([new.mean, new.std], [mean, std], rtol=1e-9, err_msg=form)
        if p > 1:
            one = post.predict(rows[3], noise=False)
            assert_allclose([one.mean, one.std], [mean[3], std[3]], rtol=1e-9, err_msg=form)


@pytest.mark.parametrize("kind", TOLERANCES)
@pytest.mark.parametrize("p", WIDTHS)
def test_sweep_stream_and_merge(p, kind):
    X, y = make_rows(kind, 2 * p + 30, p)
    exact, tol = oracle.conjugate(X, y), TOLERANCES[kind]
    forms = [rows for _, _, rows in every_form(X)]
    stream = blm.Stream(p)
    for i in range(len(y) - 24):
        stream.update(forms[i % 12][i], y[i])
    stream.predict(X[0])  # the updates after a read must reach later reads
    for i, rows in zip(range(len(y) - 24, len(y), 2), forms, strict=True):
        stream.update(rows[i : i + 2], y[i : i + 2])
    assert_fit(stream.posterior, exact, tol)
    assert_allclose(stream.predict(X[:9]).std, exact.predict(X[:9]).std(), rtol=tol)

    shards = zip(np.array_split(X, 3), np.array_split(y, 3), strict=True)
    assert_fit(blm.fit(blm.SufficientStats.from_batches(shards)), exact, tol)


@pytest.mark.parametrize("p", WIDTHS)
def test_sweep_dense_prior(p):
    X, y = oracle.make_data(p + 9, p)
    options = {"mean": np.linspace(-1, 1, p), "cov": 0.1 * np.eye(p) + 0.05, "nu": 3.0, "s": 1.0}
    post = blm.fit(X, y, blm.NormalInverseGamma(**options))
    oracle.assert_posterior(post, oracle.conjugate(X, y, **options))


@pytest.mark.parametrize("kind", TOLERANCES)
def test_sweep_row_counts(kind):
    for n in [*range(9, 140), 255, 256, 257, 1023, 1024, 1025, 4097, 65_537]:
        X, y = make_rows(kind, n, 3)
        assert_fit(blm.fit(X, y), oracle.conjugate(X, y), TOLERANCES[kind], f"{n} rows")


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "u4", "i8", "f2", "g", "O"])
def test_sweep_other_types(dtype, rng):
    table = rng.integers(0, 100, (300, 10)) * rng.integers(0, 2, (300, 10))
    table = table.astype(dtype)
    X, y = table[:, :-1], table[:, -1]
    post, exact = blm.fit(X, y), oracle.conjugate(X, y)
    oracle.assert_posterior(post, exact)
    oracle.assert_distribution(post.predict(X), exact.predict(X))


def make_stack(B, n, p):
    """Draw models of which every fifth is ill-conditioned and every seventh near exact."""
    kinds = [
        "ill-conditioned" if i % 5 == 3 else "near-exact" if i % 7 == 5 else "well-conditioned"
        for i in range(B)
    ]
    members = [[part[i:] for part in make_rows(kind, n + i, p)] for i, kind in enumerate(kinds)]
    X, y = map(np.array, zip(*members, strict=True))
    return X, y, np.array([TOLERANCES[kind] for kind in kinds])[:, None]


def dense_stack(X, y, weights):
    fits = [oracle.conjugate(*rows, weights=w) for *rows, w in zip(X, y, weights, strict=True)]
    return np.array([fit.mean for fit in fits]), np.array([fit.scale for fit in fits])


def assert_stack(post, exact, tol, form):
    mean, scale = exact
    assert (np.abs(post.coef.mean - mean) <= tol * (np.abs(mean) + scale)).all(), form
    assert (np.abs(post.coef.scale / scale - 1) <= tol).all(), form


@pytest.mark.parametrize("p", range(1, 31))
def test_sweep_stack(p):
    B, n = 17 + p % 8, 2 * p + 19 + p % 5
    X, y, tol = make_stack(B, n, p)
    weights = np.arange(B * n).reshape(B, n) % 7 / 3
    plain, weighted = dense_stack(X, y, np.ones((B, n))), dense_stack(X, y, weights)
    for form, layout, rows in every_form(X):
        assert_stack(blm.fit(rows, layout(y)), plain, tol, form)
        assert_stack(blm.fit(rows, y, weights=layout(weights)), weighted, tol, form)
    for axes in [(1, 0, 2), (0, 2, 1)]:
        assert_stack(blm.fit(X.transpose(axes).copy().transpose(axes), y), plain, tol, axes)
    holed = np.where(weights[..., None] > 0, X, np.nan)
    assert_stack(blm.fit(holed, y, weights=weights, missing="drop"), weighted, tol, "missing")

    order = np.random.default_rng(p).permutation(B * n)
    for form, _, rows in every_form(X.reshape(-1, p)[order]):
        assert_stack(blm.fit(rows, y.ravel()[order], groups=order // n), plain, tol, form)


@pytest.mark.parametrize("n", [9, 15, 16, 17, 31, 33, 63, 64, 65, 129, 257, 1025])
@pytest.mark.parametrize("p", [1, 4])
def test_sweep_stack_sizes(p, n):
    X, y, tol = make_stack(35, n, p)
    mean, scale = dense_stack(X, y, np.ones(y.shape))
    for B in [*range(1, 19), 31, 32, 33, 35]:
        assert_stack(blm.fit(X[:B], y[:B]), (mean[:B], scale[:B]), tol[:B], f"{B} models")


@pytest.mark.parametrize(("B", "p"), [(4000, 9), (64, 25)])
def test_sweep_stack_from_sound_to_nearly_singular(B, p, rng):
    """Each model lies at its own distance from collinear columns, and from an exact fit."""
    own, noise = 10 ** rng.uniform(-4, 0, (B, 1, 1)), 10 ** rng.uniform(-6, 0, (B, 1))
    X = rng.normal(size=(B, 60, 1)) + own * rng.normal(size=(B, 60, p))
    y = X @ rng.normal(size=p) + noise * rng.normal(size=(B, 60))
    R = np.linalg.qr(np.dstack([np.ones_like(y), X, y]), mode="r")
    post = blm.fit(X, y)
    assert_allclose(post.noise_var.mean, R[:, -1, -1] ** 2 / (60 - p - 3), rtol=1e-7)
    expected = np.linalg.solve(R[:, :-1, :-1], R[:, :-1, -1:])[..., 0]
    assert_allclose((post.coef.mean - expected) / post.coef.std, 0, atol=1e-6)


@pytest.mark.parametrize("shape", [(3,), (1001,), (19, 37)])
def test_sweep_weights_in_the_evidence(shape, rng):
    """Under known noise and a mean fixed at 0, the evidence is a sum of Normal densities."""
    weights = 10 ** rng.uniform(-200, 20, shape)
    counts = rng.choice([1.0, 0, 2.5], shape, p=[0.9, 0.05, 0.05])
    weights[..., 1], counts[..., 1] = 1e-315, 3
    y = rng.normal(size=shape) * 1e-10
    prior = blm.Gaussian(cov=0.0, noise_var=1.0)
    post = blm.fit(y[..., None] + 1, y, prior, weights=weights, counts=counts, intercept=False)
    densities = np.log(weights) - np.log(2 * np.pi) - weights * y**2
    assert_allclose(post.log_evidence, np.sum(counts * densities, axis=-1) / 2, rtol=1e-13)


@pytest.mark.parametrize("p", [1, 2, 6, 7, 13, 30])
@pytest.mark.parametrize("prior", [blm.Flat(), blm.GPrior()], ids=repr)
def test_sweep_predictions_of_a_stack(p, prior, intercept, rng):
    """Models in lanes give the bits of models alone, so the cuts between threads do not show."""
    X, y = rng.normal(size=(43, p + 5, p)), rng.normal(size=(43, p + 5))
    X[[3, 16]] = 0
    with pytest.warns(blm.errors.ImproperPosteriorWarning, match="2 of 43"):
        post = blm.fit(X, y, prior, intercept=intercept)
    many = rng.normal(size=(43, 40, p))
    many[5, 0, 0] = np.nan
    for rows in (many, many[0], many.astype(np.float32), np.asfortranarray(many)):
        alone = post.predict(rows)
        for m in (1, 4, 11):
            abreast = post.predict(rows[..., :m, :])
            np.testing.assert_array_equal(abreast.mean, alone.mean[:, :m])
            assert_allclose(abreast.std, alone.std[:, :m], rtol=1e-15)
    many[20, 0, 0] = np.inf
    with pytest.raises(ValueError, match="infinit"):
        post.predict(many[:, :1])


@pytest.mark.parametrize(("first", "last"), [(0, 120), (5, 110), (24, 72), (25, 73), (47, 96)])
def test_sweep_a_thread_writes_only_its_own_predictions(first, last, rng):
    post = blm.fit(rng.normal(size=(40, 9, 2)), rng.normal(size=(40, 9)))
    projection = Projection(post.solved.solution.conditioned, Rows((rng.normal(size=(3, 2)),)))
    projection.variance[:] = -1
    projection.run(first, last)
    np.testing.assert_array_equal(np.flatnonzero(projection.variance > 0), range(first, last))


@pytest.mark.parametrize("bad", range(11))
def test_sweep_stack_with_one_bad_model(bad):
    X, y, tol = make_stack(11, 21, 3)
    exact, others = dense_stack(X, y, np.ones(y.shape)), np.arange(11) != bad
    X[bad, :, 2] = X[bad, :, 0]
    with pytest.warns(UserWarning, match="1 of 11"):
        post = blm.fit(X, y)
    assert (post.ok == others).all()
    assert_stack(post[others], [part[others] for part in exact], tol[others], bad)
    X[bad, 20, 1] = np.inf
    with pytest.raises(ValueError, match=f"model {bad}, row 20, column 1"):
        blm.fit(X, y)


@pytest.mark.parametrize("p", [1, 2, 3, 6, 7, 8, 14, 15, 23, 62, 63, 140])
@pytest.mark.parametrize("k", [1, 3])
def test_sweep_reflections(p, k, rng):
    X, y = make_rows("ill-conditioned", 701, p + 1)
    Y = y[:, None] + rng.normal(size=(701, k))
    assert_fit(blm.fit(X, Y)[k - 1], oracle.conjugate(X, Y[:, -1]), TOLERANCES["ill-conditioned"])

    # Collinear dummies, some of which first appear in a late block, keep every cross product.
    dummies = np.eye(p + 1)[np.sort(rng.integers(0, p + 1, 701))]
    X = np.hstack([dummies, X[:, :1], 1 - dummies[:, ::2]])
    stats, table = blm.SufficientStats.from_data(X, y), np.column_stack([X, y])
    table -= table.mean(axis=0)
    assert_allclose(stats.factor().T @ stats.factor(), table.T @ table, rtol=0, atol=1e-10)
    with pytest.raises(blm.errors.ImproperPosteriorError, match=r"collinear|depend"):
        blm.fit(stats)


def constant_where_weighted(X, y, weights):
    X[:, 1], X[::9, 1], weights[::9] = 0.1, 7, 0


def light_and_distant_start(X, y, weights):
    X[:40] += 1e9
    weights[:40] = 1e-30


def weightless_start(X, y, weights):
    X[:40], weights[:40] = 1e200, 0


def late_variation(X, y, weights):
    X[:-3, 0] = 0.3


def faint_column(X, y, weights):
    X[:, 2] *= 1e-170
    X[:40, 2] = 0


def gaps(X, y, weights):
    X[0, 1] = y[50] = weights[-1] = np.nan


AWKWARD = [
    constant_where_weighted,
    light_and_distant_start,
    weightless_start,
    late_variation,
    faint_column,
    gaps,
]


@pytest.mark.filterwarnings("ignore::blm.errors.ImproperPosteriorWarning")
@pytest.mark.parametrize("prior", [blm.Flat(), blm.Ridge(2.0)], ids=repr)
@pytest.mark.parametrize("spoil", AWKWARD)
def test_sweep_stack_with_an_awkward_model(spoil, prior, rng):
    X, y, weights = rng.normal(3, 1, (16, 150, 3)), rng.normal(size=(16, 150)), np.ones((16, 150))
    weights[8:] = rng.uniform(0.5, 2, (8, 150))
    for model in (2, 13):
        spoil(X[model], y[model], weights[model])
    post = blm.fit(X, y, prior, weights=weights, missing="drop")
    for model in range(16):
        try:
            alone = blm.fit(X[model], y[model], prior, weights=weights[model], missing="drop")
        except ValueError:
            assert not post.ok[model]
            continue
        assert post.n[model] == alone.n
        assert_allclose(post.coef.mean[model], alone.coef.mean, rtol=1e-9, atol=1e-13)
        assert_allclose(post.coef.std[model], alone.coef.std, rtol=1e-9)
        if prior != blm.Flat():
            assert_allclose(post.log_evidence[model], alone.log_evidence, rtol=1e-11)


@pytest.mark.parametrize(("p", "k"), [(128, 1), (135, 3), (203, 1), (391, 40)])
def test_sweep_bands_of_one_triangle(p, k, rng):
    X, Y = rng.normal(5, 1, (3 * p + 701, p)), rng.normal(size=(3 * p + 701, k))
    weights = np.r_[np.full(300, 1e-30), rng.uniform(0.5, 2, len(X) - 300)]
    X[:300] += 1e6  # so that the origin has to move
    for rows in [{"X": X[300:], "y": Y[300:]}, {"X": X, "y": Y, "weights": weights}]:
        first, *others = (blm.fit(**rows, workers=workers) for workers in (1, 2, 3, 16))
        assert_fit(first[k - 1], oracle.conjugate(**rows | {"y": rows["y"][:, -1]}), 1e-9)
        for post in others:
            assert np.array_equal(post.coef.mean, first.coef.mean)
            assert np.array_equal(post.noise_var.mean, first.noise_var.mean)


@pytest.mark.parametrize("p", [1, 2, 5, 6, 7, 8, 15, 23, 30])
def test_sweep_responses(p, rng):
    X, y = make_rows("well-conditioned", 2 * p + 67, p)
    Y = y[:, None] + rng.normal(size=(len(y), 33))
    mean, scale = dense_stack([X] * 33, Y.T, np.ones(Y.T.shape))
    for k in [*range(1, 19), 33]:
        for form, layout in LAYOUTS.items():
            assert_stack(blm.fit(X, layout(Y[:, :k])), (mean[:k], scale[:k]), 1e-9, f"{form} {k}")


@pytest.mark.parametrize("layout", ["C", "Fortran", "strided", "reversed"])
def test_sweep_thin_products(layout, rng):
    which = np.repeat([2, 0, 1, 2], [1, 13, 3, 8])
    for inner in 0, 1, 5, 32:
        for width in *range(42), 96, 97, 203:
            vectors, matrices = rng.normal(size=(25, inner)), rng.normal(size=(3, inner, width))
            given = LAYOUTS[layout](vectors), LAYOUTS[layout](matrices)
            expected = np.einsum("ij,ijk->ik", vectors, matrices[which])
            assert_allclose(each_times(*given, which), expected, atol=1e-13)
            assert_allclose(each_times(*given), vectors @ matrices[0], atol=1e-13)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_sweep_finds_a_bad_value_anywhere(bad):
    for n in range(1, 20):
        assert is_surely_finite(np.full(n, np.finfo(float).max))
        assert not any(map(is_surely_finite, np.where(np.eye(n), bad, 1.0)))


def run_python(simd, *arguments):
    return subprocess.run(
        [sys.executable, "-P", *arguments],
        env=os.environ | {"BLM_SIMD": simd},
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.mark.parametrize("simd", ["baseline", "avx2", "avx512"])
def test_each_instruction_set(simd):
    probe = run_python(simd, "-c", "import blm; print(blm.instruction_set())")
    if simd != "baseline" and "ImportError" in probe.stderr:
        pytest.skip(f"this CPU lacks {simd}")
    assert probe.stdout.split()[-1:] == [simd], probe.stderr
    if simd != blm.instruction_set():  # this process sweeps its own
        options = ["-qx", "-p", "no:cacheprovider", "-k", "test_sweep"]
        paths = Path(__file__).parents[1].glob("*/test_*.py")
        sweeps = [path for path in paths if b"def test_sweep" in path.read_bytes()]
        sweep = run_python(simd, "-m", "pytest", *options, *sweeps)
        assert sweep.returncode == 0, sweep.stdout + sweep.stderr


def test_unknown_instruction_set_is_refused():
    probe = run_python("abacus", "-c", "import blm")
    assert probe.returncode != 0
    assert "BLM_SIMD" in probe.stderr


@pytest.mark.parametrize("seed", [13, 20])
def test_sweep_loses_no_row_among_many_collinear_dummies(seed):
    rng = np.random.default_rng(seed)
    X = np.hstack([np.eye(40)[np.minimum(rng.zipf(1.5, 20_000), 40) - 1] for _ in range(2)])
    y = rng.normal(size=len(X))
    factor = blm.SufficientStats.from_data(X, y).factor()
    assert_allclose((factor**2).sum(axis=0), len(X) * np.c_[X, y].var(axis=0), rtol=1e-11)
