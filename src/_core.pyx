# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
"""The compiled core. Kernels run without the GIL and return status codes; `blm` explains them."""

include "runtime.pxi"
include "random.pxi"
include "roots.pxi"

# The triangle
include "triangle.pxi"
include "factor.pxi"

# Rows to triangles
include "sparse/rows.pxi"
include "sparse/transpose.pxi"
include "rows.pxi"
include "groups.pxi"
include "reduce.pxi"
include "lanes.pxi"
include "wide.pxi"

# Triangles to posteriors
include "prior.pxi"
include "condition.pxi"
include "predict.pxi"
include "scales.pxi"
include "draws.pxi"
include "leave_out.pxi"
include "sparse/products.pxi"
include "sparse/elimination.pxi"
include "sparse/predict.pxi"

include "online/event.pxi"
include "online/window.pxi"
include "online/removal.pxi"
include "online/learners.pxi"
include "online/stream.pxi"
include "online/bank.pxi"
include "online/trace.pxi"

include "lasso/support.pxi"
include "lasso/columns.pxi"
include "lasso/working.pxi"
include "lasso/solver.pxi"

include "tuning/eigen.pxi"
include "tuning/spectra.pxi"
include "tuning/profile.pxi"
include "tuning/quadrature.pxi"
include "tuning/t_mixture.pxi"
include "tuning/pooling.pxi"
include "tuning/tableau.pxi"
include "tuning/relevance.pxi"

include "sampling/steps.pxi"
include "sampling/jumps.pxi"
include "sampling/chain.pxi"
include "sampling/ranks.pxi"

include "averaging/evidence.pxi"
include "averaging/enumeration.pxi"
include "averaging/chain.pxi"
