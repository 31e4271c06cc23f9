"""Bad input raises an error that names its cause, and changes nothing."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

import blm
from blm import SufficientStats

X, Y = oracle.make_data(40, 4)
ONES = np.ones(40)
NOT_FINITE = [np.nan, np.inf, -np.inf]
INDEFINITE = np.eye(4) + 2 * np.eye(4)[::-1]


def refused(pattern):
    return pytest.raises((ValueError, TypeError), match=pattern)


def spoil(array, index, value):
    array = np.ma.array(array, copy=True) if value is np.ma.masked else array.copy()
    array[index] = value
    return array


BAD_ROWS = {
    "short y": ({"y": Y[:-1]}, "39"),
    "scalar X": ({"X": 1.0}, "X"),
    "4-D X": ({"X": X[None, None]}, "X"),
    "3-D y": ({"y": Y[:, None, None]}, "y"),
    "text": ({"X": np.full(X.shape, "a")}, "X"),
    "complex X": ({"X": X + 1j}, "complex"),
    "complex y": ({"y": Y + 0j}, "complex"),
    "masked X": ({"X": spoil(X, (17, 2), np.ma.masked)}, "row 17"),
    "masked y": ({"y": spoil(Y, 17, np.ma.masked)}, "row 17"),
    "short weights": ({"weights": ONES[:-1]}, "weights"),
    "short counts": ({"counts": ONES[:-1]}, "counts"),
    "complex weights": ({"weights": ONES + 1j}, "weights"),
    "negative weight": ({"weights": spoil(ONES, 17, -1)}, "weights.*17"),
    "negative count": ({"counts": spoil(ONES, 17, -1)}, "counts.*17"),
    "both negative": ({"weights": -ONES, "counts": -ONES}, "negative"),
    "NaN weight": ({"weights": spoil(ONES, 17, np.nan)}, "weights.*17"),
    "infinite count": ({"counts": spoil(ONES, 17, np.inf)}, "counts.*17"),
}


@pytest.mark.parametrize("verb", [blm.fit, SufficientStats.from_data], ids=["fit", "from_data"])
@pytest.mark.parametrize(("change", "pattern"), BAD_ROWS.values(), ids=BAD_ROWS)
def test_bad_rows(verb, change, pattern):
    options = {"X": X, "y": Y} | change
    with refused(pattern):
        verb(options.pop("X"), options.pop("y"), **options)


@pytest.mark.parametrize("value", NOT_FINITE)
@pytest.mark.parametrize(("n", "row"), [(40, 0), (40, 39), (100_001, 77_777)])
def test_bad_value_is_located(n, row, value):
    X, y = oracle.make_data(n, 4)
    with pytest.raises(ValueError, match=rf"row {row}\b") as error:
        blm.fit(spoil(X, (row, 2), value), y)
    error.match("X")
    error.match("x2|column 2")
    with pytest.raises(ValueError, match=rf"row {row}\b") as error:
        blm.fit(X, spoil(y, row, value))
    error.match(r"\by\b")


def test_infinity_is_not_missing():
    with refused("row 17"):
        blm.fit(spoil(spoil(X, (3, 0), np.nan), (17, 2), np.inf), Y, missing="drop")


@pytest.mark.parametrize(
    "option", [{"missing": "ignore"}, {"workers": 0}, {"workers": 1.5}, {"prior": "ridge"}], ids=str
)
def test_bad_option(option):
    with refused(next(iter(option))):
        blm.fit(X, Y, **option)


@pytest.mark.parametrize(
    ("family", "options", "pattern"),
    [
        (blm.Gaussian, {"noise_var": 1}, "cov"),
        (blm.Gaussian, {"cov": 1, "precision": 1, "noise_var": 1}, "precision"),
        *((blm.Gaussian, {"cov": 1, "noise_var": v}, "noise_var") for v in (0, -1, *NOT_FINITE)),
        (blm.NormalInverseGamma, {"cov": -1}, "cov"),
        (blm.NormalInverseGamma, {"cov": np.nan}, "cov"),
        (blm.NormalInverseGamma, {"cov": 1j}, "cov"),
        (blm.NormalInverseGamma, {"cov": [1, 1, -1e-12, 1]}, "cov"),
        (blm.NormalInverseGamma, {"cov": [1, 1, 1]}, "cov"),
        (blm.NormalInverseGamma, {"cov": np.eye(5)}, "cov"),
        (blm.NormalInverseGamma, {"cov": np.ones((4, 3))}, "cov"),
        (blm.NormalInverseGamma, {"cov": np.eye(4), "include_intercept": True}, "cov"),
        (blm.NormalInverseGamma, {"cov": np.tri(4)}, "symmetric"),
        (blm.NormalInverseGamma, {"cov": INDEFINITE}, "definite"),
        (blm.NormalInverseGamma, {"cov": 1e-30 * INDEFINITE}, "definite"),
        (blm.NormalInverseGamma, {"cov": spoil(np.eye(4) + 1, (0, 0), 0)}, "definite"),
        (blm.NormalInverseGamma, {"precision": INDEFINITE}, "definite"),
        (blm.NormalInverseGamma, {"cov": {"x0": 1, "x1": 1, "x2": 1, "x3": 1, "age": 1}}, "age"),
        (blm.NormalInverseGamma, {"cov": 1, "mean": [0, 0, 0]}, "mean"),
        (blm.NormalInverseGamma, {"cov": 1, "mean": np.nan}, "mean"),
        (blm.NormalInverseGamma, {"cov": 1, "nu": -1}, "nu"),
        (blm.NormalInverseGamma, {"cov": 1, "s": -1}, r"\bs\b"),
        *((blm.GPrior, {"g": g}, r"\bg\b") for g in (-1, np.nan, "large")),
        *((blm.Ridge, {"penalty": penalty}, "penalty") for penalty in (-1, np.nan, "1")),
    ],
)
def test_bad_prior(family, options, pattern):
    with refused(pattern):
        blm.fit(X, Y, family(**options))


START = 1.7e9 + 1e3 * X[:, 0]
SHARES = np.abs(X[:, :3]) / np.abs(X[:, :3]).sum(axis=1, keepdims=True)
COLLINEAR = {
    "duplicate": ([X[:, 0], X[:, 1], X[:, 0]], ["x0", "x2"]),
    "combination": ([*X.T[:3], 0.1 * X[:, 1] - 7 * X[:, 2]], ["x1", "x2", "x3"]),
    "zero": ([X[:, 0], 0 * ONES], ["x1"]),
    "constant": ([0.1 * ONES, X[:, 0]], ["x0"]),
    "shares": ([*SHARES.T], ["x0", "x1", "x2"]),
    "start+duration": ([START, X[:, 1], START + X[:, 1]], ["x0", "x2"]),
}


@pytest.mark.parametrize("prior", [blm.Flat(), blm.GPrior()], ids=repr)
@pytest.mark.parametrize(("columns", "names"), COLLINEAR.values(), ids=COLLINEAR)
def test_collinear_columns_are_named(prior, columns, names):
    with pytest.raises(blm.ImproperPosteriorError, match="Ridge") as error:
        blm.fit(np.column_stack(columns), Y, prior)
    assert all(name in str(error.value) for name in names)


def test_only_flat_columns_can_be_collinear():
    twins = X[:, [0, 1, 0]]
    post = blm.fit(twins, Y, blm.NormalInverseGamma(cov=[np.inf, np.inf, 1]))
    oracle.assert_posterior(post, oracle.conjugate(twins, Y, cov=[np.inf, np.inf, 1]))
    with pytest.raises(blm.ImproperPosteriorError, match="x2") as error:
        blm.fit(twins, Y, blm.NormalInverseGamma(cov=[np.inf, 1, np.inf]))
    assert "x1" not in str(error.value)


@pytest.mark.parametrize("n", [0, 1, 4, 5])
def test_too_few_rows(n):
    assert issubclass(blm.ImproperPosteriorError, ValueError)
    with pytest.raises(blm.ImproperPosteriorError, match="row"):
        blm.fit(X[:n], Y[:n])


@pytest.mark.parametrize("option", [{"weights": 0 * ONES}, {"counts": 0.1 * ONES}], ids=list)
def test_too_few_rows_once_counted(option):
    with pytest.raises(blm.ImproperPosteriorError, match="row"):
        blm.fit(X, Y, **option)


BAD_READS = {
    "narrow rows": (lambda post: post.predict(X[:, :3]), "column"),
    "long row": (lambda post: post.predict(np.ones(8)), "8"),
    "complex rows": (lambda post: post.predict(X + 1j), "complex"),
    "infinite row": (lambda post: post.predict(spoil(X, (17, 2), np.inf)), "row 17"),
    "negative weights": (lambda post: post.predict(X, weights=-ONES), "weights"),
    "short weights": (lambda post: post.predict(X, weights=ONES[:3]), "weights"),
    "narrow update": (lambda post: post.update(X[:, :3], Y), "column"),
    "NaN update": (lambda post: post.update(X, spoil(Y, 17, np.nan)), "row 17"),
    "narrow contrast": (lambda post: post.contrast(np.ones((2, 4))), "L"),
    "percent level": (lambda post: post.coef.interval(95), "level"),
    "negative level": (lambda post: post.noise_var.interval(-0.5), "level"),
    "summary level": (lambda post: post.summary(95), "level"),
    "percent quantile": (lambda post: post.coef.quantile(50), r"\bu\b"),
}


@pytest.mark.parametrize(("read", "pattern"), BAD_READS.values(), ids=BAD_READS)
def test_bad_use_of_a_posterior(read, pattern):
    post = blm.fit(X, Y)
    with refused(pattern):
        read(post)


def test_statistics_of_different_widths_do_not_merge():
    with refused("column"):
        SufficientStats.from_data(X, Y) + SufficientStats.from_data(X[:, :3], Y)
    with refused("column"):
        SufficientStats.from_batches([(X, Y), (X[:, :3], Y)])


def test_statistics_cannot_be_weighted_again():
    with refused("weights"):
        blm.fit(SufficientStats.from_data(X, Y), weights=ONES)


@pytest.mark.parametrize(
    ("n", "mean", "cov", "pattern"),
    [
        (-3, np.zeros(4), np.eye(4), r"\bn\b"),
        (10, np.zeros(3), np.eye(4), "mean|cov"),
        (10, np.full(4, np.nan), np.eye(4), "mean"),
        (10, np.zeros(4), INDEFINITE, "definite"),
    ],
)
def test_bad_moments(n, mean, cov, pattern):
    with refused(pattern):
        SufficientStats.from_moments(n, mean, cov)


@pytest.mark.parametrize("p", [-1, 2.5])
def test_bad_stream_width(p):
    with refused(r"\bp\b"):
        blm.Stream(p)


BAD_UPDATES = {
    "short row": (X[0, :3], 1.0, {}, "3"),
    "long row": (np.ones(5), 1.0, {}, "5"),
    "short y": (X, Y[:-1], {}, "39"),
    "complex": (X[0] + 1j, 1.0, {}, "complex"),
    "masked": (spoil(X[0], 2, np.ma.masked), 1.0, {}, "x2|column 2"),
    "NaN x": (spoil(X[0], 2, np.nan), 1.0, {}, "x2|column 2"),
    "infinite y": (X[0], np.inf, {}, r"\by\b"),
    "negative weight": (X[0], 1.0, {"weight": -1.0}, "weight"),
    "NaN count": (X[0], 1.0, {"count": np.nan}, "count"),
    "negative weight in a block": (X, Y, {"weight": spoil(ONES, 17, -1)}, "weight.*17"),
}


@pytest.mark.parametrize(("x", "y", "options", "pattern"), BAD_UPDATES.values(), ids=BAD_UPDATES)
def test_refused_update_leaves_the_stream_as_it_was(x, y, options, pattern):
    stream = blm.Stream(4)
    stream.update(X, Y)
    before, predicted = stream.posterior, stream.predict(X[0]).interval()
    with refused(pattern):
        stream.update(x, y, **options)
    oracle.assert_same_posterior(stream.posterior, before, tol=0)
    assert_array_equal(stream.predict(X[0]).interval(), predicted)
