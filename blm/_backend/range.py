"""Errors in place of the infinities and zeros that lie past the range of float64."""

from functools import partial
from typing import Literal, NoReturn

import numpy as np

from blm._common.typing import Array
from blm._core import sum_limits

#: Sums of squares are exact to rounding between these bounds.
LEAST_SQUARES, MOST_SQUARES = sum_limits()["least_squares"], sum_limits()["most_squares"]
MOST_PRECISION = sum_limits()["most_precision"]


def beyond_range(what: str, direction: str, remedy: str = "rescale X or y") -> ValueError:
    """Return the error for a result that would "overflow" or "underflow"."""
    return ValueError(f"{what} would {direction} float64; {remedy}")


def in_range(what: str, remedy: str = "rescale X or y", *, tiny: bool = False) -> np.errstate:
    """Return a context in which NumPy's overflow raises, and with ``tiny`` its underflow too.

    NumPy reads the processor's flags, which costs no pass over the values. BLAS's flags cannot be
    trusted, so the products of `blm._backend.blas` check their results, and raise here too.
    """
    under: Literal["call", "ignore"] = "call" if tiny else "ignore"
    return np.errstate(over="call", under=under, call=partial(_refuse, what, remedy))


def _refuse(what: str, remedy: str, direction: str, _flags: int) -> NoReturn:
    raise beyond_range(what, direction, remedy)


def out_of_range(direction: str) -> ValueError:
    """Return the error for sums of squares that "overflow" or "underflow"."""
    return ValueError(
        f"the squares of a column of X or of y, times the weights, {direction} float64; "
        "rescale them to lie within 1e-140 to 1e140"
    )


def stiff_prior() -> ValueError:
    """Return the error for a standardised precision past `MOST_PRECISION`."""
    return beyond_range("the penalty times a column's variance", "overflow", "rescale X")


def check_underflow(squares: Array) -> None:
    """Raise if a sum of squares is so small that it has lost digits."""
    if ((squares > 0) & (squares < LEAST_SQUARES)).any():
        raise out_of_range("underflow")
