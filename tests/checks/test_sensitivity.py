"""`sensitivity`, against refits."""

import pandas as pd
import pytest
from checked import PRIORS, P, each_intercept, literal, rows
from numpy.testing import assert_allclose

import blm


@pytest.mark.parametrize("prior", PRIORS[1:-1], ids=repr)
@each_intercept
def test_sensitivity_equals_refits(prior, intercept):
    X, y, w = rows()
    options, scales = {"weights": w, "intercept": intercept}, [3.0, 0.1, 1.0]
    result = blm.sensitivity(X, y, prior, scales, at=X[:2], **options)
    post = blm.fit(X, y, prior, **options)
    assert result.coef.sample(5, rng=0).shape == (5, 3, P + intercept)
    for i, scale in enumerate(scales):
        refit = blm.fit(X, y, literal(post, X, w, scale), **options)
        assert_allclose(result.coef.interval()[0][i], refit.coef.interval()[0], atol=1e-10)
        assert_allclose(result.coef.cov[i], refit.coef.cov, atol=1e-10)
        assert_allclose(result.predictions.logpdf(y[:2])[i], refit.predict(X[:2]).logpdf(y[:2]))
        assert result.log_evidence[i] == pytest.approx(refit.log_evidence)


def test_sensitivity_by_name():
    X, y, _ = rows(p=2)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(y=y)
    prior = blm.NormalInverseGamma(precision={"b": 4.0, "a": 1.0})
    result = blm.sensitivity(frame, "y", prior, [1, 2], at=frame[["b", "a"]])
    refit = blm.fit(X, y, blm.NormalInverseGamma(cov=[4.0, 1.0]))
    assert result.to_pandas().loc[(2, "b"), "mean"] == pytest.approx(refit.coef.mean[2])
    assert_allclose(result.predictions.mean[1], refit.predict(X).mean)


@pytest.mark.parametrize(
    ("prior", "scales", "message"),
    [
        (blm.Flat(), None, "no scale"),
        (blm.Ridge(), [1, 0], "positive"),
        (blm.Ridge(), [], "one or"),
    ],
)
def test_sensitivity_refuses(prior, scales, message):
    with pytest.raises(ValueError, match=message):
        blm.sensitivity(*rows()[:2], prior, scales)
