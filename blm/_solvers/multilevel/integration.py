"""Weighted nodes that stand for the posterior of the variances.

Points are spread evenly over a model of the posterior, and weighted by how far the posterior
departs from it. That departure also gives their error, and points are added until it is small. A
posterior that no model fits, as happens with many variances, is sampled by Markov chains.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array, Indices
from blm._solvers.multilevel.funnel import Straightened
from blm._solvers.multilevel.hamiltonian import sample_variances
from blm._solvers.multilevel.mode import find_mode
from blm._solvers.multilevel.proposal import CHEAP, Points, Product
from blm._solvers.multilevel.system import System

#: The error to reach, in standard deviations, if the points were random. Even ones do better.
TOLERANCE = 0.03
_MOST_POINTS, _MOST_DIMENSIONS = 2**15, 60
#: A model is fitted again if its points are worth under this share of as many draws,
_POOR = 0.35
#: and given up if they stay under this one.
_HOPELESS = 0.03
#: A standard deviation is small under this share of its typical value.
_SMALL_SD = 1 / 3
#: Every prediction is a mixture over the nodes, so more than this are thinned.
_MOST_NODES = 384


class Nodes(NamedTuple):
    """Values of θ, (K, d), and weights that sum to one."""

    theta: Array
    weights: Array


class Integral(NamedTuple):
    """A posterior of θ.

    Attributes
    ----------
    nodes : Nodes
        A few, for the moments of any function of θ.
    sample : Nodes
        All that were evaluated.
    log_mass : float
        The log of the density's integral. Markov chains give NaN.
    spread : callable, or None after Markov chains
        Returns some number of points θ from the posterior's model.
    """

    nodes: Nodes
    sample: Nodes
    log_mass: float
    spread: Callable[[int], Points] | None


def integrate(system: System, advance: Callable[[int], None]) -> Integral:
    """Return the posterior of θ."""
    start, is_sd = system.start(), system.variances.is_sd
    if (d := len(start)) > _MOST_DIMENSIONS:
        return _of_draws(sample_variances(system, start, None, advance), is_sd)
    peak = mode, axes = find_mode(system, start, advance)
    target = Straightened(system, mode, axes)
    if len(target.entries):
        mode, axes = find_mode(target, mode, advance)
    system.focus(*peak)  # only now, since its interpolation is too rough for differences
    model = Product.of_profiles(target, mode, axes)
    cheaper = sum(target.cost <= limit for limit in (20 * CHEAP, CHEAP, CHEAP / 10))
    is_skewed = len(target.entries) > 0  # which takes more points, however good the model
    count = 8 * (1 + d) * 2 ** min(cheaper + 2 * is_skewed, 4)
    for refits in range(4):
        weighed = _Weighed(target, model, count)
        while weighed.share > (_POOR if refits < 2 else _HOPELESS):
            advance(1)
            error, heavy = weighed.errors(is_sd)
            # A variance may have no mean, as with two groups, so that is not insisted on.
            if error < TOLERANCE and (heavy < TOLERANCE or weighed.count >= _MOST_POINTS / 4):
                nodes = weighed.nodes
                return Integral(_thinned(nodes, is_sd), nodes, weighed.log_mass, weighed.spread)
            if weighed.count >= _MOST_POINTS:
                break
            weighed.extend(int(np.clip((max(error, heavy) / TOLERANCE) ** 2 + 1, 2, 8)))
        count = max(count, 100 * d)
        if weighed.count < count:
            weighed.extend(-(-count // weighed.count))
        mode, axes = weighed.moments(axes)
        model = Product.of_moments(mode, axes)
    return _of_draws(target.theta(sample_variances(target, mode, axes, advance))[0], is_sd)


def _of_draws(theta: Array, is_sd: NDArray[np.bool_]) -> Integral:
    sample = Nodes(theta, np.full(len(theta), 1 / len(theta)))
    return Integral(_thinned(sample, is_sd), sample, np.nan, None)


class _Weighed:
    """Points of a model with the weights of the posterior.

    ``share`` is their effective number over their number, if the model itself had been sampled.
    """

    def __init__(self, target: Straightened, model: Product, count: int) -> None:
        self.target, self.model, self.count = target, model, count
        self.points = model.points(0, count)
        self.logs = target.log_density(self.points.places)
        self._weigh()

    def extend(self, factor: int) -> None:
        """Multiply the number of points."""
        more = self.model.points(self.count, min(self.count * factor, _MOST_POINTS))
        self.points = Points(*map(np.concatenate, zip(self.points, more, strict=True)))
        self.logs = np.append(self.logs, self.target.log_density(more.places))
        self.count = len(self.logs)
        self._weigh()

    def spread(self, count: int) -> Points:
        """Return some of the model's points, as values of θ."""
        phi, u, log_model, log_proposal = self.model.points(0, count)
        theta, log_jacobian = self.target.theta(phi)
        return Points(theta, u, log_model - log_jacobian, log_proposal - log_jacobian)

    def _weigh(self) -> None:
        phi, u, log_model, log_proposal = self.points
        own = np.exp(log_model - log_proposal)
        # The model's moments are known, so its points can be made to have them exactly.
        squares = u * u
        self._model_weights = calibrated(
            own / own.sum(), np.hstack([u, squares, squares * u]), self.model.moments
        )
        ratios = self.logs - log_model
        largest = ratios.max()
        weights = self._model_weights * np.exp(ratios - largest)
        total = weights.sum()
        self.nodes = Nodes(self.target.theta(phi)[0], weights / total)
        self.log_mass = float(largest + np.log(total * own.mean()))
        self.share = (self._model_weights**2).sum() / (self.nodes.weights**2).sum()

    def errors(self, is_sd: NDArray[np.bool_]) -> tuple[float, float]:
        """Return the error of the moments that results feel, and the relative one of rms sds."""
        theta, weights = self.nodes
        gaps = (weights - self._model_weights) ** 2
        # Results barely feel how small a small sd is, or how near to ±1 a correlation.
        logs = np.logaddexp(theta - dot(weights, theta), np.log(_SMALL_SD))
        felt = np.where(is_sd, logs, np.tanh(theta / 2))
        squares = (felt - dot(weights, felt)) ** 2
        squares /= dot(weights, squares)
        variances = np.exp(2 * (theta[:, is_sd] - theta[:, is_sd].max(axis=0)))
        variances = variances / dot(weights, variances) - 1
        error = max(dot(gaps, squares).max(), dot(gaps, (squares - 1) ** 2).max() / 4)
        return error**0.5, dot(gaps, variances**2).max() ** 0.5 / 2

    def moments(self, axes: Array) -> tuple[Array, Array]:
        """Return the mean and a covariance's root, which leans on ``axes`` if points are few."""
        phi, weights = self.points.places, self.nodes.weights
        while (effective := 1 / (weights**2).sum()) < min(5 * len(axes), len(weights) / 4):
            weights = (flatter := np.maximum(weights, 1e-300) ** 0.8) / flatter.sum()
        mean = dot(weights, phi)
        scatter = dot((phi - mean).T * weights, phi - mean)
        trust = effective / (effective + len(axes))
        return mean, call_blas(
            np.linalg.cholesky, trust * scatter + (1 - trust) * dot(axes, axes.T)
        )


