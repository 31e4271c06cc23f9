"""A memory of its own for σ², and rows that are lightened by their forecast errors."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import blm

PRIOR = blm.NormalInverseGamma(cov=10.0, nu=3, s=3, include_intercept=True)
HEAVY = blm.HeavyTailed(4)
N = 200
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 2))
Y = 1 + X @ [2.0, -1.0] + RNG.standard_t(3, size=N)
WEIGHTS = RNG.uniform(0.5, 2, N)


@pytest.mark.parametrize("timed", [False, True])
def test_the_noise_is_a_fading_mean_of_the_scaled_errors(timed):
    times = np.cumsum(np.random.default_rng(1).integers(0, 3, N)) if timed else np.arange(N)
    options = {"weights": WEIGHTS, "window": 50, "times": times if timed else None}
    fits = blm.rolling(X, Y, PRIOR, noise_half_life=10, **options)
    unit = blm.Gaussian(cov=10.0, noise_var=1.0, include_intercept=True)
    known = blm.rolling(X, Y, unit, **options)
    counts = np.tril(0.5 ** ((times[:, None] - times) / 10))
    df = 3 + counts.sum(axis=1)
    variance = (3 + counts @ ((Y - known.forecast.mean) / known.forecast.std) ** 2) / df
    assert_allclose(fits.noise_var.mean, variance * df / (df - 2))
    assert_allclose(fits.coef.mean, known.coef.mean)
    assert_allclose(fits.coef.scale, known.coef.std * np.sqrt(variance)[:, None])
    assert_allclose(np.einsum("ijj->ij", fits.coef.cov), fits.coef.std**2)


def test_an_endless_memory_of_the_noise_is_the_usual_one():
    expected = blm.fit(X, Y).coef.interval()
    assert_allclose(blm.rolling(X, Y, noise_half_life=1e15).coef[-1].interval(), expected)
    stream = blm.fit(X[:50], Y[:50]).stream(noise_half_life=1e15)
    stream.update(X[50:], Y[50:])
    assert_allclose(stream.posterior.coef.interval(), expected)


@pytest.mark.parametrize("prior", [PRIOR, blm.Flat(), blm.Gaussian(cov=1.0, noise_var=1.0)])
@pytest.mark.parametrize("options", [{}, {"window": 60}, {"noise_half_life": 20}])
def test_a_row_is_weighted_by_its_forecast_error(prior, options):
    if prior.noise.is_known and "noise_half_life" in options:
        options = {}
    fits = blm.rolling(X, Y, prior, weights=WEIGHTS, noise=HEAVY, **options)
    z = (Y - fits.forecast.mean) / getattr(
        fits.forecast, "std" if prior.noise.is_known else "scale"
    )
    weights, held = (
        WEIGHTS * np.nan_to_num(5 / (4 + z**2), nan=1),
        slice(-options.get("window", N), N),
    )
    expected = blm.fit(X[held], Y[held], prior, weights=weights[held])
    assert_allclose(fits.coef.mean[-1], expected.coef.mean)
    assert fits.stream().n == expected.n


@pytest.mark.parametrize("options", [{}, {"half_life": 200}, {"noise_half_life": 200}])
@pytest.mark.parametrize("df", [2, 4, 30])
def test_clean_rows_give_their_variance_and_coverage(df, options, rng):
    x, noise = rng.normal(size=(2, 30_000))
    fits = blm.rolling(x, x + 2 * noise, noise=blm.HeavyTailed(df), **options)
    assert np.mean(fits.noise_var.mean[2000:]) == pytest.approx(4, rel=0.04)
    inside = np.abs(fits.forecast.cdf(x + 2 * noise)[2000:] - 0.5) < 0.475
    assert inside.mean() == pytest.approx(0.95, abs=0.006)


@pytest.mark.parametrize("options", [{"half_life": 30}, {"window": 60, "noise_half_life": 200}])
@pytest.mark.parametrize("before", [1.0, 0.0])
def test_a_lasting_change_is_learnt_even_after_an_exact_fit(before, options, rng):
    y = np.r_[before * rng.normal(size=500), 50 + rng.normal(size=500)]
    fits = blm.rolling(np.empty((1000, 0)), y, noise=HEAVY, **options)
    assert fits.coef.mean[-1, 0] == pytest.approx(50, abs=0.5)


def test_a_stuck_column_does_not_stop_the_scoring():
    stuck = np.column_stack([X, np.full(N, 0.7)])
    options = {"noise": HEAVY, "noise_half_life": 20}
    stream, expected = blm.Stream(3, **options), blm.Stream(2, **options)
    assert_allclose(stream.run(stuck, Y).scale, expected.run(X, Y).scale)
    assert_allclose(stream.predict(stuck[:2]).scale, expected.predict(X[:2]).scale)


@pytest.mark.parametrize("options", [{"noise": HEAVY}, {"noise_half_life": 9, "half_life": 40}])
def test_snapshots_and_banks_agree_with_the_stream(options, tmp_path):
    stream, bank = blm.Stream(2, PRIOR, **options), blm.StreamBank(2, 2, PRIOR, **options)
    bank.update(1, X, Y)
    for row, response in zip(X, Y, strict=True):
        stream.update(row, response)
    blm.save(post := stream.posterior, path := tmp_path / "post.npz")
    expected = stream.predict(X[0]).interval()
    bank = pickle.loads(pickle.dumps(bank))
    for other in post, blm.load(path), pickle.loads(pickle.dumps(post)), bank[1], stream:
        assert_allclose(other.predict(X[:2])[0].interval(), expected)
    assert_allclose(bank.predict(X[0])[1].interval(), expected)
    assert_allclose(bank.predict(X[:2])[0, 1].interval(), expected)
    assert_allclose(pickle.loads(pickle.dumps(stream.predict(X[:2]))).cov, post.predict(X[:2]).cov)
    assert "Noise: independent, with" in str(post.summary())
    assert post.diagnose().unchecked


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: blm.Stream(2, noise=blm.HeavyTailed(None)), "cannot learn df"),
        (lambda: blm.Stream(2, noise=blm.Sandwich()), "needs blm.fit"),
        (lambda: blm.Stream(2, blm.Ridge(), noise=HEAVY), "fixed prior"),
        (lambda: blm.Stream(2, blm.Gaussian(cov=1, noise_var=1), noise_half_life=5), "unknown"),
        (lambda: blm.Stream(2, noise=HEAVY).remove(X[0], Y[0]), "HeavyTailed"),
        (lambda: blm.Stream(2, PRIOR, noise=HEAVY).posterior.update(X, Y), "the stream itself"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("stuck", ["column", "response"])
def test_the_advice_for_unattended_streams(stuck, rng):
    x, times = rng.normal(size=4000), np.arange(4000) + 840 * (np.arange(4000) >= 3000)
    if stuck == "column":
        x[500:2500] = 0.7
    y = 20 + 2 * x + 0.5 * rng.normal(size=4000)
    if stuck == "response":
        y[500:2500] = y[499]
    prior = blm.NormalInverseGamma(cov=100.0, nu=4, s=1)
    fits = blm.rolling(x, y, prior, times=times, forget=0.5 ** (1 / 60))
    lower, upper = fits.forecast.interval(0.95)
    assert np.all((upper - lower)[5:] > 0.3)
    assert np.mean(((lower < y) & (y < upper))[2520:3000]) > 0.92
    assert fits.coef.mean[3000, 1] == pytest.approx(2, abs=0.2)  # just after the night


@pytest.mark.parametrize(
    ("noise", "skips", "least"),
    [(None, True, 0.93), (blm.HeavyTailed(4), True, 0.93), (None, False, 0.7)],
)
def test_the_first_rows_after_a_stuck_response(noise, skips, least, rng):
    prior, covered = blm.NormalInverseGamma(cov=100.0, nu=4, s=1), []
    for x in rng.normal(size=(40, 1520)):
        y = 20 + 2 * x + 0.5 * rng.normal(size=1520)
        y[300:1500] = y[299]
        stream = blm.Stream(1, prior, half_life=60, noise_half_life=5, noise=noise)
        moved = np.diff(y, prepend=np.nan) != 0
        lower, upper = stream.run(x, y, count=moved if skips else None).interval(0.95)
        covered.append(((lower < y) & (y < upper))[1500:])
    assert np.mean(covered) > least


@pytest.mark.parametrize("options", [{"noise": blm.HeavyTailed(4)}, {"noise_half_life": 9}])
def test_a_stream_that_scores_its_rows_has_no_evidence(options):
    stream = blm.Stream(X.shape[1], blm.NormalInverseGamma(cov=1.0, nu=2, s=2), **options)
    stream.update(X, Y)
    with pytest.raises(ValueError, match="order of the rows"):
        _ = stream.posterior.log_evidence
