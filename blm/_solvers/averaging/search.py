"""What a search over models finds, whichever method ran."""

from typing import NamedTuple

from blm._common.typing import Array, Indices
from blm._solvers.averaging.models import ModelList, SlopeMoments


class Ranked(NamedTuple):
    """One of the most probable models."""

    columns: Indices
    probability: float
    log_bayes_factor: float


class Search(NamedTuple):
    """The posterior over models.

    Attributes
    ----------
    method : {"enumeration", "mcmc"}
    inclusion, error : arrays of shape (p,)
        Each column's probability of being in the model, and the Monte Carlo error of that.
    log_bayes_factor : float
        Of the whole average against the model with no columns.
    best : list of Ranked
    models : ModelList
    moments : SlopeMoments, or None
        Exact, where all models were visited.
    """

    method: str
    inclusion: Array
    error: Array
    log_bayes_factor: float
    best: list[Ranked]
    models: ModelList
    moments: SlopeMoments | None
