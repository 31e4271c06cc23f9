"""The prior over models.

A term is eligible if the model has the terms that it needs, and each eligible term is in with the
same chance. Models with too many columns for the rows are then discounted.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from blm._common.arguments import positive_number, real_number
from blm._common.typing import Array
from blm._solvers.averaging.terms import Candidates
from blm._solvers.averaging.thinning import thin

#: The partial models that are followed in summing the prior over all models.
_FOLLOWED = 4096
#: A model is discounted by this power of the share of the rows that it leaves to the noise. The
#: power rises from 0 as the free columns go from half the rows to all of them.
_DISCOUNT_POWER = 3


class LogPrior(NamedTuple):
    """A model's log prior probability, as the sum of an entry from each array of length p + 1.

    They are read at its numbers of free terms, of eligible terms that it leaves out, of eligible
    terms, and of columns.
    """

    chosen: Array
    declined: Array
    eligible: Array
    columns: Array

    @classmethod
    def of(cls, model_prior: Any, terms: Candidates, rows: float) -> "LogPrior":
        """Return the prior for ``rows`` rows, not counting one for any intercept."""
        kept, free = len(terms.kept), sum(map(len, terms.free))
        chances = _log_chances(model_prior, kept + free)
        discounts = np.r_[np.zeros(kept), _log_discounts(free, rows - kept)]
        chosen, declined, eligible = np.pad(chances, [(0, 0), (1, 0)]).cumsum(axis=1)
        prior = cls(chosen, declined, eligible, discounts)
        if not discounts.any():
            return prior
        return prior._replace(columns=discounts - prior._log_total(terms))

    def _log_total(self, terms: Candidates) -> float:
        """Return the log of the sum over all models, by deciding the terms one after another.

        It is exact unless the partial models come to over `_FOLLOWED`, and are thinned.
        """
        needed = sorted(set().union(*terms.needs))
        slot = {term: i for i, term in enumerate(needed)}
        others = [
            term
            for term, columns in enumerate(terms.free)
            if len(columns) > 1 or terms.needs[term] or term in slot
        ]
        # Lone columns are interchangeable, so only their number matters.
        lone = len(terms.free) - len(others)
        k = np.arange(lone + 1)
        log_ways = -np.log1p(lone) - special.betaln(1 + k, 1 + lone - k)
        counts = np.array([k, lone - k, np.full_like(k, lone), len(terms.kept) + k])
        has = np.zeros((len(k), len(needed)), bool)
        for term in others:
            logs = log_ways + self._at(counts)
            survivors, weights = thin(special.softmax(logs), _FOLLOWED)
            counts, has = counts[:, survivors], has[survivors]
            log_ways = np.log(weights) + special.logsumexp(logs) - self._at(counts)

            can = has[:, [slot[other] for other in terms.needs[term]]].all(axis=1)
            taken = counts[:, can] + np.c_[[1, 0, 1, len(terms.free[term])]]
            counts = np.c_[counts + np.outer([0, 1, 1, 0], can), taken]
            has = np.r_[has, has[can] | np.equal(needed, term)]
            log_ways = np.r_[log_ways, log_ways[can]]
        return float(special.logsumexp(log_ways + self._at(counts)))

    def _at(self, counts: Any) -> Array:
        return np.sum([part[count] for part, count in zip(self, counts, strict=True)], axis=0)


def _log_chances(model_prior: Any, count: int) -> Array:
    """Return what each further chosen, declined and eligible term adds, (3, count)."""
    if isinstance(model_prior, str):
        known = {"uniform": 0.5, "beta-binomial": (1, 1)}
        if model_prior not in known:
            raise ValueError(
                'model_prior must be "uniform", "beta-binomial", a pair (a, b) or a probability; '
                f"got {model_prior!r}"
            )
        model_prior = known[model_prior]
    if np.shape(model_prior) == (2,):
        a, b = (positive_number(value, "each of model_prior's (a, b)") for value in model_prior)
        earlier = np.arange(count)
        return np.array([np.log(a + earlier), np.log(b + earlier), -np.log(a + b + earlier)])
    chance = real_number(model_prior, "model_prior, unless it is a name or a pair (a, b),")
    if not 0 < chance < 1:
        raise ValueError(f"model_prior must be a probability between 0 and 1; got {chance}")
    return np.outer([np.log(chance), np.log1p(-chance), 0], np.ones(count))


def _log_discounts(free: int, rows: float) -> Array:
    """Return the log discount of a model with 0 to ``free`` columns, given ``rows`` to fit.

    A model that uses up the rows fits any response, so the evidence cannot count against it, and
    yet it reports little noise and predicts wildly.
    """
    discounts, rows = np.zeros(free + 1), max(rows, 2)  # one column is always allowed
    if free > rows / 2:
        # With under three rows to spare, predictions would have huge or infinite variances.
        sizes = np.arange(min(free, int(max(rows / 2, rows - 3))) + 1)
        power = _DISCOUNT_POWER * min(2 * free / rows - 1, 1)
        discounts[sizes] = power * np.log1p(-sizes / rows)
        discounts[len(sizes) :] = -np.inf
    return discounts
