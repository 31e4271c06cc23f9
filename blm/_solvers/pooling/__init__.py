"""Groups that share one distribution of coefficients, which is integrated over or held fixed."""
