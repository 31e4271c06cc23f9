"""Visiting every model."""

import threading
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.linalg

from blm._backend.blas import call_blas, dot, vecdot
from blm._backend.threads import MOST_TASKS, run_tasks
from blm._common.progress import progress_bar
from blm._common.typing import Array, Indices
from blm._core import Enumeration, Evidence
from blm._solvers.averaging.models import ModelList, SlopeMoments
from blm._solvers.averaging.problem import Problem
from blm._solvers.averaging.search import Ranked, Search

MOST_TERMS = 30
#: A subtree starts from a triangle of all the columns, which takes O(p³) memory.
MOST_COLUMNS = 250
#: The models that stand for the rest in intervals and draws.
_SAMPLED = 4096
#: Terms that branch in a subtree, and the values in its nodes, at most: it should stay in cache.
_BRANCHING, _SUBTREE_VALUES = 9, 2**14
_MODELS_PER_TASK = 2**17


class _Reservoir:
    """The most probable models so far, and those with the largest keys: a priority sample.

    What it holds in the end does not depend on the order in which the models came.
    """

    def __init__(self, best: int) -> None:
        self.rows, self.counts = np.empty((0, 5)), (best, _SAMPLED + 1)
        self.thresholds = [-np.inf, -np.inf]
        self._lock = threading.Lock()

    def add(self, rows: Array) -> None:
        with self._lock:
            rows = np.concatenate([self.rows, rows])
            for i, count in enumerate(self.counts):
                if len(rows) >= count:
                    self.thresholds[i] = np.partition(rows[:, 1 + i], -count)[-count]
            self.rows = rows[
                (rows[:, 1] >= self.thresholds[0]) | (rows[:, 2] >= self.thresholds[1])
            ]


class _Total:
    """Masses and moments, summed in a fixed order. Masses are relative to ``exp(log_scale)``."""

    def __init__(self, p: int) -> None:
        self.log_scale, self.mass, self.sums = -np.inf, 0.0, np.zeros(p + 1)
        self.mean, self.cov = np.zeros(p + 1), np.zeros((p + 1, p + 1))
        self._rows, self._columns = np.tril_indices(p + 1)
        self._means = 2 + np.arange(p + 1) * (np.arange(p + 1) + 3) // 2

    def add(self, results: list[tuple[float, Array, Array]]) -> None:
        log_scale = max(self.log_scale, *(result[0] for result in results))
        if log_scale == -np.inf:
            return
        factors = np.exp([result[0] - log_scale for result in results])
        nodes = np.concatenate([result[1] for result in results], axis=1)
        fading = np.exp(self.log_scale - log_scale)
        masses = np.r_[self.mass * fading, nodes[0] * factors.repeat(results[0][1].shape[1])]
        self.sums = self.sums * fading + dot(factors, [result[2] for result in results])
        self.log_scale, self.mass = log_scale, masses.sum()

        weights, means = masses / self.mass, np.c_[self.mean, nodes[self._means]]
        self.mean = vecdot(means, weights)
        offsets = means - self.mean[:, None]
        self.cov = weights[0] * self.cov + np.einsum("ik,jk,k->ij", offsets, offsets, weights)
        within = np.zeros_like(self.cov)
        entries = vecdot(nodes[self._means[self._rows] + 1 + self._columns], weights[1:])
        within[self._rows, self._columns] = within[self._columns, self._rows] = entries
        self.cov += within


