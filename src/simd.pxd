# The vector kernels. Each is specified above its definition in simd/.

from libc.stdint cimport uint64_t


cdef extern from "simd/kernels.h" nogil:
    enum:
        PADDING "BLM_PADDING"
        BLOCK_ROWS "BLM_BLOCK_ROWS"
        BATCH "BLM_BATCH"
        ABREAST "BLM_ABREAST"
        POINTS "BLM_POINTS"
        BLM_FLOAT64, BLM_FLOAT32
        BLM_INT64, BLM_INT32, BLM_INT16, BLM_INT8
        BLM_UINT64, BLM_UINT32, BLM_UINT16, BLM_UINT8
        BLM_BOOL

    enum:
        SUBSET "BLM_SUBSET"
        TERMS "BLM_TERMS"
        SIZE "BLM_SIZE"
        FLOORS "BLM_FLOORS"
        DEFICIENT "BLM_DEFICIENT"
        MASS "BLM_MASS"
        NODE_NOISE "BLM_NOISE"

    Py_ssize_t descent_entries "blm_descent_entries"(Py_ssize_t m)
    Py_ssize_t ascent_entries "blm_ascent_entries"(Py_ssize_t variables)

    ctypedef struct Span "blm_span":
        const char* data
        Py_ssize_t model_stride, row_stride, column_stride, width
        int type, itemsize, swapped

    ctypedef struct Scan "blm_scan":
        const double* basis
        const double* weights
        double total_weight
        Py_ssize_t n, q, k, ld, anchor
        int drop_missing

    enum:
        SCAN_SLOPES "BLM_SCAN_SLOPES"

    ctypedef struct Triangle "blm_triangle":
        double* upper
        double* pivots
        double* origin
        double* tally
        Py_ssize_t size, width, ld

    ctypedef struct Covariance "blm_covariance":
        double* between
        double* diagonal
        double* mean
        double* gain
        Py_ssize_t size, ld

    ctypedef struct Gang "blm_gang":
        double* state
        double* records
        double* coefficients
        double* spreads
        double* entering
        double* leaving
        double* leaving_counts
        double* faded_prior
        double* identity
        Py_ssize_t size, terms, stride, height, faded_count
        bint weighted
        double forget, noise_var, extra_squares, extra_df, least_count, most_change

    Py_ssize_t gang_entries "blm_gang_entries"(Py_ssize_t size)

    ctypedef struct Places "blm_places":
        Py_ssize_t[PADDING] models, firsts, left
        const Py_ssize_t* order

    ctypedef struct Lookahead "blm_lookahead":
        const char** next
        const char** end

    ctypedef struct Limits "blm_limits":
        double least_squares, most_squares, most_inflation, most_offset

    enum:
        T_STEPS "BLM_T_STEPS"
        T_REACH "BLM_T_REACH"
        T_TERMS "BLM_T_TERMS"
        T_ORDER "BLM_T_ORDER"

    ctypedef struct Levels "blm_levels":
        Py_ssize_t count, q, m, nested
        const double* factors
        const Py_ssize_t* starts
        const Py_ssize_t* columns
        const double* values
        const Py_ssize_t* row_starts
        const Py_ssize_t* row_columns
        const Py_ssize_t* first

    ctypedef struct Function "blm_function":
        Py_ssize_t count, level
        Py_ssize_t* slots
        Py_ssize_t* columns
        double* values
        double* own
        double* moments

    ctypedef struct Matrix "blm_matrix":
        const double* values
        Py_ssize_t rows, columns, row_step, column_step

    ctypedef struct Hyperprior "blm_hyperprior":
        double power, decay, scale, barrier

    ctypedef struct Profile "blm_profile":
        const double* values
        const double* responses
        Py_ssize_t count
        double repeats, residual, df
        Hyperprior prior
        bint tied

    ctypedef struct Points "blm_points":
        double[POINTS] x, t, rest, height

    ctypedef struct Student "blm_student":
        const double* table
        double df, prepared_df

    ctypedef struct Mixture "blm_mixture":
        const double* weights
        const double* means
        const double* scales
        Py_ssize_t count

    ctypedef struct Kernels "blm_kernels":
        Py_ssize_t lanes
        void (*pack)(
            const Span* span, Py_ssize_t model, Py_ssize_t start, const Py_ssize_t* order,
            Py_ssize_t count, const double* origin, double* block, Py_ssize_t stride,
            Lookahead* ahead
        ) noexcept nogil
        void (*pack_abreast)(
            const Span* span, Py_ssize_t model, Py_ssize_t start, Py_ssize_t count,
            const double* origin, double* block, Py_ssize_t stride, Lookahead* ahead
        ) noexcept nogil
        const char** (*list_lines)(
            const Span* span, Py_ssize_t model, Py_ssize_t start, const Py_ssize_t* order,
            Py_ssize_t count, const char** lines, const char** limit
        ) noexcept nogil
        bint (*all_finite)(const double* values, Py_ssize_t count) noexcept nogil
        int (*has_nan)(const double* values, Py_ssize_t count) noexcept nogil
        bint (*weigh)(
            const double* weights, const double* counts, Py_ssize_t count, bint abreast,
            double* roots, double* tally
        ) noexcept nogil
        void (*locate)(
            const double* block, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t width,
            Py_ssize_t anchor, double* origin
        ) noexcept nogil
        void (*shift)(
            double* block, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t width,
            const double* origin
        ) noexcept nogil
        void (*gram)(
            const double* block, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t first,
            const Triangle* sums, Lookahead ahead
        ) noexcept nogil
        void (*combine)(
            double* out, const double* rows, Py_ssize_t ld, const double* factors, Py_ssize_t count,
            Py_ssize_t length
        ) noexcept nogil
        bint (*eliminate)(const Triangle* t, const double* floors, double* scratch) noexcept nogil
        void (*start_abreast)(
            const double* block, Py_ssize_t stride, Py_ssize_t count, const Triangle* like,
            double* sums
        ) noexcept nogil
        void (*gram_abreast)(
            const double* block, Py_ssize_t stride, Py_ssize_t count, const Triangle* like,
            double* sums, Lookahead ahead
        ) noexcept nogil
        void (*eliminate_abreast)(
            double* sums, const Triangle* first, Limits limits, bint uncached, double* squares,
            double* losses, Lookahead ahead
        ) noexcept nogil
        void (*forward_abreast)(
            const Triangle* first, Py_ssize_t following, double* scratch, double* block,
            Py_ssize_t stride, Py_ssize_t count, double* variances,
        ) noexcept nogil
        void (*solve_abreast)(
            const Triangle* first, Py_ssize_t count, Py_ssize_t following, Limits limits,
            double* scratch, double* risks,
        ) noexcept nogil
        void (*reflect)(
            const Triangle* t, double* block, Py_ssize_t stride, Py_ssize_t count, double* scratch,
            Lookahead ahead
        ) noexcept nogil
        void (*rotate)(
            const Triangle* t, double* rows, double* weights, Py_ssize_t count
        ) noexcept nogil
        void (*enter_lane)(const Gang* g, Py_ssize_t lane, const Triangle* t) noexcept nogil
        void (*run_lanes)(
            const Gang* g, Py_ssize_t steps, uint64_t* spoilt, Lookahead ahead
        ) noexcept nogil
        void (*pack_lanes)(
            const Span* span, const Places* at, Py_ssize_t steps, const double* zeros,
            double* block, Py_ssize_t stride
        ) noexcept nogil
        void (*deal_lanes)(
            const double* vectors, Py_ssize_t each, Py_ssize_t steps, const Places* places,
            double* out, Py_ssize_t models
        ) noexcept nogil
        Py_ssize_t (*survey)(
            const double* block, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t width,
            const double* roots, double* zeros, double* fractions, Lookahead ahead
        ) noexcept nogil
        void (*wander)(
            const Triangle* t, const double* variances, double elapsed, double* scratch
        ) noexcept nogil
        void (*foresee)(
            const Covariance* c, const double* row, const double* variances, double elapsed,
            double* out
        ) noexcept nogil
        void (*correct)(const Covariance* c, double error, double precision) noexcept nogil
        void (*forward)(const Triangle* t, double* row) noexcept nogil
        void (*forecast)(
            const Triangle** t, Py_ssize_t count, const double* rows, Py_ssize_t apart,
            double* solved, double* variances
        ) noexcept nogil
        void (*forward_block)(
            const Triangle* t, const double* reciprocals, double* block, Py_ssize_t stride,
            Py_ssize_t count, double* variances, Lookahead ahead
        ) noexcept nogil
        void (*backward)(const Triangle* t, double* column) noexcept nogil
        void (*upper_times)(const Triangle* t, const double* column, double* out) noexcept nogil
        void (*column_squares)(const Triangle* t, double* squares) noexcept nogil
        void (*measure_columns)(
            const double* columns, Py_ssize_t n, Py_ssize_t count, const double* shares,
            const double* weights, const double* origin, double* offset, double* squares
        ) noexcept nogil
        void (*centre_columns)(
            const double* columns, Py_ssize_t n, Py_ssize_t count, const double* origin,
            const double* offset, const double* scales, double* out
        ) noexcept nogil
        void (*dot_columns)(
            const double* columns, Py_ssize_t n, Py_ssize_t count, const double* origin,
            const double* offset, const double* scales, const double* vector, double* out
        ) noexcept nogil
        Py_ssize_t (*scan_scratch)(const Scan* s) noexcept nogil
        void (*scan)(
            const Scan* s, const Span* candidates, double* scratch, double* records
        ) noexcept nogil
        void (*turn_rows)(
            double* rows, Py_ssize_t count, Py_ssize_t ld, const double* cosines,
            const double* sines
        ) noexcept nogil
        bint (*orthogonalize)(
            double* rows, Py_ssize_t count, Py_ssize_t length, Py_ssize_t ld
        ) noexcept nogil
        void (*logs)(double* values, Py_ssize_t count) noexcept nogil
        void (*exps)(double* values, Py_ssize_t count, double shift) noexcept nogil
        void (*normals)(const uint64_t* words, Py_ssize_t pairs, double* out) noexcept nogil
        void (*product)(
            const Matrix* a, const double* b, Py_ssize_t ld, Py_ssize_t width, double* out,
            Py_ssize_t out_ld
        ) noexcept nogil
        void (*measure_profile)(const Profile* f, Points* points, Py_ssize_t count) noexcept nogil
        void (*select_pair)(
            const double* values, Py_ssize_t count, Py_ssize_t rank, double* scratch, double* pair
        ) noexcept nogil
        void (*t_sums)(
            const Mixture* m, Student* t, double at, bint with_series, double* sums
        ) noexcept nogil
        void (*t_bracket)(const Mixture* m, double standard, double* out) noexcept nogil
        void (*decide_column)(
            const double* parents, double* children, Py_ssize_t groups, Py_ssize_t m,
            const double* choices, double bit, double* scratch
        ) noexcept nogil
        double (*recall_column)(
            double* nodes, Py_ssize_t step, const double* parents, const double* children,
            Py_ssize_t groups, Py_ssize_t m, double* scratch
        ) noexcept nogil
        void (*merge_nodes)(
            const double* a, const double* b, Py_ssize_t step, double* out, Py_ssize_t out_step,
            Py_ssize_t groups, Py_ssize_t count, double* scratch
        ) noexcept nogil
        void (*scaled_roots)(
            const double* values, Py_ssize_t count, double offset, double scale, double* out
        ) noexcept nogil
        bint (*t_deviations)(
            const double* spreads, double noise, const double* noises, const double* variances,
            const double* dfs, Py_ssize_t count, double* out
        ) noexcept nogil
        double (*draw_groups)(
            const double* products, Py_ssize_t stride, Py_ssize_t q, const double* mean,
            const double* precision, const double* inverse, double sigma, double* deviations,
            double* scores, double* scatter, double* pulls, double* scratch
        ) noexcept nogil
        void (*move_groups)(
            const double* curvatures, const double* pulls, double* changes, const double* last,
            double amount, const double* next, Py_ssize_t stride, double* out
        ) noexcept nogil
        void (*add_levels)(
            const Levels* s, const double* root, double* gram, double* scratch, double* logs
        ) noexcept nogil
        void (*eliminate_columns)(
            const Levels* s, double* sums, Py_ssize_t count, double* logs
        ) noexcept nogil
        void (*read_function)(
            const Levels* s, const double* root, const double* sums, Py_ssize_t level,
            const double* z, const Py_ssize_t* columns, const double* values, Py_ssize_t given,
            Function* f, double* scratch
        ) noexcept nogil
        void (*slope_of_levels)(
            const Levels* s, const double* roots, const double* second, double* scratch, double* out
        ) noexcept nogil

    int leading_zeros "__builtin_clzll"(unsigned long long value)
    void prefetch "__builtin_prefetch"(const void* address)

    const Kernels* find_kernels "blm_find_kernels"(const char* name)
