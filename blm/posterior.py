"""The result of `fit`: an exact posterior, which can also learn more rows and check itself."""

from typing import Any, ClassVar, NoReturn, Self

from blm._backend.threads import check_workers
from blm._common.arguments import flag
from blm._common.typing import Values
from blm._data.query import coefficients
from blm._solvers.responses import noise_covariance
from blm._solvers.solved import Solved
from blm._stats import SufficientStats, add_rows
from blm.base_posterior import BasePosterior
from blm.checks.findings import Findings
from blm.checks.leave_one_out import loo
from blm.checks.shrinkage import Shrinkage, shrinkage
from blm.distributions import Distribution
from blm.errors import NotOfferedError
from blm.noise import Moderated, Noise, StreamNoise
from blm.priors import Prior
from blm.priors.base import check_prior


class Posterior(BasePosterior):
    """The posterior of a linear model, as `blm.fit` returns it.

    It is immutable, and holds no rows unless they are fewer than the columns. With q coefficients,
    the intercept is the first.

    For a batch of B models, each result has a leading axis of B, and ``post[i]`` is one of them.

    A subclass is made from a fit's parts, as in ``Mine(post.stats, prior, post.intercept)``, and
    its `update` and its parts keep its class.
    """

    __slots__ = ()

    _needs_effects: ClassVar[bool] = False

    def __init__(
        self,
        stats: SufficientStats,
        prior: Prior,
        intercept: bool = True,
        workers: int | None = None,
    ) -> None:
        if not isinstance(stats, SufficientStats):
            raise TypeError(
                f"stats must be SufficientStats; got {type(stats).__name__}. For rows, use blm.fit"
            )
        options = check_prior(prior), flag(intercept, "intercept"), check_workers(workers)
        self._solved, self._coef = Solved(stats, *options), None

    @property
    def log_evidence(self) -> Values:
        """The log marginal likelihood. It raises where a slope's prior is flat."""
        if isinstance(noise := self._solved.noise_model, StreamNoise):
            noise.check_allows("log_evidence")
        return self._solved.solution.log_evidence()[self.stats.schema.batch.each]

    @property
    def noise_cov(self) -> Distribution:
        """The distribution of the noise covariance Σ of k responses, (k, k)."""
        return noise_covariance(self._solved.solution, self.stats)

    @property
    def population(self) -> Distribution | None:
        """Under `Pooled`, the distribution of the groups' mean μ, (q,); otherwise None."""
        if (population := self._solved.solution.population) is None:
            return None
        each = self.stats.schema.coefficients[self.intercept]
        return population.distribution(coefficients(each.q, self.intercept)).labelled(
            each.axes[-1:]
        )

    @property
    def noise_prior(self) -> Moderated | None:
        """Under `Moderated`, that noise with its ``df`` and ``noise_var``; otherwise None."""
        return self._solved.solution.noise_prior

    def _notes(self, level: float) -> list[str]:
        if (learnt := self.noise_prior) is None:
            return super()._notes(level)
        return [f"Noise prior: variance {learnt.noise_var:.4g}, degrees of freedom {learnt.df:.4g}"]

    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
        groups: Any = None,
        missing: str = "raise",
    ) -> Self:
        """Return the posterior given the old rows and these, under the prior as first given.

        A vector ``X`` is one row, unless p is 1. The other arguments are those of `blm.fit`, and
        ``groups`` may bring new labels. After a formula, ``X`` is a frame that also holds ``y``.
        """
        solved = self._solved.allowing("update")
        rows = {"X": X, "y": y, "weights": weights, "counts": counts, "groups": groups}
        stats = add_rows(solved.stats, missing, solved.workers, **rows)
        updated = Solved(
            stats, solved.prior, solved.intercept, solved.workers, None, solved.noise_model
        )
        updated.warn_of_failures()
        return self._with(updated)

    def _with(self, solved: Solved) -> Self:
        """Return another result of this class, with any attributes that a subclass has set."""
        other = self.of(solved)
        for name, value in getattr(self, "__dict__", {}).items():
            if not hasattr(type(self), name):  # as a cached property is, which would be stale
                setattr(other, name, value)
        return other

    def __dir__(self) -> list[str]:
        members = ((name, getattr(type(self), name, None)) for name in super().__dir__())
        return [name for name, member in members if not isinstance(member, _Withdrawn)]

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.stats.schema.batch)

    def __getitem__(self, index: Any) -> Self:
        """Return one model by position, or a smaller batch for a slice, a mask or indices.

        One model with no proper posterior raises the error that its own fit would.
        """
        return self._with(self._solved.select(self.stats.schema.batch.positions(index)))

    def group(self, label: Any) -> Self:
        """Return the model of the group with this label."""
        return self[int(self.stats.schema.batch.locate([label])[0])]

    def stream(
        self,
        forget: float = 1.0,
        *,
        half_life: Any = None,
        noise_half_life: Any = None,
        noise: Any = None,
        drift: Any = None,
        timed: bool = False,
    ) -> Any:
        """Return a `Stream` that carries on from these rows, which all start at age 0.

        The keywords are those of `Stream`. In a timed one, the rows take the first new row's time.
        A batch gives a `StreamBank`, in the order of its models. Under `Pooled`, that has `prior`.
        """
        from blm.online.bank import StreamBank  # these are built on this class
        from blm.online.stream import Stream

        return (StreamBank if self.stats.schema.model_axes else Stream).after(
            self._solved.allowing("stream"),
            forget,
            half_life=half_life,
            noise_half_life=noise_half_life,
            noise=noise,
            drift=drift,
            timed=timed,
        )

    def shrinkage(self) -> Shrinkage:
        """Return the directions of the slopes, and the share of least squares kept along each.

        A tuned prior is held at `prior`. See `Shrinkage` for the shapes.
        """
        return shrinkage(self._solved.allowing("shrinkage"))

    def loo(
        self, X: Any, y: Any = None, *, weights: Any = None, counts: Any = None, groups: Any = None
    ) -> Distribution:
        """Return the exact predictive of each fitted row from all the others, in the shape of y.

        The arguments must be those of the fit. The prior's covariance is held as `prior` has it on
        all the rows, and σ² is estimated again. A row with a missing value gives NaN. After a
        formula, ``X`` is the frame and ``y`` is left out.
        """
        solved = self._solved.allowing("loo")
        schema = solved.stats.schema
        is_plain = schema.takes_plain_rows and "counts" not in schema.sources
        if is_plain and weights is counts is groups is None:
            quick = solved.solution.leave_out_plain(X, y)
            if quick is not None:
                return quick.labelled(schema.row_axes(None))
        return loo(solved, X=X, y=y, weights=weights, counts=counts, groups=groups)

    def diagnose(
        self,
        X: Any = None,
        y: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
        groups: Any = None,
    ) -> Findings:
        """Return what is wrong with the model, in plain words with remedies: often nothing.

        With the fitted rows, as `loo` takes them, it also checks curvature, spread, serial
        correlation, outliers, leverage and calibration. The result is a list of `str`, each with a
        ``kind``, and its ``unchecked`` says what could not be checked.
        """
        from blm.checks.diagnosis import diagnose

        return diagnose(self._solved, X=X, y=y, weights=weights, counts=counts, groups=groups)

    def state(self) -> dict[str, Any]:
        """Return the entries that `blm.save` writes."""
        prior, noise = self._solved.prior.state(), self._solved.noise_model
        state = {"stats": self.stats.state(), "prior": prior, "intercept": self.intercept}
        return state | ({"noise": noise.state()} if noise else {})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `state`."""
        stats, prior = SufficientStats.from_state(state["stats"]), Prior.from_state(state["prior"])
        if cls._needs_effects and "effects" not in state["stats"]:
            raise ValueError("expected the statistics of a formula with effects")
        intercept, noise = flag(state["intercept"], "intercept"), state.get("noise")
        return cls.of(Solved(stats, prior, intercept, noise_model=Noise.from_state(noise)))

    def _copy_of(self) -> tuple[Any, ...]:
        return self.from_state, (self.state(),)


class _Withdrawn(property):
    """A member that `dir` leaves out."""


def not_offered(name: str, advice: str) -> Any:
    """Return a property that takes a member away from a subclass of `Posterior`."""

    def refuse(post: Posterior) -> NoReturn:
        raise NotOfferedError(f"{type(post).__name__} has no {name}: {advice}")

    return _Withdrawn(refuse, doc=f"Not offered: {advice}.")