def calibrated(weights: Array, features: Array, means: Array) -> Array:
    """Return weights, changed as little as may be, under which features have these means."""
    offsets = np.hstack([np.ones((len(weights), 1)), features - means])
    weighted = offsets.T * weights
    products = dot(weighted, offsets)
    products.flat[:: len(products) + 1] *= 1 + 1e-9
    tilt = call_blas(np.linalg.solve, products, np.eye(len(products))[0])
    weights = weights * np.maximum(dot(offsets, tilt), 0.05)
    return weights / weights.sum()


def _thinned(nodes: Nodes, is_sd: NDArray[np.bool_]) -> Nodes:
    """Return at most about `_MOST_NODES`, or more in many dimensions, with the same moments."""
    theta, weights = nodes
    d = theta.shape[1]
    count = min(max(_MOST_NODES, 24 * d), 2048)
    if len(weights) <= count:
        return Nodes(theta[weights > 0], weights[weights > 0])
    standard = theta - dot(weights, theta)
    standard /= np.sqrt(dot(weights, standard**2))
    variances = np.exp(2 * (theta[:, is_sd] - theta[:, is_sd].max(axis=0)))
    variances /= dot(weights, variances)
    # Large variances are rare, and yet decide the width of a prediction.
    chances = weights * np.sqrt(1 + variances.mean(axis=1))
    order: Indices = np.argsort(standard[:, is_sd].sum(axis=1))
    picks = np.diff(np.floor(chances[order].cumsum() * (count / chances.sum()) + 0.5), prepend=0)
    kept = order[picks > 0]
    thinned = picks[picks > 0] * weights[kept] / chances[kept]
    thinned /= thinned.sum()
    features = np.hstack([standard, standard**2, variances])
    if 8 * features.shape[1] < len(kept):
        thinned = calibrated(thinned, features[kept], dot(weights, features))
    return Nodes(theta[kept], thinned)
