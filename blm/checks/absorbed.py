"""The checks of a model with absorbed effects."""

import copy
from typing import Any, cast

import numpy as np

from blm._data.batch import match_labels
from blm._data.data import Data
from blm._data.effects import Effects
from blm._data.groups import Groups
from blm._data.parts import take_rows
from blm._solvers.absorbed.solution import AbsorbedSolution
from blm._solvers.literal import literal_prior
from blm._solvers.solution import ConjugateSolution
from blm._solvers.solve import solve
from blm._solvers.solved import Solved
from blm._stats import summarize
from blm.checks import diagnosis
from blm.checks.findings import Findings
from blm.checks.fitted_rows import fitted_rows
from blm.checks.leave_one_out import LeftOut, closed_form, predictives, weights_and_counts
from blm.checks.multilevel import outlier_findings
from blm.checks.patterns import pattern_findings
from blm.checks.sandwich import sandwich_findings
from blm.distributions import Distribution
from blm.errors import ImproperPosteriorError
from blm.noise import Sandwich


def loo(solved: Solved, **rows: Any) -> Distribution:
    """Return the leave-one-out predictives. A row that alone determines an effect gives NaN."""
    data = fitted_rows(solved, **rows)
    return predictives(solved, data, _leave_out(solved, data))


def diagnose(solved: Solved, **rows: Any) -> Findings:
    """Return the findings of the slopes, and then of the rows if they are given."""
    data, noise = diagnosis.rows_if_given(solved, rows), solved.noise_model
    findings, solved = sandwich_findings(solved, diagnosis.CHANCE), diagnosis.classical(solved)
    findings += (of_slopes := diagnosis.diagnose(_slopes(solved), X=None))
    if data is None:
        return Findings(findings, of_slopes.unchecked)
    data = _at_fitted_levels(solved, data)
    patterns = pattern_findings(solved, data, noise, diagnosis.PATTERN_CHANCE)
    findings += patterns
    if not isinstance(noise, Sandwich):
        findings += outlier_findings(_leave_out(solved, data).distribution(solved), data)
    return Findings(findings, patterns.unchecked)


def _slopes(solved: Solved) -> Solved:
    solution = cast(AbsorbedSolution, solved.solution)
    return Solved(solution.within.stats, solved.prior, True, solved.workers, solution.base)


def _leave_out(solved: Solved, data: Data) -> LeftOut:
    """Return the closed form, and fit again without each row at which that loses its digits."""
    schema, within = solved.stats.schema, cast(AbsorbedSolution, solved.solution).within
    data, slopes = _at_fitted_levels(solved, data), _slopes(solved)
    solution = cast(ConjugateSolution, AbsorbedSolution.of(within, slopes.conjugate()))
    left, cancels = closed_form(solution, schema.fitted(data, False), data, slopes)
    prior = literal_prior(slopes.fixed_prior("loo"), within.stats, True)
    counts = weights_and_counts(data)[1]
    for row in np.flatnonzero(cancels):
        left.mean[row] = left.spread[row] = left.variance[row] = np.nan
        if abs(left.leverage[row] - 1) < 1e-9 and counts[row] <= 1:
            continue
        others, one = copy.copy(data), Data(take_rows(data, np.array([row])), np.zeros(1))
        others.counts = np.maximum(counts - (np.arange(data.n) == row), 0)
        one.effects = tuple(
            part._replace(
                groups=part.groups and part.groups._replace(codes=part.groups.codes[[row]])
            )
            for part in data.effects
        )
        try:
            refit: Any = solve(summarize(others, solved.workers), prior, False, solved.workers)
        except ImproperPosteriorError:
            continue
        mean, spread = refit.moments(schema.fitted(one, False))
        left.mean[row], left.spread[row] = mean.item(), spread.item()
        left.variance[row] = refit.variance[0]
    return left


def _at_fitted_levels(solved: Solved, data: Data) -> Data:
    data, within = copy.copy(data), cast(AbsorbedSolution, solved.solution).within
    data.effects = tuple(map(_without_unseen, data.effects, within.factors))
    return data


def _without_unseen(given: Effects, fitted: Effects) -> Effects:
    """Return a factor in which the levels whose rows were all dropped are missing."""
    assert given.groups is not None
    assert fitted.groups is not None
    places = np.append(match_labels(fitted.groups.labels, given.groups.labels), -1)
    return given._replace(groups=Groups(fitted.groups.labels, places[given.groups.codes]))
