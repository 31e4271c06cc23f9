"""Numbers as a summary prints them."""

import numpy as np
from numpy.typing import ArrayLike


def extent(values: ArrayLike, spec: str = ",.10g") -> str:
    """Return words such as "3 to 40", or one number if both ends print alike. No values give 0."""
    values = np.asarray(values)
    ends = [values.min(), values.max()] if values.size else [0]
    return " to ".join(dict.fromkeys(format(end, spec) for end in ends))
