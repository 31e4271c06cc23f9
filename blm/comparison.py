"""`compare`: models of the same responses, ranked by their evidence."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from blm._common.typing import Array
from blm._stats.sufficient import describe_rows
from blm.base_posterior import PartialPosterior
from blm.noise import GaussianNoise
from blm.posterior import Posterior
from blm.summary import Summary


class Comparison(Summary):
    """A table of M models, best first. For batches they keep their order, and values are (M, B).

    If any model is `Pooled`, each is scored on all its groups together.

    Attributes
    ----------
    names : list
    log_evidence, log_bayes_factor : arrays of shape (M,)
        The second is against the best model.
    probability : array of shape (M,)
        The posterior probabilities, if the models were equally likely before.
    """

    def __init__(self, posteriors: Mapping[Any, Posterior], evidence: Array) -> None:
        names, stats = list(posteriors), next(iter(posteriors.values())).stats
        members = stats.schema.batch.index
        if any(post.solved.solution.population is not None for post in posteriors.values()):
            evidence, members = evidence.reshape(len(names), -1).sum(axis=1), {}
        order = np.arange(len(names)) if evidence.ndim > 1 else np.argsort(-evidence, kind="stable")
        self.names, self.log_evidence = [names[i] for i in order], evidence[order]
        self.log_bayes_factor = self.log_evidence - evidence.max(axis=0)
        self.probability = special.softmax(self.log_evidence, axis=0)

        heading = [describe_rows(stats), "Probabilities: from equal prior odds"]
        if chosen := [name for name, post in posteriors.items() if _is_maximised(post)]:
            heading.append(f"Flattered by tuning the prior to y: {', '.join(map(repr, chosen))}")
        index = {"name": self.names} | members
        columns = ("log_evidence", "log_bayes_factor", "probability")
        super().__init__(heading, index, {name: getattr(self, name) for name in columns})


def compare(posteriors: Mapping[Any, Posterior]) -> Comparison:
    """Return the evidence, Bayes factor and probability of each of some models of the same y.

    Parameters
    ----------
    posteriors : mapping from name to Posterior
        Their columns and priors may differ. Batches are compared model by model, unless one
        is `Pooled`: then each has one row, with the sum of its groups' log evidences.

    Raises
    ------
    ValueError
        If the evidences are not comparable: the responses or weights differ, a slope's prior is
        flat, or the models do not share a flat intercept or an improper prior on the noise.
    """
    if not isinstance(posteriors, Mapping):
        raise TypeError(
            "posteriors must map names to posteriors, as in {'small': a, 'large': b}; "
            f"got {type(posteriors).__name__}"
        )
    if not posteriors:
        raise ValueError("posteriors must hold at least one model; got none")
    evidence = [_evidence(name, post) for name, post in posteriors.items()]
    (first, reference), *others = posteriors.items()
    for name, post in others:
        if problem := _other_data(reference, post) or _other_constant(reference, post):
            raise ValueError(
                f"the evidences of {first!r} and {name!r} are not comparable: {problem}"
            )
    return Comparison(posteriors, np.array(evidence))


def _evidence(name: Any, post: Any) -> Array:
    if isinstance(post, PartialPosterior):
        raise TypeError(
            f"compare needs one Gaussian prior, which a {type(post).__name__} does not have; "
            "check a model from blm.fit"
        )
    if not isinstance(post, Posterior):
        raise TypeError(f"{name!r} must be a Posterior; got {type(post).__name__}")
    try:
        evidence = post.log_evidence
    except ValueError as error:
        raise ValueError(f"cannot compare {name!r}: {error}") from None
    if np.isinf(evidence).any():
        raise ValueError(
            f"cannot compare {name!r}: its log evidence is infinite, as after an exact fit; "
            "give the noise a proper prior"
        )
    return evidence


def _members(post: Posterior) -> list[list[Any]]:
    return [list(keys) for keys in post.stats.schema.batch.index.values()]


def _other_data(first: Posterior, second: Posterior) -> str | None:
    if _members(first) != _members(second):
        return "they are not batches of the same models"
    ours, theirs = (post.stats.form.moments().of_response() for post in (first, second))
    if difference := ours.difference(theirs):
        return f"they were fitted to different data, since {difference}; fit both to the same rows"
    return None


def _other_constant(first: Posterior, second: Posterior) -> str | None:
    """An improper prior leaves an arbitrary constant, which cancels only if both have it."""
    if _absorbed(first) != _absorbed(second):
        return "they absorb different factors, whose priors are flat; absorb the same in both"
    if _has_flat_intercept(first) != _has_flat_intercept(second):
        return "only one has a flat intercept; give one to both, or to neither"
    ours, theirs = _improper_noise(first), _improper_noise(second)
    if (ours is None) != (theirs is None):
        return (
            "only one has an improper prior on the noise; give both a noise_var or positive nu "
            "and s, or give neither"
        )
    if ours != theirs:
        return "their improper priors on the noise differ; give both the same nu and s"
    return None


def _absorbed(post: Posterior) -> frozenset[frozenset[str]]:
    formula = post.stats.schema.formula
    return formula.absorbed if formula else frozenset()


def _has_flat_intercept(post: Posterior) -> bool:
    prior, schema = post.solved.prior, post.stats.schema
    prior = post.prior if post.solved.solution.shared_prior else prior
    return bool(prior.flat_terms(schema.p, schema.names, post.intercept)[0])


def _improper_noise(post: Posterior) -> GaussianNoise | None:
    noise = post.solved.noise
    return None if noise.is_proper else noise


def _is_maximised(post: Posterior) -> bool:
    """Return whether the evidence chose part of the prior, and did not average over it."""
    solution = post.solved.solution
    chosen = bool(solution.tuned()) and not post.solved.prior.is_set_by_row_count
    return (chosen and post.hyper is None) or solution.shared_prior is not None
