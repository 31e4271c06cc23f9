"""Any prior as the chains take it: flat coefficients, and independent ones centred on zero."""

from typing import NamedTuple

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._backend.memory import check_memory
from blm._common.typing import Array
from blm._core import Tails
from blm._solvers.improper import too_few_rows
from blm._solvers.literal import literal_prior
from blm._solvers.solve import check_range, solve
from blm._stats import SufficientStats
from blm._stats.ranges import check_range_for_averages
from blm.priors import Gaussian, GPrior, Laplace, NormalInverseGamma, Prior, Ridge
from blm.priors.gaussian import StandardForm
from blm.priors.hyperprior import Hyperprior
from blm.priors.mixing import ScaleMixture


class Canonical(NamedTuple):
    """The intercept and the slopes are ``offset + basis @ θ``, where the first ``flat`` θ are flat.

    The others are N(0, σ² t vⱼ), or N(0, 1) in their ``own_units``. The vⱼ follow ``tails``, and t
    is 1 unless it has a ``hyperprior``.
    """

    offset: Array
    basis: Array
    flat: int
    tails: Tails = Tails.NORMAL
    hyperprior: Hyperprior | None = None
    own_units: bool = False


def canonical(stats: SufficientStats, prior: Prior, intercept: bool) -> Canonical:
    """Return the prior for the rows of one model, or raise if they leave no proper posterior."""
    p = stats.p
    check_memory(4 * (p + 1) ** 2, f"the prior of {p:,} columns", "use fewer columns")
    if isinstance(prior, Laplace) and prior.rate == 0:
        prior = Gaussian(precision=0.0, noise_var=prior.noise_var)
    if isinstance(prior, ScaleMixture):
        return _of_mixture(stats, prior, intercept)
    if prior.is_averaged:
        return _of_averaged(stats, prior, intercept)
    solve(stats, prior, intercept)  # which says why, if Normal noise would leave no posterior
    if isinstance(prior, (Gaussian, NormalInverseGamma)):
        mean, precision, basis = prior.standard_form(p, stats.schema.names, intercept)
        whole = _of_precisions(mean, precision * (prior.noise.noise_var or 1), basis)
        return whole._replace(own_units=prior.awaits_noise)
    rows = literal_prior(prior, stats, intercept).rows_for(p, stats.schema.names, intercept)
    if rows is None:
        raise _refused(prior)
    if rows.directions is None:
        return _of_precisions(rows.targets, rows.weights)
    basis = call_blas(np.linalg.inv, rows.directions)
    return _of_precisions(dot(basis, rows.targets), rows.weights, basis)


def hyper_of(prior: Prior, form: Canonical, t: Array) -> Array:
    """Return draws of t as the parameter that users know."""
    assert form.hyperprior is not None
    variance = t * form.hyperprior.scale
    if isinstance(prior, ScaleMixture):
        return prior.hyper_from(np.sqrt(variance))
    return 1 / variance if isinstance(prior, Ridge) else variance


def _of_precisions(mean: Array, precision: Array, basis: Array | None = None) -> Canonical:
    flat, root = StandardForm(mean, precision, basis).flat_and_root()
    return Canonical(mean, np.hstack([flat, root]), flat.shape[1])


def _of_mixture(stats: SufficientStats, prior: ScaleMixture, intercept: bool) -> Canonical:
    check_range_for_averages(stats)
    mixing, p = prior.mixing(), stats.p
    if not stats.n > (mixing.noise_var is None) * intercept * (1 + 1e-12):
        raise too_few_rows(stats.n, stats.dropped, intercept, 0, prior.noise.is_known)
    scale = mixing.scale or prior.median_scale(p)
    variances = stats.form.variances(intercept)[0] if mixing.standardize else np.ones(p)
    whole = _of_precisions(np.zeros(1 + p), np.r_[0 if intercept else np.inf, variances])
    whole.basis[1:] *= scale
    hyperprior = None if mixing.scale else Hyperprior.beta_prime(0.5, 0.5, scale * scale)
    return whole._replace(tails=mixing.tails, hyperprior=hyperprior)


def _of_averaged(stats: SufficientStats, prior: Prior, intercept: bool) -> Canonical:
    """Fix the prior at the scale of its hyperprior, about which t then varies."""
    check_range(stats, prior)
    if isinstance(prior, Ridge):
        even = 1 / max(stats.p, 1)  # as in `RidgeSolution`
        if not prior.standardize and stats.p:
            squares = np.square(stats.factor(intercept)[:, :-1]).sum()
            even = stats.n / squares if squares and stats.n else 1.0
        hyperprior = prior.hyperprior(even)
        fixed = {"penalty": 1 / even}
    elif isinstance(prior, GPrior):
        hyperprior = prior.hyperprior(max(stats.n, 1e-300))
        fixed = {"g": hyperprior.scale}
    else:
        raise _refused(prior)
    if not hyperprior.power:
        raise _refused(prior)
    return canonical(stats, prior.filled(fixed), intercept)._replace(hyperprior=hyperprior)


def _refused(prior: Prior) -> ValueError:
    return ValueError(
        f"HeavyTailed noise cannot take {prior!r}, whose scale would be chosen under Normal "
        "noise; use a fixed prior, or one that averages over its scale, such as Ridge()"
    )
