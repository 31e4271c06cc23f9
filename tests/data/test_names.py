"""Names that a fit was given are remembered, and later ones are never ignored."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import blm

i = np.arange(24)
D = pd.DataFrame(
    {
        "x": i * 1.0,
        "z": np.cos(i),
        "w": 1.0 + i % 5,
        "g": list("abc") * 8,
        "y": 5 + 2 * i + (7 * i % 11 - 5) / 5,
    }
)
FIRST, LATER = D[:12], D[12:]
FITS = {
    "formula": lambda d, **options: blm.fit("y ~ x", d, **options),
    "frame": lambda d, **options: blm.fit(d[["x", "w", "y"]], "y", **options),
}


@pytest.fixture(params=FITS)
def fit(request):
    return FITS[request.param]


def _saved(post, folder):
    blm.save(post, folder / "post.npz")
    return blm.load(folder / "post.npz", trust_formula=True)


@pytest.mark.parametrize("argument", ["weights", "counts"])
@pytest.mark.parametrize("kind", [lambda d: d, pl.from_pandas, lambda d: dd.from_pandas(d, 3)])
def test_update_reads_the_column_that_the_fit_named(fit, argument, kind, tmp_path):
    slope, intercept = np.polyfit(D.x, D.y, 1, w=np.sqrt(D.w))
    assert intercept == pytest.approx(5.2315, abs=1e-4)
    post = fit(FIRST, **{argument: "w"})
    for same in (post, pickle.loads(pickle.dumps(post)), _saved(post, tmp_path)):
        assert_allclose(same.update(kind(LATER), "y").coef.mean, [intercept, slope])


@pytest.mark.parametrize("argument", ["weights", "counts"])
def test_update_refuses_rows_without_that_column(fit, argument):
    post = fit(FIRST, **{argument: "w"})
    with pytest.raises(ValueError, match=f"{argument} from the column 'w'"):
        post.update(LATER.drop(columns="w"), "y")
    with pytest.raises(ValueError, match=f"{argument} from the column 'w'"):
        post.update(LATER[["x"]].to_numpy(), LATER.y.to_numpy())
    given = post.update(LATER.drop(columns="w"), "y", **{argument: LATER.w})
    assert_allclose(given.coef.std, fit(D, **{argument: "w"}).coef.std)


def test_predict_reads_the_weights(fit):
    post = fit(FIRST, weights="w")
    noise = post.noise_var.mean / LATER.w
    assert_allclose(post.predict(LATER).noise_var, noise)
    assert_allclose(post.predict(dd.from_pandas(LATER, 3)).noise_var.compute(), noise)
    assert_allclose(post.predict(LATER.iloc[3]).noise_var, noise.iloc[3])
    assert_allclose(post.predict({"x": 1.0, "w": 4.0}).noise_var, post.noise_var.mean / 4)
    assert_allclose(post.predict(LATER, weights=2.0).noise_var, post.noise_var.mean / 2)
    assert_allclose(post.loo(FIRST, "y").mean, post.loo(FIRST, "y", weights=FIRST.w).mean)


def test_counts_do_not_change_the_noise_of_a_prediction(fit):
    post = fit(FIRST, counts="w")
    assert_allclose(post.predict(LATER[["x"]]).noise_var, post.noise_var.mean)


VERBS = {
    "fit": lambda: blm.fit("y ~ x + z", D, weights="w"),
    "ridge": lambda: blm.fit("y ~ x + z", D, blm.Ridge(), weights="w"),
    "average": lambda: blm.average_models("y ~ x + z", D, weights="w"),
    "sample": lambda: blm.sample("y ~ x + z", D, blm.BayesianLasso(), weights="w", rng=0),
    "group": lambda: blm.fit("y ~ x + z", D, weights="w", groups="g").group("a"),
}


@pytest.mark.parametrize("verb", VERBS)
def test_rows_without_weights_have_a_mean_and_no_noise(verb):
    post = VERBS[verb]()
    whole, bare = post.predict(LATER), post.predict(LATER[["x", "z"]])
    assert_allclose(whole.noise_var * LATER.w, post.noise_var.mean)
    assert_allclose(bare.mean, whole.mean)
    assert_allclose(bare.mean_var, whole.mean_var)
    assert_allclose(post.predict(LATER[["x", "z"]], noise=False).var, whole.mean_var)
    for read in (
        lambda: bare.std,
        lambda: bare.cov,
        bare.interval,
        bare.sample,
        lambda: bare.logpdf(LATER.y),
    ):
        with pytest.raises(ValueError, match="weights from the column 'w'"):
            read()


def test_sensitivity_and_batches_keep_the_weights():
    scaled = blm.sensitivity("y ~ x", D, blm.Ridge(1.0), [1.0], at=LATER, weights="w")
    expected = blm.fit("y ~ x", D, blm.Ridge(1.0), weights="w").predict(LATER)
    assert_allclose(scaled.predictions.std[0], expected.std)
    stats = blm.SufficientStats.from_batches([("y ~ x", FIRST, "w"), ("y ~ x", LATER)])
    assert_allclose(blm.fit(stats).coef.mean, blm.fit("y ~ x", D, weights="w").coef.mean)


@pytest.mark.parametrize("labels", [np.arange(308, 314), np.array(list("abcdef"))])
def test_a_slip_in_a_label_is_not_a_new_group(labels, rng):
    frame = pd.DataFrame({"Subject": labels.repeat(8), "x": rng.normal(size=48)})
    frame["y"] = rng.normal(size=6).repeat(8) * 3 + frame.x + rng.normal(size=48)
    post = blm.fit(frame, "y", blm.Pooled(), groups="Subject")
    slips = ["309", "309.0", " 310"] if labels.dtype.kind == "i" else ["A", "b "]
    for slip in ["subject", "SUBJECT ", "x", *slips]:
        with pytest.raises(ValueError, match="unseen label"):
            post.predict(frame, groups=slip)
    with pytest.raises(ValueError, match="unseen label"):
        post.predict(frame.assign(Subject=slips[0]))
    with pytest.raises(ValueError, match="column 'Subject'"):
        post.update(frame, "y", groups="subject")
    new = post.predict(frame, groups="new")
    assert (
        np.subtract(*new.interval()[::-1]) > np.subtract(*post.predict(frame).interval()[::-1])
    ).all()


def test_responses_are_matched_by_name():
    frame = D[["x", "y", "z"]]
    post = blm.fit(frame, ["y", "z"])
    forecast = blm.rolling(frame, ["y", "z"]).forecast
    for predictive in (post.predict(frame), post.loo(frame, ["y", "z"]), forecast):
        expected = predictive.logpdf(frame[["y", "z"]].to_numpy())
        for given in (frame[["z", "y"]], frame, pl.from_pandas(frame[["z", "y"]]), dict(frame)):
            assert_allclose(predictive.logpdf(given), expected)
        with pytest.raises(ValueError, match="'y'"):
            predictive.cdf(frame[["z", "x"]])
    one = post.predict(frame.iloc[3])
    assert_allclose(
        one.cdf(frame.iloc[3][["z", "y"]]), one.cdf(frame.iloc[3][["y", "z"]].to_numpy())
    )


def test_coefficients_are_matched_by_name():
    coef = blm.fit("y ~ x + z", D).coef
    values = {"z": 0.0, "Intercept": 5.0, "x": 2.0}
    for given in (values, pd.Series(values)):
        assert_allclose(coef.cdf(given), coef.cdf([5.0, 2.0, 0.0]))
    assert coef.cdf(np.array([[0.0], [2.0], [5.0]])).shape == (3, 3)


def test_named_tuples_and_records_are_matched_by_name():
    post, swapped = blm.fit(D[["x", "z"]], D.y), D[["z", "x"]]
    expected = post.predict(D).mean
    for rows in (list(swapped.itertuples(index=False)), list(D.itertuples()), swapped.to_records()):
        assert_allclose(post.predict(rows).mean, expected)
        assert_allclose([post.predict(row).mean for row in rows], expected)
    stream = blm.Stream(["x", "z"])
    for row, y in zip(swapped.itertuples(index=False), D.y, strict=True):
        stream.update(row, y)
    assert_allclose(stream.posterior.coef.mean, post.coef.mean)
    by_formula = blm.fit("y ~ x + g", D)
    assert_allclose(by_formula.predict(next(D.itertuples())).mean, by_formula.predict(D).mean[0])

    both = blm.fit(D[["x", "y", "z"]], ["y", "z"])
    responses = next(D[["z", "y"]].itertuples(index=False))
    assert_allclose(
        both.update({"x": 0.0}, responses).coef.mean, both.update(D[:1], ["y", "z"]).coef.mean
    )


def test_rows_whose_indexes_differ_are_refused():
    shuffled = D.sample(frac=1, random_state=0)
    post = blm.fit(D[["x", "z"]], D.y)
    bank = blm.StreamBank(2, ["x", "z"], blm.Ridge(1.0))
    arms = pd.Series(i % 2, D.index)
    for call in (
        lambda: bank.update(arms.loc[shuffled.index], D[["x", "z"]], D.y),
        lambda: bank.update(arms.loc[shuffled.index], D[["x", "z"]].to_numpy(), D.y),
        lambda: blm.fit("y ~ x", {"x": D.x, "y": shuffled.y}),
        lambda: blm.fit("y ~ x", {"x": D.x, "y": D.y}, weights=shuffled.w),
        lambda: post.predict({"x": D.x, "z": shuffled.z}),
        lambda: post.update({"x": D.x, "z": D.z}, shuffled.y),
        lambda: post.predict(D).logpdf(shuffled.y),
        lambda: post.predict(D).cdf(shuffled[["y"]]),
    ):
        with pytest.raises(ValueError, match=r"indexes of .* differ"):
            call()
    bank.update(arms, D[["x", "z"]], D.y)
    assert bank[0].n == 12


def test_one_response_in_a_column_has_one_density_a_row():
    X, y = D[["x"]].to_numpy(), D.y.to_numpy()
    flat = blm.fit(X, y).predict(X)
    expected = flat.logpdf(y)
    for column in (blm.fit(X, y[:, None]).predict(X), blm.fit(D[["x"]], D[["y"]]).predict(D)):
        for given in (y, y[:, None], D.y, D[["y"]]):
            assert_allclose(column.logpdf(given), expected[:, None])
    assert_allclose(flat.logpdf(D[["y"]]), expected)
    with pytest.raises(ValueError, match="ravel"):
        flat.logpdf(y[:, None])
    assert flat.logpdf(np.tile(y[:, None], 24)).shape == (24, 24)


@pytest.mark.parametrize(
    "duration", [np.timedelta64(20, "ns"), np.timedelta64(1), pd.Timedelta(20)]
)
def test_a_duration_is_never_a_count(duration):
    for call in (
        lambda: blm.rolling(D.x, D.y, min_rows=duration),
        lambda: blm.Stream(1, forget=duration),
        lambda: blm.Ridge(duration),
        lambda: blm.fit(D.x, D.y, workers=duration),
        lambda: blm.fit(D.x, D.y).sample(duration),
    ):
        with pytest.raises(TypeError, match="must be"):
            call()
    # A window may be a duration, which then needs times, and a unit.
    for call in (
        lambda: blm.rolling(D.x, D.y, window=duration),
        lambda: blm.Stream(1, window=duration).update(1.0, 2.0),
    ):
        with pytest.raises((TypeError, ValueError), match=r"pass times?=|must be a fixed duration"):
            call()


def test_every_verb_takes_the_frame_of_a_formula_as_data():
    lasso = blm.Laplace(1.0, noise_var=1.0)
    for verb, options, read in [
        (blm.fit, {}, lambda r: r.coef.mean),
        (blm.rolling, {}, lambda r: r.coef.mean),
        (blm.average_models, {}, lambda r: r.coef.mean),
        (blm.sample, {"prior": lasso, "rng": 0}, lambda r: r.coef.mean),
        (blm.sensitivity, {"prior": blm.Ridge(1.0)}, lambda r: r.coef.mean),
        (blm.map_estimate, {"prior": lasso}, lambda r: r.coef),
        (blm.lasso_path, {}, lambda r: r.coef),
        (blm.lasso_cv, {"rng": 0}, lambda r: r.coef),
        (blm.SufficientStats.from_data, {}, lambda r: r.mean),
    ]:
        assert_allclose(read(verb("y ~ x", data=D, **options)), read(verb("y ~ x", D, **options)))
    assert blm.fit("y ~ x", blm.Ridge(2.0), data=D).prior == blm.Ridge(2.0)
    with pytest.raises(TypeError, match="data is the frame of a formula"):
        blm.fit(D[["x"]], D.y, data=D)
    with pytest.raises(TypeError, match="twice"):
        blm.fit("y ~ x", D, data=D)


def test_lazy_predictions_match_their_values_in_the_same_way():
    frame = D[["x", "y", "z"]]
    lazy = dd.from_pandas(frame, 3)
    both, one = blm.fit(frame, ["y", "z"]), blm.fit(D[["x"]], D[["y"]])
    for given in (frame[["z", "y"]], lazy[["z", "y"]]):
        assert_allclose(both.predict(lazy).logpdf(given), both.predict(frame).logpdf(frame))
    for given in (D.y.to_numpy(), D.y, lazy.y):
        assert_allclose(one.predict(lazy).logpdf(given), one.predict(frame).logpdf(D.y))


@pytest.mark.parametrize("argument", ["weights", "counts"])
def test_a_stream_reads_the_column_that_its_fit_named(fit, argument, tmp_path):
    whole = fit(D, **{argument: "w"})
    stream = _saved(fit(FIRST, **{argument: "w"}).stream(), tmp_path)
    stream.update(LATER[:4], LATER.y[:4])
    for row in LATER[4:8].to_dict("records"):
        stream.update(row, row["y"])
    stream.run(LATER[8:], LATER.y[8:])
    assert_allclose(stream.posterior.coef.std, whole.coef.std)
    assert_allclose(
        stream.predict({"x": 1.0, "w": 4.0}).std, whole.predict({"x": 1.0, "w": 4.0}).std
    )
    assert_allclose(stream.predict([1.0], weights=4.0).std, whole.predict([1.0], weights=4.0).std)
    with pytest.raises(ValueError, match="column 'w'"):
        stream.update({"x": 1.0}, 2.0)


@pytest.mark.parametrize("argument", ["weights", "counts"])
def test_a_column_first_named_in_an_update_is_remembered(argument, tmp_path):
    post = blm.fit("y ~ x", FIRST).update(D[12:18], **{argument: "w"})
    expected = blm.fit("y ~ x", D, **{argument: np.where(i < 12, 1, D.w)})
    for model in (post, _saved(post, tmp_path)):
        assert_allclose(model.update(D[18:]).coef.mean, expected.coef.mean)


@pytest.mark.parametrize(("argument", "plural"), [("weight", "weights"), ("count", "counts")])
def test_streams_and_banks_remember_a_column_that_a_call_names(argument, plural):
    stream, bank = blm.Stream(["x"]), blm.StreamBank(1, ["x"])
    stream.run(FIRST, "y", **{argument: "w"})
    bank.update(0, FIRST, "y", **{argument: "w"})
    stream.run(D[12:23], "y")
    bank.update(0, D[12:23], "y")
    row = {"x": 23.0, "w": 4.0}
    stream.update(row, D.y[23])
    bank.update(0, row, D.y[23])
    expected = blm.fit("y ~ x", D, **{plural: "w"}).predict(row)
    for model in (stream, bank, pickle.loads(pickle.dumps(bank))):
        assert_allclose(model.predict(row).mean, expected.mean)
        assert_allclose(model.predict(row).std, expected.std)


def test_a_call_that_raises_leaves_no_name_behind():
    stream = blm.Stream(["x"])
    with pytest.raises(ValueError, match="negative"):
        stream.update(D.assign(w=-1.0), "y", weight="w")
    stream.update(D, "y")
    assert_allclose(stream.posterior.coef.mean, np.polyfit(D.x, D.y, 1)[::-1])


@pytest.mark.parametrize(
    ("known", "slip"), [("a", "A"), ("b", "b "), (309, "309"), ("309", 309), (309, "new")]
)
def test_update_names_a_label_that_looks_like_a_slip(known, slip):
    post = blm.fit("y ~ x", D.assign(g=known), groups="g")
    with pytest.raises((TypeError, ValueError), match=repr(slip)):
        post.update(D.assign(g=slip))


def test_a_single_response_is_found_by_name(tmp_path):
    by_name = blm.fit(D[["x", "y"]], "y")
    grouped = blm.fit("y ~ x", D, groups="g")
    one_of_two = blm.fit(D[["x", "z", "y"]], ["z", "y"])[1]
    for post in (blm.fit("y ~ x", D), by_name, _saved(by_name, tmp_path), grouped, one_of_two):
        for rows in (D, D[:2], D[:1], pl.from_pandas(D)):
            new = post.predict(rows)
            expected = new.logpdf(rows["y"].to_numpy())
            assert_allclose(new.logpdf(rows), expected, strict=True)
            assert_allclose(new.logpdf(rows[["x", "y"]]), expected, strict=True)
            with pytest.raises(ValueError, match="lacks the response 'y'"):
                new.cdf(rows[["x"]])
        row = D.iloc[3].to_dict()
        assert post.predict(row).logpdf(row) == post.predict(row).logpdf(row["y"])


def test_lazy_predictions_find_the_response_by_name():
    post, chunked = blm.fit(D[["x", "y"]], "y"), dd.from_pandas(D[["x", "y"]], npartitions=3)
    lazy, expected = post.predict(chunked), post.predict(D).logpdf(D.y.to_numpy())
    for rows in (D, pl.from_pandas(D), {"x": D.x, "y": D.y}, chunked):
        assert_allclose(lazy.logpdf(rows).compute(), expected, strict=True)
    with pytest.raises(ValueError, match="lacks the response 'y'"):
        lazy.cdf(D[["x"]])


def test_a_frame_that_does_not_say_which_is_the_response_is_refused():
    for post in (blm.fit("log(y) ~ x", D), blm.fit(D[["x"]], D.y.to_numpy())):
        with pytest.raises(ValueError, match="which is the response"):
            post.predict(D[:2]).logpdf(D[["x", "y"]][:2])


def test_a_series_that_is_never_read_need_not_line_up():
    columns = {"y": D.y, "x": D.x, "w": D.w, "other": D.z[:3]}
    post = blm.fit("y ~ x", columns, weights="w")
    assert_allclose(post.coef.mean, np.polyfit(D.x, D.y, 1, w=np.sqrt(D.w))[::-1])
    assert_allclose(post.predict(columns).std, post.predict(D).std)
    assert_allclose(post.update(columns).coef.std, post.update(D).coef.std)
    twice = blm.SufficientStats.from_batches([("y ~ x", columns, "w")] * 2)
    assert_allclose(blm.Posterior(twice, blm.Flat()).coef.std, post.update(D).coef.std)
    for text, weights in [("y ~ x + other", None), ("y ~ .", None), ("y ~ x", "other")]:
        with pytest.raises(ValueError, match="indexes"):
            blm.fit(text, columns, weights=weights)


def test_misaligned_folds_are_called_folds():
    with pytest.raises(ValueError, match=r"and folds differ.*folds\.loc.*folds\.to_numpy"):
        blm.lasso_cv(D[["x", "z"]], D.y, folds=D.g[::-1])
