# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False
"""The compiled core. Kernels run without the GIL and return status codes; `blm` explains them."""

include "runtime.pxi"
include "random.pxi"
include "roots.pxi"

# The triangle
include "triangle.pxi"
include "factor.pxi"

# The caller's rows
include "sparse/rows.pxi"
include "sparse/transpose.pxi"
include "rows/block.pxi"
include "rows/rows.pxi"
include "rows/groups.pxi"
include "rows/codes.pxi"
include "wide.pxi"

# Rows to triangles
include "reduce/sums.pxi"
include "reduce/reducer.pxi"
include "reduce/householder.pxi"
include "reduce/bands.pxi"
include "reduce/lanes.pxi"
include "sparse/products.pxi"
include "sparse/elimination.pxi"

# Triangles to posteriors
include "posterior/prior.pxi"
include "posterior/condition.pxi"
include "posterior/predict.pxi"
include "posterior/scales.pxi"
include "posterior/draws.pxi"
include "posterior/leave_out.pxi"
include "posterior/scores.pxi"
include "sparse/predict.pxi"

include "online/clock.pxi"
include "online/event.pxi"
include "online/ledger.pxi"
include "online/window.pxi"
include "online/removal.pxi"
include "online/determined.pxi"
include "online/noise.pxi"
include "online/interrupts.pxi"
include "online/walk.pxi"
include "online/store.pxi"
include "online/updates.pxi"
include "online/ageing.pxi"
include "online/learners.pxi"
include "online/unlearners.pxi"
include "online/stream.pxi"
include "online/bank.pxi"
include "online/trace.pxi"
include "online/walk_trace.pxi"
include "online/stretches.pxi"
include "online/gang.pxi"

include "lasso/support.pxi"
include "lasso/columns.pxi"
include "lasso/working.pxi"
include "lasso/solver.pxi"

include "tuning/eigen.pxi"
include "tuning/spectra.pxi"
include "tuning/profile.pxi"
include "tuning/quadrature.pxi"
include "tuning/t_mixture.pxi"
include "tuning/tableau.pxi"
include "tuning/relevance.pxi"

include "multilevel/interweaving.pxi"
include "multilevel/rotation.pxi"
include "multilevel/levels.pxi"

include "sampling/steps.pxi"
include "sampling/heavy.pxi"
include "sampling/jumps.pxi"
include "sampling/chain.pxi"
include "sampling/ranks.pxi"

include "averaging/evidence.pxi"
include "averaging/prior.pxi"
include "averaging/enumeration.pxi"
include "averaging/chain.pxi"
