"""Misuse of the public interface. `test_no_crash.py` runs each part in a process of its own."""

import contextlib
import copy
import inspect
import io
import pickle
import sys
import threading
from functools import cache, partial

import misuse_core
import numpy as np
import pandas as pd
import scipy.sparse
from nonsense import Trials, instead_of

import blm

RNG = np.random.default_rng(0)
X, WIDE = RNG.normal(size=(20, 3)), RNG.normal(size=(2, 3))
Y = X @ [1.0, 0.0, -1.0] + RNG.normal(size=20)
GROUPS = np.arange(20) % 2
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Y, g=GROUPS)
KNOWN = blm.Gaussian(cov=1.0, noise_var=1.0, include_intercept=True)
ROWS = {"X": X, "y": Y}
WEIGHTED = ROWS | {"weights": np.ones(20), "counts": np.ones(20)}
FEW_DRAWS = {"draws": 20, "chains": 2, "warmup": 10, "rng": 0}

#: A valid call of each verb.
VERBS = {
    "flat": partial(blm.fit, **WEIGHTED),
    "ridge": partial(blm.fit, **WEIGHTED, prior=blm.Ridge()),
    "hyper-g": partial(blm.fit, **WEIGHTED, prior=blm.GPrior("hyper-g")),
    "ard": partial(blm.fit, **WEIGHTED, prior=blm.ARD()),
    "wide": partial(blm.fit, X=WIDE, y=Y[:2], prior=blm.Ridge(1.0)),
    "sparse": partial(blm.fit, X=scipy.sparse.csr_array(X), y=Y),
    "stack": partial(blm.fit, X=RNG.normal(size=(9, 8, 3)), y=RNG.normal(size=(9, 8))),
    "responses": partial(blm.fit, X=X, y=np.column_stack([Y, Y**2])),
    "groups": partial(blm.fit, **ROWS, groups=GROUPS),
    "pooled": partial(
        blm.fit, X=X[:, :1].copy(), y=Y, prior=blm.Pooled(), groups=np.arange(20) % 4
    ),
    "stats": partial(blm.SufficientStats.from_data, **WEIGHTED),
    "batches": partial(blm.SufficientStats.from_batches, batches=[(X, Y)]),
    "moments": partial(blm.SufficientStats.from_moments, n=20, mean=np.ones(4), cov=np.eye(4)),
    "stream": partial(blm.Stream, p=3, prior=KNOWN),
    "window": partial(blm.Stream, p=3, forget=0.9, window=8),
    "bank": partial(blm.StreamBank, k=2, p=3, prior=KNOWN),
    "rolling": partial(blm.rolling, **ROWS, window=8, groups=GROUPS),
    "map": partial(blm.map_estimate, **WEIGHTED, prior=blm.Laplace(1.0, noise_var=1.0)),
    "path": partial(blm.lasso_path, **ROWS, alphas=np.array([0.5, 0.1])),
    "cv": partial(blm.lasso_cv, **ROWS, alphas=np.array([0.5, 0.1]), folds=2, rng=0),
    "sample": partial(blm.sample, **WEIGHTED, prior=blm.Horseshoe(), **FEW_DRAWS),
    "average": partial(blm.average_models, **WEIGHTED, prior=blm.GPrior("hyper-g")),
    "sensitivity": partial(blm.sensitivity, **ROWS, prior=blm.Ridge(1.0), scales=np.ones(2)),
    "prior predictive": partial(blm.prior_predictive, X=X, prior=KNOWN),
    "compare": partial(blm.compare, posteriors={"a": blm.fit(X, Y, KNOWN)}),
    "frame": partial(blm.fit, X=FRAME[["a", "b", "c"]], y=FRAME.y, prior=blm.Ridge(1.0)),
    "formula": partial(blm.fit, X="y ~ a + C(g)", y=FRAME, weights=np.ones(20)),
}
PRIORS = [
    partial(blm.Gaussian, mean=np.ones(3), cov=np.eye(3), noise_var=1.0),
    partial(blm.NormalInverseGamma, precision=np.ones(3)),
    partial(blm.Laplace, rate=1.0, noise_var=1.0),
    *map(partial, [blm.GPrior, blm.Ridge, blm.ARD, blm.BayesianLasso, blm.Horseshoe]),
]
#: Valid arguments of methods, by the name of the parameter.
ARGUMENTS = ROWS | {"x": X[0], "L": np.eye(4), "u": 0.3, "v": 0.3, "factor": 0.5, "i": 0}
ARGUMENTS |= {"label": 0, "index": 0, "other": blm.SufficientStats.from_data(X, Y)}
#: Any length of these is valid, and takes as long as it asks for.
DURATIONS = {"warmup", "thin", "steps"}


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [each for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def unaligned(value):
    if isinstance(value, np.ndarray):
        yield np.frombuffer(bytes(1) + value.tobytes(), value.dtype, offset=1).reshape(value.shape)


def spoilt(call):
    """Yield a partial call with each wrong value for each of its parameters."""
    for each in parameters(call):
        for wrong in [*instead_of(each.default), *unaligned(each.default)]:
            if not (each.name in DURATIONS and isinstance(wrong, int) and wrong > 100):
                yield partial(call, **{each.name: wrong})


@cache
def members(cls):
    """Return a class's public attributes, and its methods with valid arguments."""
    attributes, methods = [], {}
    for name in [*dir(cls), "__getitem__", "__len__", "__add__", "__repr__"][::-1]:
        public = not name.startswith("_") or name[2:-2] in ("getitem", "len", "add", "repr")
        member = getattr(cls, name, None)
        if public and inspect.isfunction(member) | ("cython_function" in repr(type(member))):
            needed = [each.name for each in parameters(member)[1:] if each.default is each.empty]
            methods[name] = {key: ARGUMENTS.get(key, 1) for key in needed}
            if "x" in needed and "y" in needed:
                methods[name]["y"] = Y[0]
        elif not name.startswith("_"):
            attributes.append(name)
    methods.pop("to_arviz", None)  # which takes seconds to import
    return attributes, methods


def is_ours(obj):
    return type(obj).__module__.startswith("blm")


def read(trials, obj):
    """Read every attribute and call every method; return the results that are blm's objects."""
    attributes, methods = members(type(obj))
    results = [trials.attempt(getattr, obj, name) for name in attributes]
    results += [trials.attempt(getattr(obj, name), **valid) for name, valid in methods.items()]
    return list(filter(is_ours, results))


def glance(trials, obj):
    """Use a result in the few ways that reach the compiled core."""
    for use in (
        lambda: obj.update(*[0] * isinstance(obj, blm.StreamBank), X[0], Y[0]),
        lambda: obj.coef.std,
        lambda: obj.predict(X[0]).std,
        lambda: obj.predict(X[:2]).std,
        lambda: obj.sample(2, rng=0),
        lambda: obj.hyper.cdf(1.0),
    ):
        trials.attempt(use)


def objects(trials):
    """Yield each verb's result, and one of each class that those lead to."""
    seen = set()
    for name, verb in VERBS.items():
        print(name, flush=True)
        obj = verb()
        if isinstance(obj, blm.Stream):
            obj.update(X, Y)
        yield obj
        for result in read(trials, obj):
            if type(result) not in seen and not isinstance(result, blm.Posterior):
                seen.add(type(result))
                yield result


def verbs(trials):
    for name, verb in VERBS.items():
        print(name, flush=True)
        for call in spoilt(verb):
            if (result := trials.attempt(call)) is not None:
                glance(trials, result)
        rows = {key: value for key, value in verb.keywords.items() if key in (*WEIGHTED, "groups")}
        for n in 0, 1, 2:
            few = {key: value[:n] for key, value in rows.items()}
            read(trials, trials.attempt(verb, **few))
            for p in (0, 1, 3) if isinstance(rows.get("X"), np.ndarray) else ():
                read(trials, trials.attempt(verb, **few | {"X": few["X"][..., :p]}))
    for maker in PRIORS:
        print(maker.func.__name__, flush=True)
        for call in spoilt(maker):
            if (prior := trials.attempt(call)) is not None:
                for name in "flat", "wide", "stream", "map", "sample", "average":
                    glance(trials, trials.attempt(VERBS[name], prior=prior))


def methods(trials):
    for obj in objects(trials):
        for name, valid in members(type(obj))[1].items():
            for call in spoilt(partial(getattr(obj, name), **valid)):
                trials.attempt(getattr, trials.attempt(call), "std")


def half_built(trials):
    for obj in objects(trials):
        cls = type(obj)
        blank = trials.attempt(cls.__new__, cls)
        read(trials, blank)
        for use in copy.copy, pickle.dumps, blm.fit, partial(blm.fit, X, Y):
            trials.attempt(use, blank)
    for name in "stream", "window", "bank":
        obj = VERBS[name]()
        for p in 1, 30:
            trials.attempt(obj.__init__, **VERBS[name].keywords | {"p": p})
            glance(trials, obj)


def pickles(trials):
    """Replace each array and number that a pickle holds, however deep, and use what loads."""

    class Leaves(pickle.Pickler):
        def persistent_id(self, value):
            if type(value) in (np.ndarray, int, float, bool) or value is None:
                leaves.append(value)
                return str(len(leaves) - 1)
            return None

    def load(at, wrong):
        loader = Loader(io.BytesIO(file.getvalue()))
        loader.leaves = [*leaves[:at], wrong, *leaves[at + 1 :]]
        return loader.load()

    class Loader(pickle.Unpickler):
        def persistent_load(self, at):
            return copy.copy(self.leaves[int(at)])

    rng = np.random.default_rng(0)
    for obj in objects(trials):
        leaves, file = [], io.BytesIO()
        trials.attempt(Leaves(file).dump, obj)
        changes = [(at, wrong) for at, leaf in enumerate(leaves) for wrong in instead_of(leaf)]
        for i in rng.permutation(len(changes))[:250]:
            if (loaded := trials.attempt(load, *changes[i])) is not None:
                glance(trials, loaded)
                trials.attempt(lambda loaded=loaded: (loaded.interval(), loaded.sample(2)))


def integrations(trials):
    """scikit-learn's estimators and the plots, apart because they are slow to import."""
    from matplotlib.figure import Figure

    for cls in blm.sklearn.BayesianRegressor, blm.sklearn.Lasso, blm.sklearn.LassoCV:
        print(cls.__name__, flush=True)
        make = partial(cls, **{"cv": 2, "alphas": 3} if cls is blm.sklearn.LassoCV else {})
        for call in spoilt(make):
            trials.attempt(lambda call=call: call().fit(X, Y).predict(X))
        for call in spoilt(partial(make().fit, **ROWS, sample_weight=np.ones(20))):
            trials.attempt(lambda call=call: call().predict(X))
        for call in spoilt(partial(make().fit(X, Y).predict, X=X)):
            trials.attempt(call)
        read(trials, cls.__new__(cls))
    results, ax = list(objects(trials)), Figure().subplots()
    for name in blm.plot.__all__:
        print(name, flush=True)
        for obj in [None, X, *results[::3]]:
            trials.attempt(getattr(blm.plot, name), obj, *[X] * (name == "predictive"), ax=ax)


def races(trials):
    """Another thread rewrites, reshapes and tries to resize the arrays that calls are reading."""
    rng, n = np.random.default_rng(0), 20_000
    dense, y, groups = rng.normal(size=(n, 3)), rng.normal(size=n), np.arange(n) % 50
    sparse, arms = scipy.sparse.csr_array(dense), np.arange(n) % 2
    post, done = blm.fit(dense, y), threading.Event()
    csc, coo, estimator = sparse.tocsc(), sparse.tocoo(), blm.sklearn.Lasso().fit(dense, y)
    victims = [dense, y, groups, arms, sparse.data, sparse.indices, sparse.indptr]
    victims += [csc.indices, csc.indptr, *coo.coords]

    def meddle():
        while not done.is_set():
            array = victims[rng.integers(len(victims))]
            at = rng.integers(array.size)
            before = array.flat[at]
            array.flat[at] = np.nan if array.dtype.kind == "f" else rng.choice([-(2**30), 2**30])
            with contextlib.suppress(ValueError):
                array.resize(1)
            done.wait(0.0005)
            array.flat[at] = before
            done.wait(0.001)

    sys.setswitchinterval(1e-4)
    thread = threading.Thread(target=meddle, daemon=True)
    thread.start()
    for _ in range(20):
        for rows in dense, sparse, csc, coo:
            trials.attempt(estimator.predict, rows)
            trials.attempt(blm.fit, rows, y, workers=2)
            trials.attempt(blm.fit, rows, y, groups=groups, missing="drop")
            trials.attempt(lambda rows=rows: post.predict(rows).std)
            trials.attempt(blm.lasso_path, rows, y, [0.1])
        trials.attempt(blm.rolling, dense, y, window=50, groups=groups)
        trials.attempt(VERBS["bank"]().update, arms, dense, y)
    done.set()
    thread.join()


PARTS = {"core": misuse_core.misuse} | {
    part.__name__: part for part in (verbs, methods, half_built, pickles, integrations, races)
}

if __name__ == "__main__":
    trials = Trials()
    PARTS[sys.argv[1]](trials)
    print(trials.returned, trials.raised)
