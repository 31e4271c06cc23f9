from collections.abc import Callable, Collection, Sequence
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Array, Indices

class Status(IntEnum):
    OK = 0
    BAD_VALUE = 1
    UNDERFLOW = 2
    TOO_FEW_ROWS = 3
    COLLINEAR = 4
    STIFF_PRIOR = 5

def scan_candidates(
    candidates: NDArray[Any],
    basis: Array,
    weights: Array,
    q: int,
    k: int,
    anchor: int,
    total_weight: float,
    drop_missing: bool,
) -> Array: ...
def instruction_set() -> str: ...
def is_readable(value: object) -> bool: ...
def tiny_product(first: object, second: object) -> Array | None: ...
def is_surely_finite(values: object) -> bool: ...

class Triangles:
    count: int
    p: int
    k: int
    upper: Array
    pivots: Array
    origin: Array
    tally: Array
    own_noise: Array
    def __init__(self, count: int, p: int, k: int, cleared: bool = True) -> None: ...
    def fields(self) -> dict[str, Array]: ...
    def take(self, indices: slice | Indices) -> Triangles: ...
    def equals(self, other: Triangles) -> bool: ...
    def variances(self, centred: bool) -> Array: ...
    def is_identical(self, other: Triangles) -> bool: ...
    def slope_squares(self) -> tuple[float, float]: ...
    def exact_fits(self) -> NDArray[np.bool_]: ...
    def merge(self, other: Triangles, targets: Indices, use_blas: bool = False) -> None: ...
    def absorb(self, rows: Array, weights: Array) -> None: ...

def from_fields(fields: dict[str, Array]) -> Triangles: ...

class Pattern(IntEnum):
    CANONICAL = 0
    UNORDERED = 1
    BAD_POINTERS = 2
    BAD_INDICES = 3

def sparse_pattern(indptr: NDArray[Any], indices: NDArray[Any], width: int) -> Pattern: ...

class SparseRows:
    data: Array
    indices: NDArray[Any]
    indptr: NDArray[Any]
    n: int
    p: int
    size: int
    shape: tuple[int, int]
    ndim: int
    def __init__(
        self, data: Array, indices: NDArray[Any], indptr: NDArray[Any], p: int
    ) -> None: ...
    def __len__(self) -> int: ...
    def copy(self, order: object = None) -> SparseRows: ...
    def dense(self, rows: Indices) -> Array: ...

class Rows:
    models: int
    n: int
    width: int
    segments: int
    def __init__(
        self,
        arrays: tuple[NDArray[Any], ...],
        weights: NDArray[Any] | None = None,
        counts: NDArray[Any] | None = None,
        drop_missing: bool = False,
        stacked: bool = False,
    ) -> None: ...
    def split(self, bounds: Indices, order: Indices | None = None) -> None: ...

def reduce_rows(
    rows: Rows,
    out: Triangles,
    use_blas: bool,
    first: int,
    last: int,
    summed: bool = False,
    deferred: NDArray[np.uint8] | None = None,
) -> bool: ...
def reflect_rows(rows: Rows, out: Triangles, i: int) -> None: ...
def starts_distinct(
    values: NDArray[Any],
    count: int,
    weights: NDArray[Any] | None = None,
    counts: NDArray[Any] | None = None,
) -> bool: ...
def reduce_plain(X: object, y: object, weights: object = None) -> Triangles | None: ...
def sum_band(rows: Rows, out: Triangles, i: int, band: int, bands: int) -> bool: ...
def reduce_stack(rows: Rows, out: Triangles, first: int, last: int) -> bool: ...
def hash_gaps(y: NDArray[Any], keys: NDArray[np.uint64], first: int, last: int) -> None: ...
def gather_columns(y: Array, columns: Indices) -> Array: ...
def copy_models(source: Triangles, models: Indices, out: Triangles, targets: Indices) -> None: ...

MODELS_PER_VECTOR: int
MOST_ROWS_IN_LANES: int

class PriorRows:
    size: int
    flat_count: int
    intercept: bool
    standardize: bool
    zellner: bool
    g: float
    g_per_row: float
    nu: float
    s: float
    noise_var: float
    weights: Array
    targets: Array
    directions: Array | None
    flat: NDArray[np.bool_]
    noise_gain: float
    own_noise: bool
    def __init__(
        self,
        weights: Array,
        targets: Array,
        *,
        intercept: bool,
        directions: Array | None = None,
        standardize: bool = False,
        g: float | None = None,
        g_per_row: float = 0,
        nu: float = 0,
        s: float = 0,
        noise_var: float = 0,
        noise_gain: float = 1,
        own_noise: bool = False,
    ) -> None: ...
    def replace(self, **options: Any) -> PriorRows: ...
    def loses_digits(self, data: Triangles) -> bool: ...

