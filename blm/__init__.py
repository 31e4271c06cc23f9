"""Bayesian linear regression: exact posteriors, shrinkage and prediction."""

import importlib
from typing import TYPE_CHECKING, Any

try:
    from blm._core import instruction_set
except ModuleNotFoundError as error:
    if error.name != "blm._core":
        raise
    raise ImportError(
        "blm was imported from its source folder, which has no compiled core. Install it with "
        "`pip install .`, and run Python from another folder or with `python -P`."
    ) from None

from blm._stats import SufficientStats
from blm.base_posterior import BasePosterior
from blm.checks.findings import Finding
from blm.checks.shrinkage import Shrinkage
from blm.errors import ConvergenceWarning, ImproperPosteriorError
from blm.fitting import fit
from blm.noise import HeavyTailed, Moderated, Sandwich
from blm.posterior import Posterior
from blm.priors import (
    ARD,
    BayesianLasso,
    Flat,
    Gaussian,
    GPrior,
    Horseshoe,
    Laplace,
    NormalInverseGamma,
    Pooled,
    Ridge,
)
from blm.summary import Summary

#: The modules that a plain fit has no need of, with their names. Each loads on first access.
#: A package must not import these itself, or it could deadlock with a thread that unpickles.
_DEFERRED = {
    "absorbed": ("AbsorbedPosterior",),
    "averaging": ("ModelAverage", "average_models"),
    "checks.prior_predictive": ("prior_predictive",),
    "comparison": ("Comparison", "compare"),
    "lasso.estimate": ("map_estimate",),
    "lasso.paths": ("lasso_cv", "lasso_path"),
    "lasso.results": ("CrossValidatedPath", "LassoPath", "MapEstimate"),
    "multilevel": ("MultilevelPosterior",),
    "online.bank": ("StreamBank",),
    "online.rolling": ("Rolling", "rolling"),
    "online.stream": ("Stream",),
    "refitting": ("Sensitivity", "sensitivity"),
    "sampling": ("SampledPosterior", "sample"),
    "scanning.result": ("Scan",),
    "scanning.verb": ("scan",),
    "storage": ("load", "save"),
}

if TYPE_CHECKING:
    from blm import plot as plot
    from blm import sklearn as sklearn
    from blm.absorbed import AbsorbedPosterior
    from blm.averaging import ModelAverage, average_models
    from blm.checks.prior_predictive import prior_predictive
    from blm.comparison import Comparison, compare
    from blm.lasso.estimate import map_estimate
    from blm.lasso.paths import lasso_cv, lasso_path
    from blm.lasso.results import CrossValidatedPath, LassoPath, MapEstimate
    from blm.multilevel import MultilevelPosterior
    from blm.online.bank import StreamBank
    from blm.online.rolling import Rolling, rolling
    from blm.online.stream import Stream
    from blm.refitting import Sensitivity, sensitivity
    from blm.sampling import SampledPosterior, sample
    from blm.scanning.result import Scan
    from blm.scanning.verb import scan
    from blm.storage import load, save
else:

    def __getattr__(name: str) -> Any:
        """Load a deferred module, or an optional integration."""
        for module, names in _DEFERRED.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"blm.{module}"), name)
                return globals()[name]
        if name in ("plot", "sklearn", *(module.partition(".")[0] for module in _DEFERRED)):
            return importlib.import_module(f"blm.{name}")
        raise AttributeError(f"module 'blm' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "ARD",
    "AbsorbedPosterior",
    "BasePosterior",
    "BayesianLasso",
    "Comparison",
    "ConvergenceWarning",
    "CrossValidatedPath",
    "Finding",
    "Flat",
    "GPrior",
    "Gaussian",
    "HeavyTailed",
    "Horseshoe",
    "ImproperPosteriorError",
    "Laplace",
    "LassoPath",
    "MapEstimate",
    "ModelAverage",
    "Moderated",
    "MultilevelPosterior",
    "NormalInverseGamma",
    "Pooled",
    "Posterior",
    "Ridge",
    "Rolling",
    "SampledPosterior",
    "Sandwich",
    "Scan",
    "Sensitivity",
    "Shrinkage",
    "Stream",
    "StreamBank",
    "SufficientStats",
    "Summary",
    "average_models",
    "compare",
    "fit",
    "instruction_set",
    "lasso_cv",
    "lasso_path",
    "load",
    "map_estimate",
    "prior_predictive",
    "rolling",
    "sample",
    "save",
    "scan",
    "sensitivity",
]
