"""Point estimates under sparsity: the lasso, its paths and its solver."""
