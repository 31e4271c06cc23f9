"""Columns of fixed-size lists, and the arrays of torch and JAX."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import blm

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4))
Y = X.sum(axis=1) + rng.normal(size=60)
COEF = np.linalg.lstsq(np.c_[np.ones(60), X], Y)[0]
FITTED = COEF[0] + X @ COEF[1:]
FRAME = pl.DataFrame({"a": X[:, 0], "v": X[:, 1:], "y": Y})
LIBRARIES = {
    "polars": lambda frame: frame,
    "polars chunks": lambda frame: pl.concat([frame[:7], frame[7:]], rechunk=False),
    "arrow": lambda frame: frame.to_arrow(),
    "arrow chunks": lambda frame: pa.concat_tables([(t := frame.to_arrow())[:7], t[7:]]),
    "pandas": lambda frame: frame.to_pandas(use_pyarrow_extension_array=True),
}
each_library = pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)


@each_library
@pytest.mark.parametrize("formula", [None, "y ~ a + v", "y ~ ."])
def test_a_list_column_is_a_block(library, formula, tmp_path):
    frame = library(FRAME)
    post = blm.fit(formula, frame) if formula else blm.fit(frame, "y")
    assert list(post.names) == ["Intercept", "a", "v[0]", "v[1]", "v[2]"]
    assert_allclose(post.coef.mean, COEF)
    blm.save(post, tmp_path / "post.npz")
    shuffled = library(FRAME.select("v", "y", "a"))
    assert_allclose(
        blm.load(tmp_path / "post.npz", trust_formula=True).predict(shuffled).mean, FITTED
    )
    stream = post.stream()
    stream.update(shuffled, None if formula else "y")
    assert stream.posterior.n == 120
    assert_allclose(stream.posterior.coef.mean, COEF)


def test_series_mappings_and_responses():
    post = blm.fit(FRAME, "y")
    assert_allclose(post.stream().predict(FRAME.row(3, named=True)).mean, FITTED[3])
    assert_allclose(post.predict({"a": X[:, 0], "v": X[:, 1:]}).mean, FITTED)
    alone = blm.fit(FRAME["v"], Y)
    assert list(alone.names) == ["Intercept", "v[0]", "v[1]", "v[2]"]
    assert_allclose(alone.predict(FRAME["v"]).mean, blm.fit(X[:, 1:], Y).predict(X[:, 1:]).mean)
    for y in ("v", ["v"]):
        assert_allclose(blm.fit(FRAME["a", "v"], y).coef.mean, blm.fit(X[:, 0], X[:, 1:]).coef.mean)


@each_library
@pytest.mark.parametrize("kind", [pl.Float32, pl.Int16, pl.Boolean])
def test_null_lists_and_null_values(library, kind):
    values = (X[:, 1:] > 0).astype(int)
    lists = values.tolist()
    lists[2], lists[9][1] = None, None
    column = pl.Series("v", lists, pl.Array(pl.Int64, 3)).cast(pl.Array(kind, 3))
    frame, kept = library(pl.DataFrame(column)), np.setdiff1d(range(60), [2, 9])
    post = blm.fit(frame, Y, missing="drop")
    assert_allclose(post.coef.mean, blm.fit(values[kept], Y[kept]).coef.mean)
    with pytest.raises(ValueError, match=r"row 2, column 'v\[0\]'"):
        blm.fit(frame, Y)


@each_library
def test_means_and_effects_beside_a_block(library):
    frame = library(FRAME)
    plain, formula = blm.fit(frame, "y"), blm.fit("y ~ a + v", frame)
    for post in plain, formula:
        assert_allclose(post.effect(frame, "a").mean, COEF[1])
        at_zero = FITTED.mean() - COEF[1] * X[:, 0].mean()
        assert_allclose(post.means(frame, "a", at=[0, 1]).mean, [at_zero, at_zero + COEF[1]])
    assert_allclose(plain.effect(frame, "v[1]").mean, COEF[3])
    crossed = blm.fit("y ~ a * v", frame)
    coef = crossed.coef.mean
    assert_allclose(crossed.effect(frame, "a").mean, coef[1] + X[:, 1:].mean(axis=0) @ coef[-3:])
    for name in "v", "v[1]":
        with pytest.raises(ValueError, match="holds lists"):
            formula.effect(frame, name)


def test_a_pandas_column_of_fixed_size_lists_is_a_block():
    frame = FRAME.to_pandas(use_pyarrow_extension_array=True)
    for post in blm.fit(frame, "y"), blm.fit("y ~ a + v", frame):
        assert post.names == blm.fit(FRAME, "y").names
        assert_allclose(post.coef.mean, COEF)
        assert_allclose(post.predict(frame).mean, FITTED)


def test_lists_that_do_not_fit():
    post = blm.fit(FRAME, "y")
    for wrong in (X, X[:, :2]):
        for rows in (pl.DataFrame({"a": Y, "v": wrong}), {"a": 1.0, "v": wrong[0]}):
            with pytest.raises(ValueError, match="the size that the model's had"):
                post.predict(rows)
    with pytest.raises(TypeError, match="flat list"):
        blm.fit(pl.DataFrame({"v": X.reshape(60, 2, 2)}), Y)
    with pytest.raises(TypeError, match="cast it to an Array"):
        blm.fit(pl.DataFrame({"v": X.tolist()}), Y)


def tensor_makers(library):
    module = pytest.importorskip(library)
    if library == "jax.numpy":
        return module.asarray, lambda values: module.asarray(values, module.bfloat16)
    return (
        module.tensor,
        lambda values: module.tensor(values, requires_grad=True),
        lambda values: module.tensor(values, dtype=module.bfloat16, requires_grad=True),
    )


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_tensors_are_arrays(library):
    x, y, w = np.round(8 * X) / 8, np.round(8 * Y) / 8, np.arange(60) % 3 + 1.0  # exact in bfloat16

    def results(make):
        rows, values, weights = make(x), make(y), make(w)
        post, stream = blm.fit(rows, values, weights=weights), blm.Stream(4)
        stream.update(rows, values)
        stream.update(rows[0], values[0], weights[0])
        stream.remove(list(rows[:2]), list(values[:2]))
        return [
            post.predict(rows, weights=weights).logpdf(values),
            post.update(rows, values).coef.mean,
            post.loo(rows, values, weights=weights).mean,
            post.contrast(make(np.eye(5))).mean,
            stream.predict(rows[0]).mean,
            stream.run(rows, values).mean,
            blm.fit(rows, values, groups=weights).predict(rows, groups=weights[0]).mean,
            blm.rolling(rows, values, window=20).coef.mean,
            blm.sample(rows, values, blm.BayesianLasso(), rng=0).coef.mean,
            blm.lasso_path(rows, values).coef,
        ]

    for make in tensor_makers(library):
        for found, expected in zip(results(make), results(np.array), strict=True):
            assert_allclose(found, expected, atol=1e-9)


def test_tensors_that_cannot_be_read():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="on the device meta"):
        blm.fit(torch.empty((60, 4), device="meta"), Y)
    with pytest.raises(TypeError, match="to_dense"):
        blm.fit(torch.tensor(X).to_sparse(), Y)
