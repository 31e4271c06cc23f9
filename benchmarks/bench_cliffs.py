"""Every public call beside the plainest call that does like work, to find the slow ways in.

The two sides answer different questions, so nothing is compared but time, and that briefly. Run it
with ``--worst-first``: a ratio far under 1 is a cliff, or else work that the yardstick does not do.
"""

import pickle
import time
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from harness import Result
from scipy import sparse

import blm

#: A call is repeated for about this long, and at least twice, since the first may import.
SECONDS = 0.01
MODELS = 50
PROPER = {"cov": 1.0, "noise_var": 1.0, "include_intercept": True}
PRIORS = {
    "Ridge(1.0)": blm.Ridge(1.0),
    "Ridge()": blm.Ridge(),
    "GPrior()": blm.GPrior(),
    "hyper-g": blm.GPrior("hyper-g"),
    "ARD()": blm.ARD(),
    "Gaussian(cov=1)": blm.Gaussian(cov=1.0),
    "known noise": blm.Gaussian(cov=1.0, noise_var=1.0),
}


@pytest.fixture(params=[(500, 5), (20_000, 20)], ids=["small", "medium"])
def rows(request, problem):
    """One regression as arrays and as a frame, with weights and groups."""
    X, y = problem(*request.param)
    n, p = X.shape
    rng, names = np.random.default_rng(1), [f"x{j}" for j in range(p)]
    models = min(MODELS, n // (4 * p))
    w, g = rng.uniform(0.5, 2, n), rng.permutation(n) % models
    columns = dict(zip(names, X.T.copy(), strict=True))
    text = np.char.add("g", g.astype(str))
    return SimpleNamespace(
        X=X,
        y=y,
        Y=y[:, None] + rng.standard_normal((n, models)),
        w=w,
        g=g,
        text=text,
        columns=columns,
        frame=pd.DataFrame(columns | {"y": y, "w": w, "g": g, "text": text}),
        formula="y ~ " + " + ".join(names),
    )


@pytest.fixture
def sweep(race, rows):
    """Time each of some named calls beside one yardstick."""

    def seconds(call):
        times, stop = [], time.perf_counter() + SECONDS * (not race.once)
        while len(times) < 2 - race.once or time.perf_counter() < stop:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return min(times)

    def run(verb, yardstick, plain, calls):
        n, p = rows.X.shape
        with warnings.catch_warnings(action="ignore"):
            least = seconds(plain)
            for name, call in calls.items():
                job = f"{verb}, {n:,} × {p}, {name}"
                race.results.append(Result(job, None, yardstick, least, seconds(call), None))

    return run


def forms_of(rows):
    """The same X in each type that blm reads."""
    X, columns = rows.X, rows.columns
    whole = np.rint(10 * X)
    return {
        **{kind: whole.astype(kind) for kind in ("float32", "float16", "int64", "int8", ">f8")},
        "bool": X > 0,
        "Fortran order": np.asfortranarray(X),
        "strided": np.repeat(X, 2, axis=1)[:, ::2],
        "masked": np.ma.masked_invalid(X),
        "pandas, one block": pd.DataFrame(X, columns=list(columns)),
        "pandas, by column": pd.DataFrame(columns, copy=False),
        "pandas, mixed types": pd.DataFrame(columns).astype({"x0": "float32"}),
        "pandas, nullable": pd.DataFrame(columns).astype("Float64"),
        "pandas, Arrow types": pd.DataFrame(columns).astype("float64[pyarrow]"),
        "Polars": pl.DataFrame(columns),
        "Polars, bool": pl.DataFrame({name: x > 0 for name, x in columns.items()}),
        "Arrow": pa.table(columns),
        **{kind: sparse.csr_array(X * (X > 1)).asformat(kind) for kind in ("csr", "csc", "coo")},
    }


def fits_of(rows):
    """A call that makes each kind of result, and the arguments that read its rows again."""
    X, y, Y, w, g, frame, formula = (
        getattr(rows, name) for name in ("X", "y", "Y", "w", "g", "frame", "formula")
    )
    models = Y.shape[1]
    kept = len(X) // models * models
    stack = X[:kept].reshape(models, -1, X.shape[1]), y[:kept].reshape(models, -1)
    gaps = np.where(np.arange(len(y)) % 10, y, np.nan)

    def case(args, given=None, **options):
        given = given or {}
        read = args if not isinstance(args[0], str) else args[1:]
        return partial(blm.fit, *args, **given, **options), read, given

    return {
        **{name: case((X, y), prior=prior) for name, prior in PRIORS.items()},
        "weights": case((X, y), {"weights": w}),
        "counts": case((X, y), {"counts": np.ceil(w)}),
        "missing rows": case((X, gaps), missing="drop"),
        "Sandwich()": case((X, y), noise=blm.Sandwich()),
        "clusters": case((X, y), noise=blm.Sandwich(clusters=g)),
        "lags": case((X, y), noise=blm.Sandwich(lags=4)),
        "formula": case((formula, frame)),
        "formula, Polars": case((formula, pl.from_pandas(frame))),
        "formula, Arrow": case((formula, pa.table(frame))),
        "formula, a factor": case((formula + " + text", frame)),
        "formula, calls": case((formula + " + np.exp(x0) + x0:x1", frame)),
        "absorbed": case((formula + " | g", frame)),
        "multilevel": case((formula + " + (1 | g)", frame)),
        "groups": case((X, y), {"groups": g}),
        "groups of text": case((X, y), {"groups": rows.text}),
        "groups, Ridge(1.0)": case((X, y), {"groups": g}, prior=blm.Ridge(1.0)),
        "groups, Ridge()": case((X, y), {"groups": g}, prior=blm.Ridge()),
        "groups, Moderated()": case((X, y), {"groups": g}, noise=blm.Moderated()),
        "groups, Sandwich()": case((X, y), {"groups": g}, noise=blm.Sandwich()),
        "stack": case(stack),
        "responses": case((X, Y)),
    }


def read(fit, *args, **options):
    return fit(*args, **options).coef.std


def test_inputs(sweep, rows):
    X, y, forms = rows.X, rows.y, forms_of(rows)
    post = blm.fit(X, y)
    verbs = {
        "fit": lambda X: read(blm.fit, X, y),
        "predict": lambda X: post.predict(X).std,
        "update": lambda X: read(post.update, X, y),
        "loo": lambda X: blm.fit(X, y).loo(X, y),
        "sandwich": lambda X: read(blm.fit, X, y, noise=blm.Sandwich()),
        "lasso_path": lambda X: blm.lasso_path(X, y),
    }
    for verb, call in verbs.items():
        sweep(verb, "float64", partial(call, X), {k: partial(call, v) for k, v in forms.items()})


def test_fits(sweep, rows):
    calls = {name: partial(read, fit) for name, (fit, _, _) in fits_of(rows).items()}
    sweep("fit", "Flat()", partial(read, blm.fit, rows.X, rows.y), calls)


READS = {
    "interval": lambda post, args, given: post.coef.interval(),
    "cov": lambda post, args, given: post.coef.cov,
    "sample": lambda post, args, given: post.sample(100, rng=0),
    "noise_var": lambda post, args, given: post.noise_var.interval(),
    "summary": lambda post, args, given: str(post.summary()),
    "to_pandas": lambda post, args, given: post.to_pandas(),
    "test": lambda post, args, given: post.test(post.names[1:3]),
    "contrast": lambda post, args, given: post.contrast(np.ones(len(post.names))).std,
    "predict": lambda post, args, given: post.predict(args[0], groups=given.get("groups")).std,
    "update": lambda post, args, given: post.update(*args, **given),
    "loo": lambda post, args, given: post.loo(*args, **given).std,
    "diagnose": lambda post, args, given: post.diagnose(),
    "diagnose with rows": lambda post, args, given: post.diagnose(*args, **given),
    "shrinkage": lambda post, args, given: post.shrinkage(),
    "pickle": lambda post, args, given: pickle.loads(pickle.dumps(post)),
}


@pytest.mark.parametrize("verb", READS)
def test_reads(sweep, rows, verb):
    calls = {}
    for name, (fit, args, given) in fits_of(rows).items():
        call = partial(READS[verb], fit(), args, given)
        try:
            with warnings.catch_warnings(action="ignore"):
                call()
        except (AttributeError, ValueError):  # this kind of result does not offer it
            continue
        calls[name] = call
    plain = partial(READS[verb], blm.fit(rows.X, rows.y), (rows.X, rows.y), {})
    sweep(verb, "Flat()", plain, calls)


def test_reports(sweep, rows):
    X, y, frame = rows.X, rows.y, rows.frame
    post, ridge = blm.fit(rows.formula + " + text", frame), blm.fit(X, y, blm.Ridge(1.0))
    other = blm.fit(X, y, blm.GPrior())
    sweep(
        "report",
        "fit and predict",
        lambda: blm.fit(rows.formula + " + text", frame).predict(frame).std,
        {
            "means": lambda: post.means(frame, "text").std,
            "effect of a number": lambda: post.effect(frame, "x0").std,
            "effect of a factor": lambda: post.effect(frame, "text").std,
            "diagnose": lambda: post.diagnose(frame),
            "compare": lambda: blm.compare({"ridge": ridge, "g": other}),
            "sensitivity": lambda: blm.sensitivity(X, y, blm.Ridge(1.0)),
            "prior_predictive": lambda: blm.prior_predictive(X, blm.Gaussian(**PROPER)),
        },
    )


def test_series(sweep, rows):
    X, y, g = rows.X, rows.y, rows.g
    n, p = X.shape
    ticks, window = np.arange(n), 10 * p
    dates = ticks.astype("datetime64[D]")
    roll = partial(read, blm.rolling, X, y)
    sweep(
        "rolling",
        "a window of rows",
        partial(roll, window=window),
        {
            "half_life": partial(roll, half_life=window),
            "weights": partial(roll, window=window, weights=rows.w),
            "times": partial(roll, window=window, times=ticks),
            "dates": partial(roll, window=f"{window}D", times=dates),
            "groups": partial(roll, window=window, groups=g),
            "drift": partial(roll, drift=1e-3),
            "smoothed drift": partial(roll, drift=1e-3, smooth=True),
            "HeavyTailed()": partial(roll, half_life=window, noise=blm.HeavyTailed()),
            "formula": partial(read, blm.rolling, rows.formula, rows.frame, window=window),
        },
    )
    batch = blm.fit(X, y, groups=g)
    bank = batch.stream()
    sweep(
        "bank",
        "fit by groups",
        partial(read, blm.fit, X, y, groups=g),
        {
            "from a batch": batch.stream,
            "update": lambda: bank.update(g, X, y),
            "predict": lambda: bank.predict(X, i=g).std,
            "thompson": lambda: bank.thompson(X, 0, i=g),
            "stats": lambda: bank.stats,
        },
    )