def enumerate_models(
    problem: Problem, best: int, workers: int | None, progress: bool | None
) -> Search:
    """Return the exact posterior over all the models, and the ``best`` most probable of them."""
    terms = _hardest_first(problem)
    free = [problem.terms.free[term] for term in terms]
    order = np.concatenate([problem.terms.kept, *free])
    evidence = problem.evidence(problem.p, many=len(free) > 9)
    tree = _tree(problem, terms, order, evidence)
    reservoir, total = _Reservoir(best), _Total(problem.p)
    step = max(1, _MODELS_PER_TASK // tree.subtree_models)

    def visit(wave: range, i: int) -> tuple[float, Array, Array]:
        first = wave[i]
        log_scale, nodes, sums, rows = tree.run(
            first, min(first + step, tree.subtrees), *reservoir.thresholds
        )
        reservoir.add(rows)
        return log_scale, nodes, sums

    firsts = range(0, tree.subtrees, step)
    with progress_bar(progress, 2 ** len(free), "models") as advance:
        for start in range(0, len(firsts), MOST_TASKS):
            wave = firsts[start : start + MOST_TASKS]
            total.add(run_tasks(partial(visit, wave), len(wave), workers))
            advance(2 ** len(free) * len(wave) // len(firsts))

    log_total = total.log_scale + np.log(total.mass)
    rows = reservoir.rows[np.lexsort((reservoir.rows[:, 0], -reservoir.rows[:, 1]))]
    subsets, log_masses, keys, sizes, ratios = rows.T
    chosen = subsets.astype(np.int64)[:, None] >> np.arange(len(free)) & 1
    members = np.ones((len(rows), problem.p), bool)
    for term, columns in zip(chosen.T, free, strict=True):
        members[:, columns] = term[:, None]
    listed, ends = np.nonzero(members)[1], members.sum(axis=1).cumsum().tolist()
    models = [listed[start:end] for start, end in pairwise([0, *ends])]  # np.split is far slower

    top = slice(best)
    factors = evidence(sizes[top], ratios[top])[0]
    ranked = map(
        Ranked, models[top], np.exp(log_masses[top] - log_total).tolist(), factors.tolist()
    )
    # A model under the sample's threshold stands for that much probability.
    weights = np.exp(np.maximum(log_masses, reservoir.thresholds[1]) - log_total)
    sampled = np.flatnonzero((keys > reservoir.thresholds[1]) & (weights > 0))
    sample = ModelList(
        problem, [models[i] for i in sampled.tolist()], weights[sampled], ratios[sampled]
    )

    back = np.argsort(order)
    inclusion = np.minimum(total.sums[:-1] / total.mass, 1)[back]
    inclusion[problem.terms.kept] = 1
    variables = problem.p - back  # they come after the shrinkage, last column first
    cov = total.cov[np.ix_(variables, variables)]
    moments = SlopeMoments(total.mean[variables], cov, total.sums[-1] / total.mass)
    return Search("enumeration", inclusion, 0 * inclusion, log_total, list(ranked), sample, moments)


def _hardest_first(problem: Problem) -> list[int]:
    """Return the free terms' numbers, starting with those that the others nearly explain.

    A coefficient's moments come from those of later ones, whose variances should not be huge.
    """
    X = problem.factor[:, :-1]
    inflation = np.diag(call_blas(np.linalg.inv, dot(X.T, X) + 1e-12 * np.eye(problem.p)))
    ease = [(len(term) == 1, -inflation[term].max()) for term in problem.terms.free]
    return sorted(range(len(ease)), key=ease.__getitem__)


def _tree(problem: Problem, free: list[int], order: Indices, evidence: Evidence) -> Enumeration:
    p = problem.p
    padded = np.vstack([problem.factor[:, [*order, p]], np.zeros((p + 1, p + 1))])
    triangle = call_blas(scipy.linalg.qr, padded, mode="r")[0][: p + 1]
    triangle[p, p] **= 2
    root = np.r_[problem.floors[order], triangle[np.triu_indices(p + 1)]]
    widths = [len(problem.terms.free[term]) for term in free]
    terms = np.repeat(np.arange(-1, len(free)), [len(problem.terms.kept), *widths])

    branching = values = columns = 0
    for width in widths[::-1][: max(min(_BRANCHING, len(free) - 3), 0)]:  # 3 fill the lanes
        columns += width
        values = 2 * values + width * (columns + 3) ** 2
        if values > 2 * _SUBTREE_VALUES:
            break
        branching += 1
    shares = problem.added, problem.least
    return Enumeration(
        root, terms, branching, problem.model_prior(free), evidence, *shares, problem.inflation
    )
