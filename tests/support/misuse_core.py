"""A valid call of everything in `blm._core`, for `test_no_crash.py` to spoil."""

import numpy as np
import scipy.sparse
from nonsense import with_one_mistake

import blm
from blm import _core as core
from blm.distributions import Normal, StudentT

RNG = np.random.default_rng(0)
N, P = 12, 3
X, Y, WEIGHTS = RNG.normal(size=(N, P)), RNG.normal(size=N), RNG.uniform(1, 2, N)
STACK = RNG.normal(size=(9, N, P + 1))
CSR = scipy.sparse.csr_array(X)
XY = np.column_stack([X, Y])
UNIT = (XY / np.linalg.norm(XY, axis=0)).T.copy()
FIRST = np.zeros(1, np.intp)
CODES = np.array([np.arange(N) % 3, 3 + np.arange(N) % 2], np.intc)
HYPERPRIOR = (1.0, 1.5, 1.0, 0.0, 0.0)


def data():
    out = core.Triangles(1, P, 1)
    core.reduce_rows(core.Rows((X, Y)), out, False, 0, 1)
    return out


def prior(weight=1.0):
    return core.PriorRows([0] + [weight] * P, np.zeros(P + 1), intercept=True)


def posterior():
    return core._condition_all(prior(), data(), None)


def stretches():
    cut = core.Stretches(blm.Stream(P), core.Rows((X, Y)), 6, 6)
    cut.reduce(0, cut.count)
    return cut


def run_gangs(gangs, first, last):
    gangs.chain()
    gangs.run(first, last)


def sparse():
    return core.SparseRows(CSR.data, CSR.indices, CSR.indptr, P)


def compressed():
    return UNIT[:P].ravel(), np.arange(N * P) % N, N * np.arange(P + 1)


def solve_lasso(columns):
    return core.UnitLasso(columns, UNIT[P], abs).solve(np.full(P, 0.01), np.zeros(P), 1e-8, 20)


def run_chain(step, jumps=None, rows=P + 2):
    options = {"tails": 1, "overall": 1.0, "learn": True, "df": 9.0, "warmup": 2, "thin": 1}
    core.Chain(step, np.random.PCG64(0), np.empty((rows, 4)), jumps=jumps, **options).run(6)


def read_rows(rows):
    out = core.Triangles(rows.segments, rows.width - 1, 1)
    core.reduce_rows(rows, out, False, 0, rows.segments)
    core.Trace(rows.n, 1, P, True, ["coef"]).carry_on(blm.Stream(P), rows, int)


def split_in_use(bounds):
    rows = core.Rows((X,))
    projection = core.Projection(posterior(), rows)
    rows.split(bounds)
    projection.run(0, N)


def share_columns():
    columns = core.DenseColumns(RNG.normal(size=(200, 150)) / 12)
    first = core.UnitLasso(columns, np.ones(150), abs)
    first.solve(np.full(200, 0.1), np.zeros(200), 1e-8, 20)
    core.UnitLasso(columns, np.ones(150), abs)
    first.solve(np.full(200, 0.01), np.zeros(200), 1e-8, 20)


def stack_cut_at(column):
    return core.Rows((STACK[..., :column].copy(), STACK[..., column:]), stacked=True)


def learners(**methods):
    state = core.new_state(1, P, None if {"remove", "_unlearn_rows"} & set(methods) else 4)
    start = [state, prior(), 1.0, ("a", "b", "c"), Normal, StudentT]
    return {
        "_start": start,
        "_learn_rows": [core.Rows((X, Y)), np.zeros(N, np.intp)],
        **methods,
        "_decay": [0.5, [0]],
        "_data": [0, 1],
        "_copy_state": [],
        "_conditioned": [],
        "_take_step": [],
        "_counts": [],
        "_inherit_noise": [[0]],
    }


def timed_learners(**methods):
    times = core.Times(np.column_stack([np.arange(N), np.zeros(N)]), 1)
    clock, rows = core.Clock(True, 1, (3.0, 0.0), 2.0, 2.0), prior().replace(own_noise=True)
    state = core.new_state(1, P, 2, None, True)
    return learners(_advance=[core.Times([[N, 0]], 1), [0]], **methods) | {
        "_start": [state, rows, 1.0, None, Normal, StudentT, (), clock, 4.0],
        "_learn_rows": [core.Rows((X, Y)), np.zeros(N, np.intp), times],
    }


def _triangle_of_unit():
    upper = np.linalg.qr(UNIT.T, mode="r")
    upper[P, P] **= 2
    return np.r_[np.full(P, 1e-26), upper[np.triu_indices(P + 1)]]


