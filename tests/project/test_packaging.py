"""The extras are optional, and say how to install themselves."""

import importlib.resources
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import blm

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

#: For each extra, its module and a call that needs it.
NEEDS = {
    "arviz": ("arviz", "blm.sample(x, y, blm.BayesianLasso(1.0), rng=0).to_arviz()"),
    "formula": ("formulaic", "blm.fit('y ~ x', {'x': x, 'y': y})"),
    "pandas": ("pandas", "blm.fit(x, y).to_pandas()"),
    "progress": ("tqdm", "blm.lasso_path(x, y, progress=True)"),
}


def run(code):
    script = f"import sys\nx, y = [1, 2, 3, 4, 5, 6], [2, 1, 5, 4, 7, 6]\n{code}"
    return subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)


@pytest.mark.parametrize("extra", NEEDS)
def test_a_missing_extra_gives_its_install_command(extra):
    module, call = NEEDS[extra]
    assert extra in PROJECT["optional-dependencies"]
    error = run(f"sys.modules[{module!r}] = None\nimport blm\n{call}").stderr.splitlines()[-1]
    assert error.startswith("ModuleNotFoundError")
    assert f'pip install ".[{extra}]"' in error


def test_importing_and_fitting_load_no_extra():
    loaded = run("import blm\nblm.fit(x, y).predict([5]).interval()\nprint(*sys.modules)")
    assert loaded.returncode == 0, loaded.stderr
    extras = {"dask", "distributed", "matplotlib", "polars", "pyarrow", "sklearn"}
    extras |= {module for module, _ in NEEDS.values()}
    assert extras & set(loaded.stdout.split()) == set()


def test_the_types_are_installed():
    assert (importlib.resources.files("blm") / "py.typed").is_file()
    assert (importlib.resources.files("blm") / "_core.pyi").is_file()


def test_the_version_is_the_projects():
    assert blm.__version__ == PROJECT["version"]


def test_no_module_shares_a_name_with_a_public_function():
    modules = {path.name.removesuffix(".py") for path in importlib.resources.files("blm").iterdir()}
    assert "posterior" in modules
    assert modules.isdisjoint(blm.__all__)


def test_every_public_name_loads_though_a_plain_fit_leaves_most_out():
    done = run(
        "import blm\nblm.fit(x, y).summary()\nprint(*sys.modules)\n"
        "assert set(blm.__all__) <= set(dir(blm))\nfrom blm import *"
    )
    assert done.returncode == 0, done.stderr
    deferred = {"blm.online", "blm.lasso", "blm._solvers.multilevel", "blm._data.formulas.formula"}
    assert deferred.isdisjoint(done.stdout.split())


def test_a_deferred_package_imports_none_of_its_results():
    """A thread that unpickles one locks its module and then the package, the other way round."""
    done = run("import blm\nblm.lasso, blm.online, blm.scanning\nprint(*sys.modules)")
    assert done.returncode == 0, done.stderr
    inside = ("blm.lasso.", "blm.online.", "blm.scanning.")
    assert not [name for name in done.stdout.split() if name.startswith(inside)]
