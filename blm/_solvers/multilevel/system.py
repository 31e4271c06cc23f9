"""A multilevel model given its variances: its evidence, and the posterior of its coefficients."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from blm._backend.blas import call_blas, dot
from blm._backend.threads import WORTH_THREADS, T, run_tasks
from blm._common.typing import Array, Indices
from blm._solvers.multilevel.layout import Factor, Layout
from blm._solvers.multilevel.variances import Variances
from blm.noise import GaussianNoise

#: Beyond this many dense columns, LAPACK factors their products faster than the core does.
_LAPACK_COLUMNS = 64
#: The values that the cross products of one run of nodes may take.
_RUN_VALUES = 2**18
#: With fewer levels than this, the search for a factor's variances starts at their prior's median.
_MANY_LEVELS = 10
#: The values of -log σ² to start from, where y has a residual variance of 1 without the effects.
_LOG_PRECISIONS = np.r_[0:8:0.5, 8:30:2]


class Functions(NamedTuple):
    """Linear functions of all the coefficients, as `Levels.read` takes them."""

    levels: Indices
    z: Array
    columns: Indices
    values: Array


class System:
    """The likelihood of some rows, with the coefficients and σ² integrated out.

    Parameters
    ----------
    factors : sequence of Factor
    blocks : for each factor, the sizes of its sets of correlated terms
    smooths : sequence of arrays of shape (n, k)
        Columns whose coefficients are independent, with one variance for each array.
    population : array of shape (n, k + 1)
        The other columns, and y.
    prior : array of shape (r, k + 1)
        The rows that their prior adds.
    df : float
        The degrees of freedom of σ², if that is unknown. Otherwise y is in its units.
    """

    #: Whether the last entry of θ is -log σ, so that σ² is a value at each node; see `tie`.
    is_tied = False

    def __init__(
        self,
        factors: Sequence[Factor],
        blocks: Sequence[Sequence[int]],
        smooths: Sequence[Array],
        population: Array,
        prior: Array,
        noise: GaussianNoise,
        df: float,
        workers: int | None,
    ) -> None:
        self.noise, self.df, self.workers = noise, df, workers
        self.variances = Variances([*blocks, *[(1,)] * len(smooths)])
        plain = np.hstack([*smooths, population]) if smooths else population
        self.layout = layout = Layout(factors, plain)
        self.levels, self.plain, self.dense = (
            layout.levels,
            plain.shape[1],
            layout.m - layout.nested,
        )
        if len(prior):
            layout.add_to_corner(dot(prior.T, prior))

        # Each component but the head's adds its precision to the products of its columns.
        self.columns = {
            i: layout.columns_of(i, np.arange(factors[i].size), sum(blocks[i]))
            for i in layout.starts
        }
        first = layout.m - self.plain
        for i, smooth in enumerate(smooths, len(factors)):
            self.columns[i] = np.arange(first, first := first + smooth.shape[1])[:, None]
        self._places = {}
        for i, columns in self.columns.items():
            left, right = np.tri(columns.shape[1], dtype=bool).T.nonzero()
            self._places[i] = layout.places(columns[:, left], columns[:, right]).ravel()

        # A pass over the rows for a better start is repaid only if nodes are slow.
        y = population[:, -1]
        self._guesses = {
            i: _guess_sds(*(layout.head_sums() if i == layout.head else factor.sums(y)), y)
            for i, factor in enumerate(factors)
            if i == layout.head or self.dense > _LAPACK_COLUMNS
        }
        q = layout.factors.shape[1]
        self.counts = [factor.size for factor in factors] + [1] * len(smooths)
        #: The time of a node, in multiply-adds of a dense kernel.
        self.cost = (
            len(layout.factors) * q * (q + self.plain + 3) ** 2
            + self.dense**3 / 6
            + 8 * self.levels.size
        )
        self._latest: tuple[bytes, tuple[Array, Array]] | None = None
        self._corners: dict[bytes, tuple[float, Array]] = {}

    def tie(self) -> None:
        """Give the last smooth's coefficients a variance of 1, which is 1 / σ² in units of σ²."""
        self.is_tied = True
        self.variances.flatten_last()

    @property
    def node_df(self) -> float:
        """The degrees of freedom that σ² has at a node."""
        return np.inf if self.is_tied else self.df

    def start(self) -> Array:
        """Return a θ from which to seek the mode."""
        theta = self.variances.centre.copy()
        for i, sds in self._guesses.items():
            np.log(sds, out=theta[self.variances.components[i].sds], where=sds > 0)
        if self.is_tied:  # σ² may have two modes, where the prior and the rows conflict
            tries = np.tile(theta, (len(_LOG_PRECISIONS), 1))
            tries[:, -1] = _LOG_PRECISIONS / 2
            theta = tries[self.log_density(tries).argmax()]
        return theta

    def focus(self, mode: Array, axes: Array) -> None:
        """Prepare for many nodes around a mode, given a root of the covariance there."""

    def evaluate(self, theta: Array) -> tuple[Array, Array]:
        """Return each node's log determinant, and the factor of the plain columns.

        That is the upper triangle D U of their products UᵀD U, once all else is integrated out.
        """
        # The last nodes that an integration tries are often the very ones that it returns.
        key, latest = theta.tobytes(), self._latest
        if latest is None or latest[0] != key:
            is_wide = self.dense > _LAPACK_COLUMNS
            latest = key, self._evaluate_by_lapack(theta) if is_wide else self._evaluate(theta)
            self._latest = latest if latest[1][1].size <= _RUN_VALUES else None
        return latest[1]

    def _evaluate(self, theta: Array) -> tuple[Array, Array]:
        def run(nodes: Array) -> tuple[Array, Array]:
            sums, logs = self._reduce(nodes, self.layout.m - 1)
            return logs, self.levels.unpack(sums, self.plain)[: len(nodes)]

        runs = self.runs(theta)
        if len(runs) == 1 or (len(runs) == 2 and len(theta) * self.cost < 2 * WORTH_THREADS):
            return run(theta)
        logs, corners = zip(
            *run_tasks(lambda i: run(runs[i]), len(runs), self.workers), strict=True
        )
        return np.concatenate(logs), np.concatenate(corners)

    def _evaluate_by_lapack(self, theta: Array) -> tuple[Array, Array]:
        """Nodes cost so much here that each result is kept, in case it is asked for again."""
        known = self._corners if self.plain <= _LAPACK_COLUMNS else {}
        new = theta[[node.tobytes() not in known for node in theta]]
        ridge = np.ones(1)  # so that an exact fit does not stop the factorisation
        factors = self.factor_densely(new, self.columns, ridge, self.plain)
        for node, (log, root) in zip(new, factors, strict=True):
            corner = root * root.diagonal()[:, None]
            corner[-1, -1] -= ridge[0]
            with np.errstate(invalid="ignore", divide="ignore"):
                known[node.tobytes()] = log + 2 * np.log(root.diagonal()[:-1]).sum(), corner
        found = [known[node.tobytes()] for node in theta]
        return np.array([log for log, _ in found]), np.array([corner for _, corner in found])

    def factor_densely(
        self, theta: Array, components: Iterable[int], ridge: Array, kept: int
    ) -> Iterator[tuple[float, Array]]:
        """Yield the log determinant of all but the last ``kept`` columns, and those ones' root.

        Only some ``components`` add their precision, and ``ridge`` adds to the diagonal's end.
        """
        last, first = np.arange(self.dense - len(ridge), self.dense), self.dense - kept
        for nodes in self.runs(theta):
            sums, logs = self._reduce(nodes, self.layout.nested, components)
            for log, matrix in zip(logs, self.levels.unpack(sums, self.dense), strict=False):
                matrix[last, last] += ridge
                root, failed = call_blas(
                    lapack.dpotrf, matrix.T, lower=True, overwrite_a=True, clean=False
                )
                log += np.nan if failed else 2 * np.log(root.diagonal()[:first]).sum()
                yield log, root.T[first:, first:]

    def runs(self, theta: Array) -> list[Array]:
        """Cut nodes into runs that fit in cache, and that are each worth a thread."""
        lanes = self.levels.lanes
        step = min(_RUN_VALUES / self.levels.size, WORTH_THREADS / self.cost)
        step = max(int(step) // lanes, 1) * lanes
        return [theta[start : start + step] for start in range(0, len(theta), step)]

    def precisions(self, theta: Array, components: Iterable[int]) -> tuple[Indices, Array, Array]:
        """Return where some components add to the products, what, and their log determinants."""
        places, added = [np.empty(0, np.intp)], [np.empty((len(theta), 0))]
        logs = np.zeros(len(theta))
        for i in components:
            root, count = self.variances.components[i].root(theta), len(self.columns[i])
            logs += 2 * count * np.log(root.diagonal(0, 1, 2)).sum(axis=1)
            places.append(self._places[i])
            added.append(np.tile(_precision(root)[:, np.tri(root.shape[1], dtype=bool).T], count))
        return np.concatenate(places), np.ascontiguousarray(np.concatenate(added, axis=1)), logs

    def _reduce(
        self, theta: Array, eliminated: int, components: Iterable[int] | None = None
    ) -> tuple[Array, Array]:
        """Do as `Levels.reduce`, with the other ``components``, by default all, counted too."""
        places, added, logs = self.precisions(
            theta, self.columns if components is None else components
        )
        roots = self._head_roots(theta)
        sums, own = self.levels.reduce(self.layout.fixed, roots, places, added, eliminated)
        return sums, own + logs

    def _head_roots(self, theta: Array) -> Array:
        if self.layout.head is None:
            return np.zeros((len(theta), 1, 1))
        return self.variances.components[self.layout.head].root(theta)

    def log_likelihood(self, logs: Array, squares: Array, theta: Array | None) -> Array:
        """Return the log evidence less a constant, from the results of `evaluate` at any θ."""
        if self.is_tied and theta is not None:  # its integral over θ has the constant of the others
            constant = (1 - self.df / 2) * np.log(2) - special.gammaln(self.df / 2)
            squares = squares / self.noise_scale(squares, theta)
            return constant + self.df * theta[:, -1] - (logs + squares) / 2
        if self.noise.is_known:
            return -(logs + squares) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            return -(logs + self.df * np.log(self.noise.s + squares)) / 2

    def log_density(self, theta: Array) -> Array:
        """Return the log posterior density of θ, less a constant; -inf where it lost its digits."""
        step = max(2**22 // self.plain**2, 1)
        density = self.variances.log_prior(theta)
        for start in range(0, len(theta), step):
            logs, corners = self.evaluate(nodes := theta[start : start + step])
            density[start : start + step] += self.log_likelihood(logs, corners[:, -1, -1], nodes)
        return np.where(np.isfinite(density), density, -np.inf)

    def noise_scale(self, squares: Array, theta: Array) -> Array:
        """Return σ² if it is known, and otherwise its squared scale, given the residual squares."""
        if self.is_tied:
            return self.variances.components[-1].root(theta)[:, 0, 0] ** -2
        return np.ones(len(squares)) if self.noise.is_known else (self.noise.s + squares) / self.df

    def gradient(self, theta: Array) -> tuple[Array, Array]:
        """Return `log_density`, and its gradient."""
        count, d = theta.shape
        if self.layout.nested:  # by differences, since it has no formula for the nested columns
            steps = 1e-4 * np.vstack([np.zeros(d), np.eye(d), -np.eye(d)])
            values = self.log_density((theta[:, None] + steps).reshape(-1, d)).reshape(count, -1)
            with np.errstate(invalid="ignore"):
                return values[:, 0], (values[:, 1 : 1 + d] - values[:, 1 + d :]) / 2e-4
        runs = self.runs(theta)
        parts = zip(*self.each_run(lambda i: self._gradient(runs[i]), len(runs)), strict=True)
        density, gradient = map(np.concatenate, parts)
        return density, gradient

    def _gradient(self, theta: Array) -> tuple[Array, Array]:
        """Twice the derivative in Λ is Λ⁻¹ Σ (E[b bᵀ / σ²] - Λ) Λ⁻¹, over levels' effects b."""
        sums, logs = self._reduce(theta, 0)
        second, own, squares = _invert(self.levels.unpack(sums, self.dense)[: len(theta)])
        density = self.log_likelihood(logs + own, squares, theta) + self.variances.log_prior(theta)
        means = second[..., -1].copy()
        means[:, -1], second[..., -1] = -1, 0
        if self.dense - 1 > _LAPACK_COLUMNS:
            second += np.triu(second, 1).mT
        noise = self.noise_scale(squares, theta)
        second += means[..., None] * (means / noise[:, None])[:, None]
        self.levels.pack(second, sums)
        gradient = self.variances.prior_gradient(theta)
        if self.is_tied:
            gradient[:, -1] += self.df - squares / noise
        for i, component in enumerate(self.variances.components):
            root = component.root(theta)
            if i == self.layout.head:
                slope = self.levels.slopes(root, sums)
            else:
                columns, precision = self.columns[i], _precision(root)
                total = second[:, columns[..., None], columns[:, None]].sum(axis=1)
                slope = dot(dot(precision, total), precision) - len(columns) * precision
            gradient[:, component.entries] += component.gradient(theta, slope)
        return np.where(np.isfinite(density), density, -np.inf), gradient

    def posterior(self, run: Array) -> "Given":
        """Return the posteriors at one of the `runs` of some nodes."""
        sums, _ = self._reduce(run, self.layout.nested)
        self.levels.pack(_invert(self.levels.unpack(sums, self.dense)[: len(run)])[0], sums)
        return Given(self, self._head_roots(run), sums)

    def each_run(self, task: Callable[[int], T], count: int) -> list[T]:
        """Do a task for each of some runs, on the pool unless LAPACK has threads of its own."""
        return run_tasks(task, count, self.workers if self.dense <= _LAPACK_COLUMNS else 1)


class Given(NamedTuple):
    """The posterior of all the coefficients at each of some nodes."""

    system: System
    roots: Array
    sums: Array

    def read(self, functions: Functions, *, joint: bool = False) -> Any:
        """Do as `Levels.read`."""
        return self.system.levels.read(self.roots, self.sums, *functions, joint)

    def dense_covariance(self) -> Array:
        """Return that of the dense columns but y, over σ²: (nodes, k, k)."""
        upper = self.system.levels.unpack(self.sums, self.system.dense)[: len(self.roots), :-1, :-1]
        return upper + np.triu(upper, 1).mT


def _guess_sds(products: Array, squares: Array, y: Array) -> Array:
    """Estimate a factor's sds over σ by moments, as if it were alone; 0 where that is too rough.

    ``products`` and ``squares`` (q, levels) are those of its columns with y and with themselves.
    """
    q, levels = squares.shape
    if levels < _MANY_LEVELS or len(y) < 2 * levels * q:
        return np.zeros(q)
    explained = (products * products / np.maximum(squares, 1e-300)).sum(axis=1)
    noise = (dot(y, y) - explained.sum()) / (len(y) - levels * q)
    if not noise > 0:
        return np.zeros(q)
    excess = explained / noise - levels
    return np.sqrt(np.where(excess > levels, excess, 0) / squares.sum(axis=1))


def _precision(root: Array) -> Array:
    if root.shape[1] == 1:
        return 1 / (root * root)
    sds = np.sqrt((root * root).sum(axis=-1))
    inverse = (
        call_blas(np.linalg.inv, root / sds[..., None], cost=root.shape[1] ** 3) / sds[:, None]
    )
    return dot(inverse.mT, inverse)


def _invert(upper: Array) -> tuple[Array, Array, Array]:
    """Solve the upper triangles of products whose last column is y, in place.

    Returns the inverses' upper triangles, with the solutions as their last column and a last row
    of zeros; the log determinants; and the squares of y that are left.
    """
    k = upper.shape[1] - 1
    products, sides, logs = upper[:, :k, :k], upper[:, :k, k].copy(), np.zeros(len(upper))
    squares = upper[:, k, k].copy()
    if k > _LAPACK_COLUMNS:
        # With a unit column in place of y's, LAPACK can work on the whole matrix where it lies.
        upper[:, :, k] = np.arange(k + 1) == k
        for i, matrix in enumerate(upper):
            root, failed = call_blas(
                lapack.dpotrf, matrix.T, lower=True, overwrite_a=True, clean=False
            )
            logs[i] = np.nan if failed else 2 * np.log(root.diagonal()).sum()
            solution = call_blas(lapack.dpotrs, root, np.append(sides[i], 0), lower=True)[0]
            matrix[...] = call_blas(lapack.dpotri, root, lower=True, overwrite_c=True)[0].T
            matrix[:, k] = solution
    else:
        with np.errstate(invalid="ignore", divide="ignore"):
            scales = np.sqrt(products.diagonal(0, 1, 2))
            unit = (products + np.triu(products, 1).mT) / scales[:, None] / scales[..., None]
            signs, logs = call_blas(np.linalg.slogdet, unit, cost=k**3)
            unit[~(signs > 0)] = np.eye(k)
            logs = np.where(signs > 0, logs + 2 * np.log(scales).sum(axis=1), np.nan)
            products[...] = (
                call_blas(np.linalg.inv, unit, cost=k**3) / scales[:, None] / scales[..., None]
            )
        upper[:, :k, k], upper[:, k] = np.einsum("nij,nj->ni", products, sides), 0
    return upper, logs, squares - np.einsum("ni,ni->n", upper[:, :k, k], sides)
