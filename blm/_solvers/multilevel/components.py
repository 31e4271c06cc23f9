"""Many weighted values of the effects' covariances, from which their own quantiles are read.

The few nodes of a fit serve for moments, but would place a tail of a variance only roughly.
"""

import numpy as np
from scipy import special

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array
from blm._solvers.multilevel.integration import Integral, calibrated
from blm._solvers.multilevel.model import Model
from blm._solvers.multilevel.system import System

_POINTS = 2**13
#: The multiply-adds that evaluating all the points may take.
_BUDGET = 3e9


def draw_covariances(model: Model, integral: Integral) -> tuple[Array, dict[str, Array]]:
    """Return weights (K,), and by factor the covariances of its terms in their units, (K, q, q)."""
    system = model.system
    theta, weights, noise = points(system, integral)
    if np.isfinite(system.node_df):  # σ² at evenly spread quantiles, which keeps this repeatable
        shares = (np.arange(len(theta)) * (np.e - 2) + 0.5) % 1
        noise = noise * system.df / special.chdtri(system.df, shares)
    covariances = {}
    for factor, component in zip(model.factors, system.variances.components, strict=False):
        root = dot(factor.scaling, component.root(theta)) * model.unit
        covariances[factor.effects.name] = dot(root, root.mT) * noise[:, None, None]
    return weights, covariances


def points(system: System, integral: Integral) -> tuple[Array, Array, Array]:
    """Return values of θ, their weights, and the squared scale of σ² at each."""
    is_costly = system.cost * _POINTS >= _BUDGET
    # An integral takes many points where its model fits badly, and those are weighed already.
    if integral.spread is None or (is_costly and len(integral.sample.weights) >= _POINTS / 4):
        return *integral.sample, _noise(system, integral.sample.theta)
    theta, _, log_model, log_proposal = integral.spread(_POINTS)
    if not is_costly:
        logs = system.log_density(theta) - log_proposal
        theta, logs = theta[np.isfinite(logs)], logs[np.isfinite(logs)]
        return theta, special.softmax(logs), _noise(system, theta)

    # So much data makes the posterior close to its model, which is moved to the nodes' moments.
    nodes, weights = integral.sample
    centre = dot(weights, nodes)
    sds = np.sqrt(dot(weights, (nodes - centre) ** 2))
    known, wanted = (
        np.hstack([np.ones((len(z), 1)), z, z * z])
        for z in ((t - centre) / sds for t in (nodes, theta))
    )
    roots = np.sqrt(weights)
    trend = call_blas(
        np.linalg.lstsq, known * roots[:, None], np.log(_noise(system, nodes)) * roots
    )
    moments = dot(weights, known[:, 1:])
    weights = calibrated(special.softmax(log_model - log_proposal), wanted[:, 1:], moments)
    return theta, weights, np.exp(dot(wanted, trend[0]))


def _noise(system: System, theta: Array) -> Array:
    runs = np.array_split(theta, len(theta) * system.plain**2 // 2**22 + 1)
    squares = np.concatenate([system.evaluate(run)[1][:, -1, -1] for run in runs if len(run)])
    return system.noise_scale(squares, theta)
