"""Estimators for scikit-learn's pipelines and searches. They need the ``sklearn`` extra."""

from blm._common.extras import require

require("sklearn", "sklearn")

from blm.sklearn.lasso import Lasso, LassoCV  # noqa: E402
from blm.sklearn.regressor import BayesianRegressor  # noqa: E402

__all__ = ["BayesianRegressor", "Lasso", "LassoCV"]