def _profile():
    return [np.ones((1, P)), np.ones((1, P)), np.array([[1.0, 9.0, *HYPERPRIOR[:4]]]), 1.0]


def _terms():
    return [np.arange(P), np.arange(P + 1), np.arange(P)]


def _models():
    return [
        core.ModelPrior(np.zeros((4, P + 1)), P, [(1, 0)]),
        core.Evidence(11.0, P, 12.0, False),
        0.0,
        1e-20,
    ]


def _levels():
    """Return the arguments of two levels with one effect each, and of three other columns."""
    return [
        np.ones((2, 1, 1)),
        np.array([0, 2, 4]),
        np.array([0, 2, 1, 2]),
        np.ones((4, 1)),
        FIRST,
        FIRST[:0],
        3,
    ]


def _rows_of_levels():
    head, plain, indices = np.ones((1, N)), np.ones((1, N)), np.arange(N)[None] % 2
    rows = [head, plain, indices, np.ones((1, N)), np.array([0, 1, 5, N]), np.arange(N)]
    return [core.Levels(*_levels()), *rows]


def _uses_of_levels():
    roots, reduction = np.ones((2, 1, 1)), [np.array([9.0, 0, 0, 9, 0, 9]), np.ones((2, 1, 1))]
    reduction += [FIRST, np.ones((2, 1)), 2]
    sums, _ = core.Levels(*_levels()).reduce(*reduction)
    functions = [np.array([1, -1]), np.ones((2, 1)), np.array([[0, 1], [1, 1]]), np.ones((2, 2))]
    return {
        "reduce": reduction,
        "unpack": [sums, 2],
        "read": [roots, sums, *functions, False],
        lambda levels, *arguments: levels.read(*arguments, True): [roots, sums, *functions],
        "slopes": [roots, sums],
        "pack": [np.ones((2, 3, 3)), sums],
    }


