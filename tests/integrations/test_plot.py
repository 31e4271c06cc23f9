"""The pictures draw the results' own numbers, and names stay text."""

import io
import subprocess
import sys
from itertools import pairwise
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import blm

NAMES = ["<b>bold</b>", r"$\oops$ \$", "_hidden"]
PICTURES = {
    "coefficients": lambda X, y: [blm.fit(X, y, blm.Ridge())],
    "inclusion": lambda X, y: [blm.average_models(X, y, rng=0)],
    "path": lambda X, y: [blm.lasso_cv(X, y, rng=0)],
    "predictive": lambda X, y: [blm.fit(X, y), X, y],
    "residuals": lambda X, y: [blm.fit(X, y), X, y],
    "rolling": lambda X, y: [blm.rolling(X, y, window=20)],
    "sensitivity": lambda X, y: [blm.sensitivity(X, y, blm.Ridge())],
    "shrinkage": lambda X, y: [blm.fit(X, y, blm.Ridge())],
}


@pytest.fixture(autouse=True)
def canvas():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


def problem(n=50, names=NAMES):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((n, len(names))), pd.date_range("2020", periods=n), names)
    return X, 1000 + X.iloc[:, -3:] @ [1, -2, 3] + rng.standard_normal(n)


def rendered_text(ax):
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    return set(ElementTree.fromstring(svg.getvalue()).itertext())


@pytest.mark.parametrize("name", PICTURES)
def test_draws_on_the_axes_given(name):
    draw, (_, ax) = getattr(blm.plot, name), plt.subplots()
    arguments = PICTURES[name](*problem())
    assert draw(*arguments, ax=ax) is ax
    assert ax.has_data()
    texts = rendered_text(ax)
    assert name in ("predictive", "residuals", "shrinkage") or texts >= set(NAMES)
    assert "Intercept" not in texts
    with pytest.raises(TypeError, match="expected the result of"):
        draw("text", *arguments[1:])
    assert len(plt.get_fignums()) == 1


def test_intervals_are_drawn_even_where_the_std_is_infinite():
    post = blm.fit(*problem(5))
    assert np.isinf(post.coef.std).all()
    ax = blm.plot.coefficients(post, level=0.8, terms=post.names)
    assert_allclose(ax.lines[-1].get_xdata(), post.coef.quantile(0.5))
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0].T, post.coef.interval(0.8))


def test_many_terms_keep_the_clearest_with_labels_apart():
    ax = blm.plot.coefficients(blm.fit(*problem(400, [f"g{j}" for j in range(300)])))
    ax.figure.canvas.draw()
    labels = ax.get_yticklabels()
    assert [text.get_text() for text in labels[:3]] == ["g299", "g298", "g297"]
    assert "of 300" in ax.get_title()
    assert not any(a.overlaps(b) for a, b in pairwise(t.get_window_extent() for t in labels))


def test_models_are_matched_by_name():
    X, y = problem()
    small = blm.fit(X[NAMES[:0:-1]], y)
    ax = blm.plot.coefficients({"_all": blm.fit(X, y), "$some$": small})
    assert_allclose(ax.lines[-1].get_xdata(), [np.nan, *small.coef.mean[:0:-1]])
    assert rendered_text(ax) >= {"_all", "$some$"}
    assert ax.get_legend().get_window_extent().x0 >= ax.get_window_extent().x1


def test_groups_stand_side_by_side():
    post = blm.fit(*problem(), groups=["a", "b"] * 25)
    ax = blm.plot.coefficients(post)
    assert_allclose([line.get_xdata() for line in ax.lines[1:]], post.coef.mean[:, 1:])


