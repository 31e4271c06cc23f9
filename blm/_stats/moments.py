"""The first two moments of statistics, which tell whether two fits saw the same rows."""

from typing import NamedTuple

import numpy as np

from blm._common.typing import Array

#: Every route from rows keeps more digits than this.
_TOLERANCE = 1e-7


class Moments(NamedTuple):
    """What each model's statistics hold of its columns ``[X y]``, in O(p) numbers.

    Attributes
    ----------
    n, weight, log_weight : arrays of shape (models, 1)
        The rows counted, their total weight, and the sum of count * log(weight).
    mean, squares, products : arrays of shape (models, p + 1)
        The means, the sums of squares about those, and the sums of products with y.
    """

    n: Array
    weight: Array
    log_weight: Array
    mean: Array
    squares: Array
    products: Array

    def of_response(self) -> "Moments":
        """Return the moments of y alone."""
        return Moments(*(values[:, -1:] for values in self))

    def difference(self, other: "Moments") -> str | None:
        """Return in words what differs by more than rounding, if anything does."""
        if self.n.shape != other.n.shape:
            return "the numbers of models differ"
        if (differs := np.abs(self.n - other.n) > 1e-9 * self.n).any():
            counts = " and ".join(f"{side.n[differs][0]:,.10g}" for side in (self, other))
            return f"the numbers of rows differ ({counts})"
        if (np.abs(self.weight - other.weight) > _TOLERANCE * self.weight).any() or (
            np.abs(self.log_weight - other.log_weight) > _TOLERANCE * self.n
        ).any():
            return "the weights differ"
        root, norm = np.sqrt(self.weight), np.sqrt(self.squares)
        slack = _TOLERANCE * norm + 1e-14 * root * np.abs(self.mean)
        gap = np.maximum(root * np.abs(self.mean - other.mean), abs(norm - np.sqrt(other.squares)))
        if (differs := (gap > slack).any(axis=0)).any():
            return f"the values of {'y' if differs[-1] else 'X'} differ"
        reach = norm + slack
        allowed = slack * reach[:, -1:] + reach * slack[:, -1:]
        if (np.abs(self.products - other.products) > allowed).any():
            return "X and y are paired differently"
        return None