class Ascent:
    def __init__(
        self, flat: PriorRows, tolerance: float, most_rounds: int, candidates: int
    ) -> None: ...
    def run(
        self, data: Triangles, variances: Array, left: Array, first: int, last: int
    ) -> None: ...

class Conditioned:
    prior: PriorRows
    data: Triangles
    triangles: Triangles
    coef: Array
    df: Array
    variance: Array
    status: NDArray[np.uint8]
    weights: Array | None
    failures: int
    def __init__(self, prior: PriorRows, data: Triangles, weights: Array | None = None) -> None: ...
    def run(self, first: int, last: int) -> None: ...
    def surprise(self) -> tuple[Array, Array, float]: ...
    def solve_responses(self, first: int, last: int) -> None: ...

def perturb(posterior: Conditioned, noise: Array, first: int, last: int) -> None: ...

MOST_COPIED: int

def project_plain(
    posterior: Conditioned, x: object, noise: bool, normal: Any, student_t: Any, joint: Any
) -> Any: ...
def noise_mean(variance: Any, df: Any) -> Any: ...
def own_deviations(
    spread: Any, noise: Any, variance: Any, df: Any, run_ranges: Callable[..., Any]
) -> Array | None: ...
def scaled_root(spread: Any, noise: Any, variance: Any, run_ranges: Any) -> Any: ...

class ScorePass:
    def __init__(self, posterior: Conditioned, model: int, rows: Rows) -> None: ...
    def whiten(self, first: int, out: Array) -> None: ...
    def sum_clusters(
        self, first: int, last: int, unit: float, codes: Indices, clusters: int, mixing: Array
    ) -> Array: ...
    def sum_squares(self, first: int, last: int, unit: float, inflate: bool) -> Array: ...

class Projection:
    mean: Array
    variance: Array
    root: Array
    loaded: Array
    finite: bool
    def __init__(
        self, posterior: Conditioned, rows: Rows, roots: bool = False, loadings: Array | None = None
    ) -> None: ...
    def run(self, first: int, last: int) -> None: ...

class SparsePass:
    def __init__(self, X: SparseRows, others: Rows, segment: int, origin: Array) -> None: ...
    def sum_products(self, out: Triangles, at: int) -> bool: ...
    def combination_products(self, basis: Array, crossed: bool) -> tuple[Array, Array]: ...
    def obeys(self, dependences: Array) -> bool: ...

def eliminate_sums(sums: Triangles, rows: Rows, use_blas: bool) -> tuple[float, bool, Array]: ...
def add_residual_fits(fits: Triangles, sums: Triangles) -> None: ...
def sum_limits() -> dict[str, float]: ...
def transpose_rows(
    X: SparseRows, data: Array, indices: NDArray[Any], indptr: NDArray[Any]
) -> None: ...
def eliminate_roughly(sums: Triangles, share: float, use_blas: bool) -> bool: ...
def substitute(triangle: Triangles, right: NDArray[Any], forward: bool) -> Array: ...
def project_sparse(
    X: SparseRows,
    origin: Array,
    coef: Array,
    cov: Array,
    mean: Array,
    variance: Array,
    first: int,
    last: int,
) -> None: ...
def number_labels(labels: NDArray[Any]) -> tuple[Indices, Indices]: ...
def sort_by_code(codes: Indices, groups: int) -> tuple[Indices, Indices]: ...
def sweep_levels(
    column: Array,
    codes: NDArray[np.intc],
    weights: Array | None,
    sums: Array,
    centre: float = 0,
    effects: Array | None = None,
    out: Array | None = None,
) -> float: ...
def link_levels(
    first: NDArray[np.intc], second: NDArray[np.intc], levels: int
) -> NDArray[np.intc]: ...
def cross_levels(
    lines: NDArray[np.intc],
    codes: NDArray[np.intc],
    weights: Array | None,
    places: NDArray[np.intc],
    height: int,
) -> tuple[Array, NDArray[np.intc], NDArray[Any]]: ...
def square_times(
    data: Array, indices: NDArray[np.intc], indptr: Indices, totals: Array, x: Array
) -> Array: ...
def square_table(
    data: Array, indices: NDArray[np.intc], indptr: Indices, totals: Array, width: int
) -> Array: ...

