"""Rules of the architecture that import-linter cannot see."""

import ast
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import blm

ROOT = Path(blm.__file__).parent
TREES = {path.relative_to(ROOT): ast.parse(path.read_bytes()) for path in ROOT.rglob("*.py")}
#: Public members of named tuples, frames, Dask and Python itself, in spite of their underscore.
FOREIGN = {
    "_replace",
    "_asdict",
    "_fields",
    "_meta",
    "_getframe",
    "_safe_indexing",
    "_current_frames",
}


def package_of(path):
    """A module at the top is a package of its own."""
    return path.parts[0]


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in FOREIGN


def is_own(node):
    """Whether an attribute is read from the instance or its class, perhaps by inheritance."""
    return ast.unparse(node.value) in ("self", "cls", "super()")


def test_no_package_reads_the_underscore_members_of_another():
    defined = defaultdict(set)
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                defined[package_of(path)].add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined[package_of(path)].add(node.id)
            elif (
                isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node)
            ):
                defined[package_of(path)].add(node.attr)
    # The streams' classes are half in the core.
    stub = ast.parse((ROOT / "_core.pyi").read_bytes())
    defined["online"] |= {n.name for n in ast.walk(stub) if isinstance(n, ast.FunctionDef)}

    found = []
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            names = []
            if isinstance(node, ast.Attribute) and not is_own(node):
                names = [node.attr] * (node.attr not in defined[package_of(path)])
            elif isinstance(node, ast.ImportFrom):
                names = [alias.name for alias in node.names]
            found += [f"{path}:{node.lineno} {name}" for name in names if is_private(name)]
    assert not found


def test_only_the_data_the_statistics_and_solve_ask_what_kind_of_input_they_have():
    questions = {"is_sparse", "issparse", "is_dask", "is_dask_frame", "has_lazy_rows", "SINGLE"}
    questions |= {"sparse", "stacked", "nnz", "batch", "WideForm", "TriangleForm", "SparseRows"}
    found = []
    for path, tree in TREES.items():
        if package_of(path) in ("_data", "_stats", "_backend") or path.name == "solve.py":
            continue
        for node in ast.walk(tree):
            if isinstance(node, (ast.If, ast.IfExp, ast.While, ast.Assert)):
                asked = {getattr(n, "id", getattr(n, "attr", None)) for n in ast.walk(node.test)}
                if asked & questions:
                    found.append(f"{path}:{node.lineno}")
    assert not found


class Decaying(blm.priors.Prior):
    rate: float = 2.0

    def as_rows(self, p, names, intercept):
        return self.slope_rows(self.rate ** np.arange(p), np.zeros(p), intercept)


class Firm(blm.Ridge):
    pass


class Reported(blm.Posterior):
    def slopes(self):
        return self.coef.mean[1:]


@pytest.mark.parametrize(
    ("own", "built_in"),
    [(Decaying(3.0), blm.NormalInverseGamma(precision=3.0 ** np.arange(4))), (Firm(), blm.Ridge())],
)
def test_a_users_prior_works_as_a_built_in_one(own, built_in, data, tmp_path):
    X, y = data
    post, expected = blm.fit(X, y, own), blm.fit(X, y, built_in)
    stream = blm.Stream(4, own)
    stream.update(X, y)
    for same in (post, pickle.loads(pickle.dumps(post)), stream.posterior):
        assert type(same.prior) is type(own)
        assert_allclose(same.coef.std, expected.coef.std)
    assert_allclose(post.loo(X, y).mean, expected.loo(X, y).mean)
    assert_allclose(blm.compare({"own": post, "built in": expected}).probability, 0.5)
    with pytest.raises(TypeError, match="only blm's own priors"):
        blm.save(post, tmp_path / "post.npz")


def test_a_users_posterior_keeps_its_class_and_every_method(data):
    X, y = data
    fitted = blm.fit(X, y, blm.Ridge())
    post = Reported(fitted.stats, blm.Ridge())
    post.note = "mine"
    assert_allclose(post.loo(X, y).mean, fitted.loo(X, y).mean)
    assert post.diagnose(X, y) == fitted.diagnose(X, y)
    assert_allclose(post.update(X, y).slopes(), fitted.update(X, y).coef.mean[1:])
    assert pickle.loads(pickle.dumps(post)).note == "mine"
    groups = Reported.of(blm.fit(X, y, groups=np.arange(40) % 2).solved)
    assert_allclose(groups[1].slopes(), blm.fit(X[1::2], y[1::2]).coef.mean[1:])


def test_a_result_offers_only_what_works_on_it(data):
    for result in (blm.average_models(*data), blm.sample(*data, blm.BayesianLasso(), rng=0)):
        for name in ("update", "stream", "loo", "diagnose", "shrinkage", "group"):
            assert not hasattr(result, name)
            assert name not in dir(result)
        for name in dir(result):
            getattr(result, name)