def test_predictive_has_bars_and_no_zigzag_when_other_columns_vary():
    X, y = problem()
    post = blm.fit(X, y)
    ax = blm.plot.predictive(post, X, y, against=NAMES[1])
    assert_allclose(ax.lines[0].get_xdata(), np.sort(X[NAMES[1]]))
    for band, noise in zip(ax.collections[:2], [False, True], strict=True):
        bounds = post.predict(X.sort_values(NAMES[1]), noise=noise).interval()
        assert_allclose(np.array(band.get_segments())[..., 1].T, bounds)
    assert ax.lines[0].get_linestyle() == "None"
    assert NAMES[1] in rendered_text(ax)


def test_bars_have_the_results_heights():
    X, y = problem()
    ax = blm.plot.shrinkage(blm.fit(X, y, blm.GPrior(3)))
    assert_allclose([bar.get_height() for bar in ax.patches], [0.75] * 3)
    average = blm.average_models(X[:8], y[:8])
    widths = [bar.get_width() for bar in blm.plot.inclusion(average).patches]
    assert_allclose(widths, np.sort(average.inclusion)[::-1])


def test_path_names_the_first_to_enter():
    path = blm.lasso_path(*problem(), alphas=[0, 2.5, 1.5, 0.1])
    ax = blm.plot.path(path, top=1)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [NAMES[2], "2 more"]
    assert_allclose(ax.lines[0].get_ydata(), path.coef[[1, 2, 3, 0], 3])


def test_rolling_draws_one_group_along_its_dates():
    X, y = problem()
    groups = np.arange(50) % 2
    result = blm.rolling(X, y, groups=groups)
    with pytest.raises(ValueError, match="2 groups"):
        blm.plot.rolling(result)
    line = blm.plot.rolling(result, rows=groups == 1).lines[0]
    assert (line.get_xdata() == X.index[1::2]).all()
    assert_allclose(line.get_ydata()[5:], result.coef.mean[1::2, 1][5:])


@pytest.mark.parametrize(("module", "library"), [("plot", "matplotlib"), ("sklearn", "sklearn")])
def test_extras_load_on_first_access_or_say_how_to_install(module, library):
    code = (
        f"import sys, blm; assert {library!r} not in sys.modules; "
        f"sys.modules[{library!r}] = None; blm.{module}"
    )
    run = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert f'pip install ".[{module}]"' in run.stderr.splitlines()[-1]


@pytest.mark.parametrize(("formula", "against"), [("y ~ a", None), ("y ~ poly(a, 2)", "a")])
def test_predictive_of_a_formula(formula, against):
    X, y = problem(names=list("abc"))
    frame = X.assign(y=y)
    post = blm.fit(formula, frame)
    line = blm.plot.predictive(post, frame, "y", against=against).lines[0]
    frame = frame.sort_values("a")
    assert line.get_linestyle() == "-"
    assert_allclose(line.get_data(), [frame["a"], post.predict(frame).mean])


def multilevel():
    rng = np.random.default_rng(0)
    codes, x = np.arange(60) % 3, rng.standard_normal(60)
    y = np.array([0, 9, -5])[codes] + np.array([4, -6, 0])[codes] * x + rng.standard_normal(60)
    frame = pd.DataFrame({"g": np.array(NAMES)[codes], "x": x, "y": y})
    return blm.fit("y ~ x + (x || g)", frame), frame


@pytest.mark.parametrize(("term", "column", "order"), [(None, 0, [1, 0, 2]), ("x", 1, [0, 2, 1])])
def test_varying_effects_are_sorted_beside_their_labels(term, column, order):
    (post, _), (_, ax) = multilevel(), plt.subplots()
    assert blm.plot.varying(post, "g", term=term, level=0.8, ax=ax) is ax
    names = [text.get_text() for text in ax.get_yticklabels()]
    assert names == [NAMES[i] for i in order]
    assert rendered_text(ax) >= set(NAMES)
    effects, rows = post.varying("g"), list(map(list(post.levels("g")).index, names))
    assert_allclose(ax.lines[-1].get_xdata(), effects.mean[rows, column])
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(ends.T, np.array(effects.interval(0.8))[:, rows, column])


