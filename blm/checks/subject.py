"""What the checks need of a posterior. `blm.Posterior` calls them, so they cannot import it."""

from typing import Any, Protocol

from numpy.typing import NDArray

from blm._common.typing import Values
from blm._solvers.base import ConjugateSolution, Solution
from blm._stats import SufficientStats
from blm.distributions import Distribution
from blm.priors import Prior


class Subject(Protocol):
    """The members of `blm.Posterior` that the checks read."""

    _prior: Prior
    _solution: Solution
    _workers: int | None

    @property
    def stats(self) -> SufficientStats: ...
    @property
    def intercept(self) -> bool: ...
    @property
    def groups(self) -> NDArray[Any] | None: ...
    @property
    def ok(self) -> Values: ...
    @property
    def prior(self) -> Any: ...
    @property
    def coef(self) -> Distribution: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: Any) -> "Subject": ...
    def _require_conjugate(self, check: str) -> None: ...
    def _untuned_prior(self, check: str) -> Prior: ...


def conjugate_batch(post: Subject) -> ConjugateSolution | None:
    """Return a batch's solution with any tuned values held, or None if that takes a fit each."""
    solution = post._solution
    if isinstance(solution, ConjugateSolution):
        return solution
    return post._prior._solve_each(solution.held(), post.stats, post.intercept, post._workers)