_T = TypeVar("_T")
_State = tuple[Triangles, Array, Array | None]

def new_state(
    count: int, p: int, window: int | None, rows: Triangles | None = None, timed: bool = False
) -> _State: ...

LEDGER_EXTRAS: tuple[int, int]

class TimeKind(IntEnum):
    ANY = 0
    NUMBERS = 1
    DATES = 2
    NAIVE = 3
    ZONED = 4

class Times:
    pairs: Array
    kind: TimeKind
    def __init__(self, pairs: Array, kind: int) -> None: ...

class Clock:
    def __init__(
        self,
        timed: bool = False,
        kind: int = 0,
        span: tuple[float, float] = ...,
        half_life: float = ...,
        noise_half_life: float = ...,
    ) -> None: ...

def can_merge(stream: Learners, longest: int) -> bool: ...
def can_gang(stream: Learners, longest: int) -> bool: ...

class Stretches:
    count: int
    def __init__(
        self,
        model: Learners,
        rows: Rows,
        shortest: int,
        longest: int,
        alike: int = 1,
        head: int = 0,
        learnt: bool = True,
    ) -> None: ...
    def reduce(self, first: int, last: int) -> bool: ...
    def merge_into(self, streams: Learners) -> None: ...

class Gangs:
    count: int
    def __init__(self, trace: Trace, stretches: Stretches) -> None: ...
    def chain(self) -> None: ...
    def carry_on(self, share: Callable[[Callable[[int, int], None], int], object]) -> None: ...
    def run(self, first: int, last: int) -> None: ...

class Trace:
    forecast: Array
    noise: Array
    coef: Array
    spread: Array
    before: Triangles
    after: Triangles
    due: NDArray[np.bool_]
    pinned: NDArray[np.bool_]
    def __init__(
        self, n: int, k: int, p: int, intercept: bool, wanted: Sequence[str], min_rows: int = 0
    ) -> None: ...
    def carry_on(
        self, stream: Learners, rows: Rows, finish: Callable[[], _T], times: Times | None = None
    ) -> _T | None: ...
    def run(
        self,
        stream: Learners,
        rows: Rows,
        series: int,
        stretches: Indices,
        times: Times | None = None,
    ) -> bool: ...
    def cancel(self) -> None: ...

class Pinned:
    posteriors: Conditioned
    def __init__(self, prior: PriorRows, data: Triangles) -> None: ...
    def departures(self, X: Array, own: Indices | None = None) -> Indices: ...

class Unlearners(Learners):
    def _unlearn_rows(self, rows: Rows, streams: Indices) -> int | None: ...

class StreamCore(Unlearners):
    def update(
        self,
        x: Any,
        y: Any = None,
        weight: Any = None,
        count: Any = None,
        *,
        time: Any = None,
        missing: str = "raise",
    ) -> None: ...
    def remove(self, x: Any, y: Any = None, weight: Any = None, count: Any = None) -> None: ...
    def predict(
        self, x: Any, noise: bool = True, weights: Any = None, *, time: Any = None
    ) -> Any: ...

class BankCore(Unlearners):
    def update(
        self,
        i: Any,
        x: Any,
        y: Any = None,
        weight: Any = None,
        count: Any = None,
        *,
        time: Any = None,
        missing: str = "raise",
    ) -> None: ...
    def predict(self, x: Any, noise: bool = True) -> Any: ...
    def thompson(
        self, x: Any, rng: Any = None, active: Any = None, *, i: Any = None, time: Any = None
    ) -> Array: ...
    def remove(
        self, i: Any, x: Any, y: Any = None, weight: Any = None, count: Any = None
    ) -> None: ...
    def _forecast_each(
        self, X: Any, indices: Any, drawing: bool
    ) -> tuple[Array, Array | None] | None: ...
    def _advance_each(self, times: Times) -> int: ...
    def _data_of(self, streams: Indices) -> Triangles: ...
    def _load(self, i: int, rows: Triangles) -> None: ...
    def add(self) -> int: ...
    def _restart(self, streams: list[int]) -> None: ...

class RandomWalk:
    def __init__(self, variances: Array, start: Triangles) -> None: ...