def test_only_the_clearest_of_many_levels_are_drawn():
    post, _ = multilevel()
    ax = blm.plot.varying(post, "g", top=2)
    assert [text.get_text() for text in ax.get_yticklabels()] == NAMES[1:]
    assert "of 3" in ax.get_title()


def test_a_multilevel_posterior_is_drawn_or_refused():
    post, frame = multilevel()
    assert_allclose(blm.plot.coefficients(post).lines[-1].get_xdata(), post.coef.mean[1:])
    line = blm.plot.predictive(post, frame, "y").lines[0]
    assert_allclose(np.sort(line.get_ydata()), np.sort(post.predict(frame).mean))
    with pytest.raises(AttributeError, match="has no shrinkage"):
        blm.plot.shrinkage(post)
    with pytest.raises(ValueError, match="not among"):
        blm.plot.varying(post, "g", term="z")
    with pytest.raises(TypeError, match="expected the result of"):
        blm.plot.varying(blm.fit("y ~ x", frame), "g")


def test_many_groups_get_a_labelled_row_each():
    post = blm.fit(*problem(180), groups=np.arange(180) % 18)
    ax = blm.plot.coefficients(post)
    assert_allclose(ax.lines[-1].get_xdata(), post.coef.mean[:, 1:].T.ravel())
    assert ax.get_yticklabels()[19].get_text() == f"{NAMES[1]}, 1"
    many = blm.fit(*problem(300), groups=np.arange(300) % 30)
    assert blm.plot.coefficients(many).get_title().endswith("60 furthest from zero, of 90")


def test_residuals_are_weighted_and_skip_missing_rows():
    X, y = problem()
    y.iloc[3], w = np.nan, np.linspace(1, 4, 50)
    post = blm.fit(X, y, weights=w, missing="drop")
    fitted = post.predict(X, noise=False).mean
    expected = np.delete(np.c_[fitted, (y - fitted) * np.sqrt(w), X[NAMES[1]]], 3, axis=0)
    ax = blm.plot.residuals(post, X, y, weights=w)
    assert_allclose(ax.collections[0].get_offsets(), expected[:, :2])
    ax = blm.plot.residuals(post, X, y, weights=w, against=NAMES[1])
    assert_allclose(ax.collections[0].get_offsets(), expected[:, [2, 1]])
    assert NAMES[1] in rendered_text(ax)
    points = blm.plot.residuals(post, X, y, weights=w, normal=True).collections[0].get_offsets()
    assert_allclose(np.sort(points[:, 0]), stats.norm.ppf((np.arange(49) + 0.5) / 49), atol=1e-12)


def test_effects_are_predictions_averaged_over_the_other_columns():
    frame = multilevel()[1]
    post = blm.fit("y ~ g * x + I(x**2)", frame)
    x, centre = blm.plot.effect(post, frame, "x").lines[0].get_data()
    assert_allclose(x[[0, -1]], [frame.x.min(), frame.x.max()])
    assert_allclose(centre[::33], [post.predict(frame.assign(x=v)).mean.mean() for v in x[::33]])
    ax = blm.plot.effect(post, frame, "g")
    expected = [post.predict(frame.assign(g=name)).mean.mean() for name in sorted(NAMES)]
    assert_allclose(ax.lines[0].get_ydata(), expected)
    assert rendered_text(ax) >= set(NAMES)


def test_predictions_are_labelled_by_the_fits_response():
    frame = pd.DataFrame({"x": np.arange(6.0), "cost": [1.0, 3, 2, 5, 4, 8]})
    for post, name in [
        (blm.fit("log(cost) ~ x", frame), "log(cost)"),
        (blm.fit(frame, "cost"), "cost"),
        (blm.fit(frame[["x"]], frame["cost"].to_numpy()), "Response"),
    ]:
        assert blm.plot.predictive(post, frame[["x"]]).get_ylabel() == name
