"""Sampling models by Markov chains, where there are too many to visit."""

import numpy as np
import scipy.linalg
from scipy import special

from blm._backend.blas import call_blas
from blm._backend.memory import check_memory
from blm._backend.threads import run_tasks
from blm._common.progress import progress_bar
from blm._common.typing import Array, Indices
from blm._common.warn import warn
from blm._core import Evidence, ModelChain
from blm._solvers.averaging.models import ModelList
from blm._solvers.averaging.problem import Problem
from blm._solvers.averaging.search import Ranked, Search
from blm._solvers.averaging.thinning import thin
from blm.errors import ConvergenceWarning

#: A chain is cut into stretches, whose means give the Monte Carlo error. The first few are dropped.
_STRETCHES, _WARM_UP = 32, 8
_SNAPSHOTS = 160  # of each stretch
#: Chains disagree if an inclusion probability differs between them by more than this.
_DISAGREEMENT = 0.1
#: The values that the listed models' factors may hold.
_LISTED_VALUES = 2e7


def default_steps(terms: int) -> int:
    """Return enough steps for a chain to try each term about a thousand times."""
    return max(250_000, 1500 * terms)


def sample_models(
    problem: Problem,
    names: list[str],
    steps: int,
    chains: int,
    rng: np.random.Generator,
    workers: int | None,
    progress: bool | None,
) -> Search:
    """Return the posterior over models, as ``chains`` chains of ``steps`` steps estimate it."""
    p, (kept, free, _) = problem.p, problem.terms
    largest = min(p, len(problem.factor))
    check_memory(
        3 * p * p + 3 * chains * largest**2, f"chains on {p:,} columns", "use fewer columns"
    )
    columns = np.ascontiguousarray(problem.factor.T)
    gram = call_blas(scipy.linalg.blas.dgemm, 1.0, columns.T, columns.T, trans_a=True).T
    members = np.concatenate([kept, *free])
    bounds = np.cumsum([len(kept), *map(len, free)])
    evidence = problem.evidence(largest, many=True)
    shared = (
        problem.floors,
        members,
        bounds,
        _partners(gram, members[bounds[:-1]]),
        problem.model_prior(list(range(len(free)))),
        evidence,
        problem.added,
        problem.least,
    )
    seeds = np.random.SeedSequence(rng.integers(2**63, size=2).tolist()).spawn(chains)
    walkers = [ModelChain(columns, gram, *shared, np.random.PCG64(seed)) for seed in seeds]
    # Chains that all start empty would agree in missing columns that only matter together.
    for term in _needed_terms(problem, gram) if chains > 1 else ():
        for walker in walkers[1::2]:
            walker.flip(term)

    length = -(-steps // _STRETCHES)
    shares: list[list[Array]] = []
    visits: dict[bytes, int] = {}
    states: dict[bytes, Array] = {}
    with progress_bar(progress, (_WARM_UP + _STRETCHES) * length * chains, "steps") as advance:
        for stretch in range(-_WARM_UP, _STRETCHES):
            results = run_tasks(
                lambda i: walkers[i].run(length, min(_SNAPSHOTS, length)), chains, workers
            )
            advance(length * chains)
            if stretch < 0:
                continue
            shares.append([share for share, _, _ in results])
            for _, seen, subsets in results:
                for state, subset in zip(seen, subsets, strict=True):
                    key = np.sort(subset[subset >= 0]).tobytes()
                    visits[key], states[key] = visits.get(key, 0) + 1, state

    by_chain = np.mean(shares, axis=0)
    error = np.std(shares, axis=(0, 1), ddof=1) / np.sqrt(_STRETCHES * chains)
    if chains > 1:
        error = np.maximum(error, by_chain.std(axis=0, ddof=1) / np.sqrt(chains))
    if (gaps := np.ptp(by_chain, axis=0)).max() > _DISAGREEMENT:
        worst = gaps.argmax()
        warn(
            f"the chains disagree: they put the inclusion of {names[free[worst][0]]!r} between "
            f"{by_chain[:, worst].min():.2f} and {by_chain[:, worst].max():.2f}; raise steps "
            f"from {steps:,}",
            ConvergenceWarning,
        )
    inclusion, errors, widths = np.ones(p), np.zeros(p), np.diff(bounds)
    inclusion[members[len(kept) :]] = by_chain.mean(axis=0).repeat(widths)
    errors[members[len(kept) :]] = error.repeat(widths)
    return Search("mcmc", inclusion, errors, *_from_visits(problem, evidence, visits, states), None)


def _partners(gram: Array, leaders: Indices) -> Indices:
    """Return for each term the one most correlated with it, judged by their first columns."""
    partners = np.empty_like(leaders)
    for term, column in enumerate(leaders):
        likeness = np.abs(gram[column, leaders])
        likeness[term] = -1
        partners[term] = likeness.argmax()
    return partners


def _needed_terms(problem: Problem, gram: Array) -> list[int]:
    """Return the terms that the fit on all the columns clearly needs, if there is such a fit."""
    p = problem.p
    if problem.df <= p or len(problem.factor) <= p:
        return []
    inverse = call_blas(np.linalg.inv, gram + 1e-12 * np.eye(p + 1))
    partial = inverse[p, :p] ** 2 / (inverse[p, p] * inverse.diagonal()[:p])
    # The squared t statistic must pay what a column costs in evidence and in prior probability.
    needed = (problem.df - p) * partial > (1 - partial) * np.log(problem.df * p * p)
    terms = {term for term, columns in enumerate(problem.terms.free) if needed[columns].any()}
    return sorted(terms.union(*(problem.terms.needs[term] for term in terms)))


def _from_visits(
    problem: Problem, evidence: Evidence, visits: dict[bytes, int], states: dict[bytes, Array]
) -> tuple[float, list[Ranked], ModelList]:
    """Return the overall log Bayes factor, the visited models in order, and a list of them."""
    kept, free, _ = problem.terms
    subsets = [np.frombuffer(key, np.intc) for key in visits]
    models = [np.sort(np.concatenate([kept, *(free[term] for term in terms)])) for terms in subsets]
    counts = np.fromiter(visits.values(), float)
    log_masses, sizes, ratios = np.array(list(states.values())).T

    log_total = _log_total(log_masses, counts)
    factors = evidence(sizes, ratios)[0]
    best = [
        Ranked(models[i], float(min(np.exp(log_masses[i] - log_total), 1)), float(factors[i]))
        for i in np.argsort(-log_masses, kind="stable")
    ]
    listed, weights = thin(counts, max(int(_LISTED_VALUES / (np.mean(sizes**2) + 1)), 100))
    return log_total, best, ModelList(problem, [models[i] for i in listed], weights, ratios[listed])


def _log_total(log_masses: Array, counts: Array) -> float:
    """Return the log of the mass of all models, from that of those seen and the share they hold.

    The share of the unseen ones is about that of the visits to models seen once (Good, 1953).
    """
    seen = 1 - np.count_nonzero(counts == 1) / (counts.sum() + 1)
    return float(special.logsumexp(log_masses) - np.log(seen))