#: For each name, a function that makes fresh arguments, and then what to do with the result:
#: methods, or functions to call on it, with their arguments. A last dict holds keyword arguments.
CALLS = {
    "instruction_set": lambda: ([], {}),
    "sum_limits": lambda: ([], {}),
    "scan_candidates": lambda: (
        [np.eye(8, 40), np.ones((8, 8)), np.ones(8), 2, 1, 0, 8.0, True],
        {},
    ),
    "is_readable": lambda: ([X], {}),
    "Triangles": lambda: (
        [1, P, 1, True],
        {
            "merge": [data(), FIRST, True],
            "absorb": [np.ones((1, 2, P + 2)), np.ones((1, 2))],
            "take": [FIRST],
            "equals": [data()],
            "variances": [True],
            "exact_fits": [],
            "slope_squares": [],
            "is_identical": [data()],
            "fields": [],
        },
    ),
    "from_fields": lambda: ([data().fields(), {}], {"exact_fits": []}),
    "sparse_pattern": lambda: ([CSR.indptr, CSR.indices, P], {}),
    "SparseRows": lambda: (
        [CSR.data, CSR.indices, CSR.indptr, P],
        {"dense": [FIRST], "copy": [], lambda rows: read_rows(core.Rows((rows, Y))): []},
    ),
    "transpose_rows": lambda: (
        [sparse(), CSR.data.copy(), CSR.indices.copy(), 0 * CSR.indptr[: P + 1]],
        {},
    ),
    "Rows": lambda: (
        [(X, Y), WEIGHTS, WEIGHTS, True, False],
        {"split": [np.array([3, 5, N]), np.arange(N)], read_rows: []},
    ),
    "reduce_rows": lambda: (
        [core.Rows((X, Y)), core.Triangles(1, P, 1), True, 0, 1, False, np.zeros(1, np.uint8)],
        {},
    ),
    "reflect_rows": lambda: ([core.Rows((X, Y)), core.Triangles(1, P, 1), 0], {}),
    "starts_distinct": lambda: ([Y, 3, WEIGHTS, WEIGHTS], {}),
    "reduce_plain": lambda: ([X, Y, WEIGHTS], {}),
    "sum_band": lambda: ([core.Rows((X, Y)), core.Triangles(1, P, 1), 0, 1, 2], {}),
    "reduce_stack": lambda: ([stack_cut_at(P), core.Triangles(9, P, 1), 0, 2], {}),
    "hash_gaps": lambda: ([np.full((4, 3), np.nan), np.zeros(3, np.uint64), 0, 3], {}),
    "gather_columns": lambda: ([np.ones((4, 3)), np.array([2, 0])], {}),
    "copy_models": lambda: (
        [core.Triangles(2, P, 3), np.array([5, 0]), core.Triangles(2, P, 1), np.arange(2)],
        {},
    ),
    "PriorRows": lambda: (
        [np.ones(P + 1), np.ones(P + 1), {"intercept": True, "directions": np.eye(P + 1), "g": 1}],
        {"loses_digits": [data()], lambda rows: core._condition_all(rows, data(), None): []},
    ),
    "Conditioned": lambda: (
        [prior(), data(), np.ones((1, P + 1))],
        {
            "run": [0, 1],
            "solve_responses": [0, 1],
            "surprise": [],
        },
    ),
    "_condition_all": lambda: ([prior(), data(), None], {}),
    "project_plain": lambda: ([posterior(), X, True, Normal, StudentT, print], {}),
    "noise_mean": lambda: ([WEIGHTS, 3.0], {}),
    "scaled_root": lambda: ([WEIGHTS, 1.0, 1.0, print], {}),
    "own_deviations": lambda: ([WEIGHTS, 1.0, WEIGHTS, WEIGHTS, lambda f, n, *_: [f(0, n)]], {}),
    "_fill_roots": lambda: ([WEIGHTS, 1.0, 1.0, np.empty(N), 0, N], {}),
    "Projection": lambda: (
        [posterior(), core.Rows((X,)), True, np.ones((1, P + 1, P + 1))],
        {"run": [0, N]},
    ),
    "ScorePass": lambda: (
        [posterior(), 0, core.Rows((X, Y))],
        {
            "whiten": [0, np.empty((P + 2, N))],
            "sum_squares": [0, N, 1.0, True],
            "sum_clusters": [0, N, 1.0, np.arange(N) % 2, 2, np.ones((2, P + 1))],
        },
    ),
    "SparsePass": lambda: (
        [sparse(), core.Rows((Y,)), 0, np.ones(P + 2)],
        {
            "sum_products": [data(), 0],
            "combination_products": [np.ones((P + 2, 2)), True],
            "obeys": [np.ones((2, P + 2))],
        },
    ),
    "eliminate_sums": lambda: ([data(), core.Rows((X, Y)), True], {}),
    "eliminate_roughly": lambda: ([data(), 1e-11, False], {}),
    "substitute": lambda: ([data(), np.ones((P + 1, 2)), False], {}),
    "add_residual_fits": lambda: ([data(), data()], {}),
    "project_sparse": lambda: (
        [sparse(), Y[:4], np.ones((4, 1)), np.eye(4), np.empty((N, 1)), np.empty(N), 0, N],
        {},
    ),
    "number_labels": lambda: ([np.arange(N) % 3], {}),
    "sort_by_code": lambda: ([np.arange(N) % 3, 3], {}),
    "sweep_levels": lambda: ([Y, CODES, WEIGHTS, np.zeros(5), 1.0, np.ones(5), np.empty(N)], {}),
    "link_levels": lambda: ([*CODES, 5], {}),
    "cross_levels": lambda: (
        [CODES[0], CODES[1:], WEIGHTS, np.arange(-3, 2, dtype=np.intc), 3],
        {},
    ),
    "square_times": lambda: ([Y, CODES[0], np.arange(0, N + 1, 3), np.ones(4), np.ones(3)], {}),
    "square_table": lambda: ([Y, CODES[0], np.arange(0, N + 1, 3), np.ones(4), 3], {}),
    "new_state": lambda: ([1, P, 4, data()], {}),
    "Times": lambda: ([np.zeros((N, 2)), 1], {}),
    "Clock": lambda: ([True, 1, (3.0, 0.0), 2.0, 2.0], {}),
    "Learners": lambda: ([], timed_learners()),
    "StreamCore": lambda: (
        [],
        learners(
            update=[X[0], 1.0, 1.0, 1.0],
            predict=[X[0], True],
            remove=[X[1], Y[1], 1.0, 1.0],
        ),
    ),
    "Unlearners": lambda: (
        [],
        learners(_unlearn_rows=[core.Rows((X[2:4], Y[2:4])), np.zeros(2, np.intp)]),
    ),
    "BankCore": lambda: (
        [],
        learners(
            update=[0, X[0], 1.0],
            remove=[0, X[0], 1.0],
            predict=[X[0]],
            thompson=[X[0], 0],
            add=[],
            _restart=[[1]],
            _forecast_each=[X, np.arange(N) % 2, False],
            _data_of=[np.arange(2)],
            _load=[1, data()],
        ),
    ),
    "RandomWalk": lambda: ([np.ones(1 + P), core.Triangles(1, P, 1)], {}),
    "Trace": lambda: (
        [N, 1, P, True, ["forecast", "coef", "spread", "before", "after"], 0],
        {
            "run": [blm.Stream(P), core.Rows((X, Y)), 0, np.array([[0, 0, N]])],
            "carry_on": [blm.Stream(P), core.Rows((X, Y)), int],
            "cancel": [],
        },
    ),
    "can_merge": lambda: ([blm.Stream(P), N], {}),
    "can_gang": lambda: ([blm.Stream(P), N], {}),
    "Stretches": lambda: (
        [blm.Stream(P), core.Rows((X, Y), WEIGHTS), 4, 6, 1, 2, True],
        {
            "reduce": [0, 3],
            lambda cut, stream: cut.reduce(0, cut.count) and cut.merge_into(stream): [
                blm.Stream(P)
            ],
        },
    ),
    "Gangs": lambda: (
        [core.Trace(N, 1, P, True, ["forecast", "coef", "spread"]), stretches()],
        {"carry_on": [lambda run, count: run(0, count)], run_gangs: [0, 1]},
    ),
    "Pinned": lambda: (CALLS["Conditioned"]()[0][:2], {"departures": [X, np.zeros(N, np.intp)]}),
    "copy_columns": lambda: ([XY.T, UNIT.copy()], {}),
    "measure_columns": lambda: ([UNIT, *np.zeros((3, P + 1)), WEIGHTS, WEIGHTS], {}),
    "dot_columns": lambda: ([UNIT, *np.ones((4, P + 1)), Y], {}),
    "centre_columns": lambda: ([UNIT, *np.ones((3, P + 1)), UNIT.copy()], {}),
    "row_products": lambda: ([UNIT, *np.ones((3, P + 1))], {}),
    "add_row_products": lambda: ([UNIT, np.zeros((N, N))], {}),
    "tiny_product": lambda: ([STACK[:2], UNIT], {}),
    "is_surely_finite": lambda: ([UNIT], {}),
    "measure_sparse": lambda: ([*compressed(), WEIGHTS, WEIGHTS], {}),
    "columns_of_entries": lambda: ([compressed()[2]], {}),
    "sparse_row_products": lambda: ([*compressed(), N], {}),
    "normalize_rows": lambda: ([X.copy()], {}),
    "UnitColumns": lambda: ([], {}),
    "DenseColumns": lambda: ([UNIT[:P].copy()], {solve_lasso: []}),
    "SparseColumns": lambda: (
        [*compressed(), UNIT[P], np.zeros(P)],
        {solve_lasso: []},
    ),
    "UnitLasso": lambda: (
        [core.DenseColumns(UNIT[:P].copy()), UNIT[P], abs, True],
        {
            "start_by_sweeps": [np.full(P, 0.01)],
            "solve": [np.full(P, 0.01), np.ones(P), 1e-8, 20],
            "coef": [],
            "correlations": [],
        },
    ),
    "Spectra": lambda: ([data(), prior(0), True], {"prepare": [0, 1], "finish": [0, 1, 0.0]}),
    "values_of_rank": lambda: ([X[:1], FIRST], {}),
    "each_times": lambda: ([X[:1], np.ones((1, P, 2)), FIRST], {}),
    "restore_units": lambda: ([X[:1], Y[:1], FIRST, X, X, X, True], {}),
    "Profiles": lambda: (
        _profile(),
        {"run": [0, 1], "nodes": [FIRST], "read": [2, FIRST, np.full(1, 0.5)]},
    ),
    "_profile_all": lambda: (_profile(), {"read": [1, FIRST, np.ones(1)]}),
    "new_table": lambda: ([N, (Y, 1.0)], {}),
    "t_knots": lambda: ([], {}),
    "t_mixture": lambda: ([20 * Y, X, X, np.abs(X), Y * Y, np.ones((513, 8)), True], {}),
    "bracket_quantiles": lambda: ([Y, X, X, np.abs(X)], {}),
    "invert": lambda: ([lambda v, _: (v, v), Y, Y - 1, Y + 1, Y], {}),
    "generator_for": lambda: ([0], {}),
    "draw_normal": lambda: ([RNG, (N, P), np.ones(N)], {}),
    "draw_variances": lambda: ([RNG, 2, Y, Y], {}),
    "perturb": lambda: ([posterior(), np.ones((9, 1, P + 1)), 0, 9], {}),
    "leave_out_plain": lambda: ([posterior(), X, Y, Normal, StudentT], {}),
    "leave_row_out": lambda: ([Y, WEIGHTS, 1.0, Y, 0.1, 1.0, 9.0, 0.0], {}),
    "_noise_means": lambda: ([WEIGHTS, 3.0], {}),
    "_root_times": lambda: ([WEIGHTS, 1.0, 1.0], {}),
    "erase_quiet_columns": lambda: ([data()], {}),
    "Ascent": lambda: (
        [prior(0), 1e-6, 20, 0],
        {"run": [data(), np.ones((1, P)), np.empty(1), 0, 1]},
    ),
    "rotate_levels": lambda: (_rows_of_levels(), {}),
    "GroupChain": lambda: (
        [np.array([[3.0], [1], [2]]).repeat(8, axis=1), 1, 8, 1.0],
        {"run": [np.full(s, 0.5) for s in [(2, 1, 8), (2, 2, 2, 2), (2, 4, 1), (2, 4, 1)]]},
    ),
    "Levels": lambda: (_levels(), _uses_of_levels()),
    "GaussianStep": lambda: ([], {}),
    "TallStep": lambda: ([X, Y, 1.0], {run_chain: []}),
    "WideStep": lambda: ([X, Y, 1.0], {run_chain: []}),
    "HeavyStep": lambda: (
        [RNG.normal(size=(P + 1, 16)), np.ones(16), 1, 0.0, 4.0, True],
        {lambda step: run_chain(step, rows=P + 3): []},
    ),
    "row_padding": lambda: ([], {}),
    "Jumps": lambda: ([UNIT[:P], Y], {lambda jumps: run_chain(core.TallStep(X, Y, 1), jumps): []}),
    "Chain": lambda: (
        [
            core.TallStep(X, Y, 1.0),
            np.random.PCG64(0),
            np.empty((P + 2, 4)),
            {"tails": 0, "overall": 1, "learn": 1, "df": 9, "warmup": 2, "thin": 1, "jumps": None},
        ],
        {"run": [6]},
    ),
    "score_ranks": lambda: ([X, np.ones(2 * P - 1)], {}),
    "Evidence": lambda: ([11.0, P, HYPERPRIOR, True], {"__call__": [np.ones(2), np.full(2, 0.5)]}),
    "ModelPrior": lambda: ([np.zeros((4, P + 1)), P, np.array([[1, 0]])], {}),
    "Enumeration": lambda: (
        [_triangle_of_unit(), np.arange(P), 1, *_models(), 1.0],
        {"run": [0, 1, 0.0, 0.0]},
    ),
    "ModelChain": lambda: (
        [UNIT, UNIT @ UNIT.T, np.zeros(P), *_terms(), *_models(), np.random.PCG64(0)],
        {lambda chain, snapshots: chain.run(50, snapshots): [5]},  # any number of steps is valid
    ),
}


