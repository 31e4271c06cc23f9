"""Users' own priors: what they inherit, and the errors that their mistakes get."""

import functools
import pickle
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose

import blm
from blm.noise import GaussianNoise


class Given(blm.priors.Prior):
    precisions: Any
    means: Any = (0.5, 0.0, -1.0, 0.0)

    def as_rows(self, p, names, intercept):
        return self.slope_rows(self.precisions, self.means, intercept)


def with_known_noise(parent):
    return type("Known", (parent,), {"noise": GaussianNoise(noise_var=2.0)})


def test_sensitivity_scales_a_users_prior(data):
    precisions, scales = np.array([1.0, 30.0, 0.0, 500.0]), [0.1, 1.0, 4.0]
    own = blm.sensitivity(*data, Given(precisions), scales)
    for scale, post in zip(scales, own.posteriors, strict=True):
        prior = blm.NormalInverseGamma(precision=precisions / scale**2, mean=Given.means)
        for same in (post, pickle.loads(pickle.dumps(post))):
            assert_allclose(same.coef.mean, blm.fit(*data, prior).coef.mean)
            assert_allclose(same.coef.std, blm.fit(*data, prior).coef.std)
    assert ".widened(16)" in str(own.posteriors[-1].summary())


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (Given([-1, 1, 1, 1]), "precisions of zero or more"),
        (Given([np.nan, 1, 1, 1]), "precisions of zero or more"),
        (Given([1, 1, 1, 1], [0, 0, np.inf, 0]), "finite means"),
        (Given([1, 1, 1], [0, 0, 0]), "must cover all 4 slopes; got 3"),
        (Given([1, 1, 1]), r"got shapes \(3,\) and \(4,\)"),
        (Given(1.0), "a number for every slope"),
    ],
)
def test_rows_that_are_no_prior_are_refused(prior, message, data):
    with pytest.raises(ValueError, match=message):
        blm.fit(*data, prior)
    with pytest.raises(ValueError, match=message):
        blm.Stream(4, prior)


@pytest.mark.parametrize("name", ["noise_var", "nu", "s"])
@pytest.mark.parametrize("value", [-1.0, np.nan, np.inf])
def test_impossible_noise_is_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} must be zero or positive and finite"):
        GaussianNoise(**{name: value})


def test_a_fixed_prior_takes_a_subclasss_noise(data):
    post = blm.fit(*data, with_known_noise(blm.Ridge)(3.0, standardize=False))
    expected = blm.fit(*data, blm.Gaussian(precision=3.0 / 2.0, noise_var=2.0))
    assert_allclose(post.coef.interval(), expected.coef.interval())


@pytest.mark.parametrize(
    ("verb", "parent", "arguments"),
    [
        (blm.fit, blm.Ridge, ()),
        (blm.fit, blm.ARD, ()),
        (blm.fit, blm.GPrior, ("eb",)),
        (blm.fit, blm.Pooled, ()),
        (blm.sample, blm.Horseshoe, ()),
        (blm.average_models, blm.GPrior, ()),
    ],
)
def test_noise_that_would_be_ignored_is_refused(verb, parent, arguments, data):
    with pytest.raises(ValueError, match=f"changes the noise of {parent.__name__}"):
        verb(*data, with_known_noise(parent)(*arguments))


def test_update_keeps_a_subclass_s_attributes_and_drops_its_cached_values():
    class Named(blm.Posterior):
        @functools.cached_property
        def rows(self):
            return self.n

    post = Named(blm.fit(np.arange(5.0), np.arange(5.0) ** 2).stats, blm.Flat())
    post.name = "squares"
    assert post.rows == 5
    updated = post.update([5.0], [25.0])
    assert (updated.name, updated.rows) == ("squares", 6)


def test_a_posterior_is_made_from_statistics_and_a_prior():
    with pytest.raises(TypeError, match="must be SufficientStats"):
        blm.Posterior(np.eye(3), blm.Flat())
    with pytest.raises(TypeError, match="prior"):
        blm.Posterior(blm.fit(np.arange(5.0), np.arange(5.0) ** 2).stats, "ridge")
