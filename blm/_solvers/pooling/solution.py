"""The posteriors of groups under a learnt prior, and of groups that the fit never saw."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import dot
from blm._common.typing import Array, Indices
from blm._core import PriorRows, Triangles
from blm._solvers.conjugate.basis import BasisSolution
from blm._solvers.conjugate.solution import condition
from blm._solvers.solution import Draws, Solution
from blm._stats.triangles import transform


class PooledSolution(BasisSolution):
    """Coefficients ``prior.mean + prior.root @ z``, where z ~ N(0, σ²I) before any rows."""

    def __init__(self, prior: Any, data: Triangles, intercept: bool, workers: int | None) -> None:
        q, size = len(prior.mean), 1 + data.p
        if q != data.p + intercept:
            raise ValueError(f"the prior is for {q} coefficients; got {data.p + intercept}")
        # The new columns are the ones, whose coefficient is fixed at zero, and the root's.
        basis, offset = np.zeros((size, 1 + q)), np.zeros(size)
        basis[0, 0], basis[-q:, 1:], offset[-q:] = 1, prior.root, prior.mean
        rows = PriorRows(
            np.r_[np.inf, np.ones(q)], np.zeros(1 + q), intercept=False, noise_var=prior.noise_var
        )
        inner = condition(rows, transform(data, basis, offset), None, workers)
        super().__init__(inner, prior.root, prior.mean)
        self.shared_prior = prior

    def with_unseen(self, index: Indices, labels: NDArray[Any]) -> tuple[Solution, Indices]:
        models, index = np.unique(index, return_inverse=True)
        return _Guests(self, labels[::-1], models[len(labels) :]), index


class _Guests(BasisSolution):
    """A model with no rows for each of ``labels``, and then the models ``seen`` of ``host``."""

    def __init__(self, host: PooledSolution, labels: NDArray[Any], seen: Indices) -> None:
        self.host, self.labels, self.seen = host, labels, seen
        known = host.inner.conditioned
        data = Triangles(len(labels) + len(seen), known.data.p, 1)
        data.merge(known.data.take(seen), np.arange(len(labels), data.count))
        inner = condition(known.prior, data, None, host.inner.workers)
        super().__init__(inner, host.basis, host.offset)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        # Chunks of a lazy prediction start from one state of `rng`, and must agree on each group's
        # coefficients whatever other groups they hold.
        seen, seed = self.host.draw(count, rng).coef[:, self.seen], int(rng.integers(2**63))
        noise: Array = np.empty((count, len(self.labels), len(self.offset)))
        for i, label in enumerate(self.labels):
            own = np.random.default_rng([seed, label_key(label)])
            noise[:, i] = own.normal(0, np.sqrt(self.variance[i]), noise[:, i].shape)
        coef = np.concatenate([self.offset + dot(noise, self.basis.T), seen], axis=1)
        return Draws(coef, np.tile(self.variance, (count, 1)))


def label_key(label: Any) -> int:
    """Return the number that seeds the draws of an unseen group."""
    return int.from_bytes(ascii(str(label)).encode())