class Learners:
    reads_weights: bool
    reads_counts: bool
    _count: int
    _time_kind: TimeKind
    def _start(
        self,
        state: _State,
        prior: PriorRows | None,
        forget: float,
        keys: tuple[Any, ...] | None,
        normal: Any,
        student_t: Any,
        sources: Collection[str] = (),
        clock: Clock | None = None,
        tails: float = ...,
        walk: RandomWalk | None = None,
    ) -> None: ...
    def _data(self, first: int = 0, last: int | None = None) -> Triangles: ...
    def _take_step(self) -> None: ...
    def _copy_state(self, streams: Indices | None = None) -> _State: ...
    def _learn_rows(
        self, rows: Rows, streams: Indices | None = None, times: Times | None = None
    ) -> bool: ...
    def _advance(self, times: Times, streams: Any = None) -> None: ...
    def _inherit_noise(self, streams: Any) -> None: ...
    def _counts(self) -> Array: ...
    def _decay(self, factor: float, streams: list[int] | None = None) -> None: ...
    def _conditioned(self) -> Conditioned | None: ...

def copy_columns(columns: NDArray[Any], out: Array) -> bool: ...
def dot_columns(
    columns: Array, origin: Array, offset: Array, scales: Array, out: Array, vector: Array
) -> None: ...
def measure_columns(
    columns: Array, origin: Array, offset: Array, squares: Array, shares: Array, weights: Array
) -> None: ...
def centre_columns(
    columns: Array, origin: Array, offset: Array, scales: Array, out: Array
) -> None: ...
def row_products(columns: Array, origin: Array, offset: Array, scales: Array) -> Array: ...
def add_row_products(columns: Array, total: Array) -> None: ...
def measure_sparse(
    values: Array, rows: Indices, starts: Indices, shares: Array, weights: Array
) -> tuple[Array, Array]: ...
def columns_of_entries(starts: Indices) -> Indices: ...
def sparse_row_products(values: Array, rows: Indices, starts: Indices, n: int) -> Array: ...
def normalize_rows(rows: Array) -> Array: ...

class UnitColumns: ...

class DenseColumns(UnitColumns):
    def __init__(self, design: Array) -> None: ...

class SparseColumns(UnitColumns):
    def __init__(
        self, values: Array, rows: Indices, starts: Indices, axis: Array, shift: Array
    ) -> None: ...

class UnitLasso:
    passes: int
    def __init__(
        self, design: UnitColumns, response: Array, check_room: Any, positive: bool = False
    ) -> None: ...
    def correlations(self) -> Array: ...
    def coef(self) -> Array: ...
    def start_by_sweeps(self, l1: Array) -> bool: ...
    def solve(self, l1: Array, l2: Array, tol: float, max_passes: int) -> float: ...

class Spectra:
    gram_condition: float
    rows: Array
    filled: Indices
    scales: Array
    values: Array
    responses: Array
    residual: Array
    level: Array
    origin: Array
    offset: Array
    weight: Array
    df: Array
    first_response: int
    underflows: bool
    def __init__(self, data: Triangles, flat: PriorRows, standardize: bool) -> None: ...
    def prepare(self, first: int, last: int) -> None: ...
    def finish(self, first: int, last: int, condition: float = 0) -> None: ...

def each_times(vectors: Array, matrices: Array, which: Indices | None = None) -> Array: ...
def values_of_rank(rows: Array, ranks: Indices) -> Array: ...

class Reading(IntEnum):
    LOG_DENSITY = 0
    CDF = 1
    QUANTILE = 2

class Profiles:
    values: Array
    responses: Array
    table: Array
    repeats: float
    gains: Array
    noise: Array
    df: Array
    log_mass: Array
    grids: Array
    def __init__(
        self, values: Array, responses: Array, table: Array, repeats: float = 1, tied: bool = False
    ) -> None: ...
    def run(self, first: int, last: int) -> None: ...
    def nodes(self, models: Indices) -> Array: ...
    def read(self, what: Reading, models: Indices, at: Array) -> Array: ...

def t_knots() -> tuple[Array, int]: ...
def t_mixture(
    at: Array,
    weights: Array,
    means: Array,
    scales: Array,
    df: Array,
    table: Array | None,
    with_series: bool,
) -> Array: ...
def bracket_quantiles(standard: Array, weights: Array, means: Array, scales: Array) -> Array: ...
def invert(evaluate: Any, u: Array, lower: Array, upper: Array, start: Array) -> Array: ...
def generator_for(rng: Any) -> np.random.Generator: ...
def draw_normal(rng: Any, shape: Any, variances: Array | None = None) -> Array: ...
def draw_variances(rng: Any, count: int, variances: Array, dfs: Array) -> Array | None: ...
def leave_out_plain(
    posterior: Conditioned, X: object, y: object, normal: Any, student_t: Any
) -> Any: ...
def leave_row_out(*arguments: Any) -> tuple[Any, ...]: ...
def erase_quiet_columns(data: Triangles) -> None: ...

