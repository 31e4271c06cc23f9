/* Compiled once per instruction set, with LANES and the table's name KERNELS defined. */
#include "columns.h"
#include "covariance.h"
#include "deviations.h"
#include "elementary.h"
#include "eliminate.h"
#include "gram.h"
#include "groups.h"
#include "jacobi.h"
#include "lanes.h"
#include "levels.h"
#include "pack.h"
#include "places.h"
#include "products.h"
#include "profile.h"
#include "reflect.h"
#include "rotate.h"
#include "scan.h"
#include "select.h"
#include "series.h"
#include "student.h"
#include "subsets.h"
#include "substitute.h"
#include "survey.h"
#include "wander.h"
#include "weigh.h"

const blm_kernels KERNELS = {
    .lanes = LANES,
    .pack = pack,
    .pack_abreast = pack_abreast,
    .list_lines = list_lines,
    .all_finite = all_finite,
    .has_nan = has_nan,
    .weigh = weigh,
    .locate = locate,
    .shift = shift,
    .gram = gram,
    .combine = combine,
    .eliminate = eliminate,
    .start_abreast = start_abreast,
    .gram_abreast = gram_abreast,
    .eliminate_abreast = eliminate_abreast,
    .forward_abreast = forward_abreast,
    .solve_abreast = solve_abreast,
    .reflect = reflect,
    .rotate = rotate,
    .enter_lane = enter_lane,
    .run_lanes = run_lanes,
    .pack_lanes = pack_lanes,
    .deal_lanes = deal_lanes,
    .survey = survey,
    .wander = wander,
    .foresee = foresee,
    .correct = correct,
    .forward = forward,
    .forecast = forecast,
    .forward_block = forward_block,
    .backward = backward,
    .upper_times = upper_times,
    .column_squares = column_squares,
    .measure_columns = measure_columns,
    .centre_columns = centre_columns,
    .dot_columns = dot_columns,
    .scan_scratch = scan_scratch,
    .scan = scan,
    .turn_rows = turn_rows,
    .orthogonalize = orthogonalize,
    .logs = logs,
    .exps = exps,
    .normals = normals,
    .product = product,
    .measure_profile = measure_profile,
    .select_pair = select_pair,
    .t_sums = t_sums,
    .t_bracket = t_bracket,
    .decide_column = decide_column,
    .recall_column = recall_column,
    .merge_nodes = merge_nodes,
    .scaled_roots = scaled_roots,
    .t_deviations = t_deviations,
    .draw_groups = draw_groups,
    .move_groups = move_groups,
    .add_levels = add_levels,
    .eliminate_columns = eliminate_columns,
    .read_function = read_function,
    .slope_of_levels = slope_of_levels,
};