def invoke(function, arguments):
    if arguments and isinstance(arguments[-1], dict):
        return function(*arguments[:-1], **arguments[-1])
    return function(*arguments)


def bind(obj, method):
    if isinstance(method, str):
        return getattr(obj, method)
    return lambda *arguments: method(obj, *arguments)


def follow(trials, obj, methods):
    for method, arguments in methods.items():
        trials.attempt(invoke, bind(obj, method), arguments)


def timed_bank():
    return [], timed_learners(_advance_each=[core.Times([[N, 0]], 1)], add=[])


def misuse(trials):
    for name, make in [*CALLS.items(), ("BankCore", timed_bank)]:
        print(name, flush=True)
        function, (arguments, methods) = getattr(core, name), make()
        obj = invoke(function, arguments)
        for method, valid in methods.items():
            invoke(bind(obj, method), valid)

        for wrong in with_one_mistake(make()[0]):
            if (obj := trials.attempt(invoke, function, wrong)) is not None:
                follow(trials, obj, make()[1])
        for at, valid in enumerate(make()[1].values()):
            for wrong in with_one_mistake(valid):
                arguments, methods = make()
                methods[list(methods)[at]] = wrong
                follow(trials, invoke(function, arguments), methods)

        arguments, methods = make()
        if isinstance(function, type):
            follow(trials, invoke(function, arguments), dict(reversed(methods.items())))
            if (blank := trials.attempt(function.__new__, function)) is not None:
                follow(trials, blank, dict(reversed(make()[1].items())))
            obj = invoke(function, make()[0])
            trials.attempt(invoke, obj.__init__, make()[0])
            follow(trials, obj, make()[1])

    for bounds in [0, 1, 2, N], [1000]:
        trials.attempt(split_in_use, np.array(bounds))
        rows = core.Rows((X, Y))
        trials.attempt(rows.split, np.array(bounds))
        trials.attempt(read_rows, rows)
    trials.attempt(share_columns)
    trials.attempt(core.reduce_stack, stack_cut_at(1), core.Triangles(9, P, 1), 0, 2)
    trials.attempt(core.sort_by_code, FIRST[:0], -2)