class Tails(IntEnum):
    EXPONENTIAL = 0
    CAUCHY = 1
    NORMAL = 2

class GaussianStep:
    def __init__(self, X: Array, y: Array, residual: float) -> None: ...

class TallStep(GaussianStep): ...
class WideStep(GaussianStep): ...

class Jumps:
    def __init__(self, columns: Array, y: Array) -> None: ...

class HeavyStep(GaussianStep):
    weighted: Array
    def __init__(
        self, columns: Array, counts: Array, flat: int, residual: float, df: float, learn: bool
    ) -> None: ...

def row_padding() -> int: ...

class Chain:
    def __init__(
        self,
        step: GaussianStep,
        bit_generator: np.random.BitGenerator,
        out: Array,
        *,
        tails: Tails,
        overall: float,
        learn: bool,
        df: float,
        warmup: int,
        thin: int,
        jumps: Jumps | None,
        hyperprior: tuple[float, float, float] = ...,
        own_units: bool = False,
    ) -> None: ...
    def run(self, sweeps: int) -> None: ...

def score_ranks(values: Array, scores: Array) -> Array: ...

class Evidence:
    largest: int
    def __init__(
        self, df: float, largest: int, g: float | tuple[float, ...], many: bool
    ) -> None: ...
    def __call__(self, sizes: NDArray[Any], ratios: Array) -> Array: ...

class ModelPrior:
    def __init__(self, table: Array, terms: int, links: list[tuple[int, int]]) -> None: ...

class Enumeration:
    subtrees: int
    subtree_models: int
    def __init__(
        self,
        root: Array,
        terms: Indices,
        branching: int,
        prior: ModelPrior,
        evidence: Evidence,
        added: float,
        least: float,
        inflation: float,
    ) -> None: ...
    def run(
        self, first: int, last: int, least_log: float, least_key: float
    ) -> tuple[float, Array, Array, Array]: ...

class ModelChain:
    log_mass: float
    def __init__(
        self,
        columns: Array,
        gram: Array,
        floors: Array,
        members: Indices,
        bounds: Indices,
        partners: Indices,
        prior: ModelPrior,
        evidence: Evidence,
        added: float,
        least: float,
        bit_generator: np.random.BitGenerator,
    ) -> None: ...
    def flip(self, term: int) -> None: ...
    def run(self, steps: int, snapshots: int) -> tuple[Array, Array, NDArray[np.intc]]: ...

def new_table(count: int, columns: tuple[Any, ...]) -> Array: ...
def restore_units(
    slopes: Array,
    level: Array,
    designs: Indices,
    scales: Array,
    origin: Array,
    offset: Array,
    intercept: bool,
) -> Array: ...
def rotate_levels(
    pattern: Levels,
    head: Array,
    plain: Array,
    indices: Indices,
    entries: Array,
    bounds: Indices,
    order: Indices,
) -> tuple[Array, Indices, Indices, Array, Array, Array]: ...

class GroupChain:
    def __init__(self, products: Array, q: int, count: int, scale: float) -> None: ...
    def run(self, deviations: Array, normals: Array, uniforms: Array, squares: Array) -> Array: ...

class Levels:
    first: Indices
    size: int
    lanes: int
    def __init__(
        self,
        factors: Array,
        starts: Indices,
        columns: Indices,
        values: Array,
        row_starts: Indices,
        row_columns: Indices,
        m: int,
    ) -> None: ...
    def reduce(
        self, fixed: Array, roots: Array, places: Indices, added: Array, eliminated: int
    ) -> tuple[Array, Array]: ...
    def unpack(self, sums: Array, count: int) -> Array: ...
    def pack(self, dense: Array, sums: Array) -> None: ...
    def read(
        self,
        roots: Array,
        sums: Array,
        levels: Indices,
        z: Array,
        columns: Indices,
        values: Array,
        joint: bool,
    ) -> Any: ...
    def slopes(self, roots: Array, sums: Array) -> Array: ...
