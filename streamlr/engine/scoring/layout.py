"""The state of scoring."""

from streamlr.core.stats.structs import define_struct, float_array

PRECEDENT_COUNT = 8
PRECEDENTS = define_struct(sizes=float_array(PRECEDENT_COUNT), positions=("i8", PRECEDENT_COUNT))
ANOMALY = define_struct(  # the last one that was reported
    start="i8",  # the position of its episode's first observation
    position="i8",  # that of the observation that the other fields describe
    error="f8",
    z_score="f8",
    is_major="?",
)
SCORING = define_struct(
    variance="f8",  # of the errors, for an observation of the mean weight
    mean_weight="f8",
    count="f8",  # of the errors in `variance`
    measured="i8",  # the position up to which they are
    next_refit="i8",  # the count at which CURRENT_FIT is next updated
    episode_start="i8",
    episode_end="i8",  # the position at which it closes, unless an extreme error comes first
    episode_peak="f8",  # its largest error
    has_run="i8",  # whether it has had two extreme errors in a row
    is_reported="i8",  # as major
    run_length="i8",  # consecutive extreme errors
    last_error="f8",  # of that run
    last_z_score="f8",
    precedents=PRECEDENTS,
    anomaly=ANOMALY,
)
BASELINE = define_struct(
    is_set="i8",
    is_fitted="i8",  # whether it is the fit of a range, and not a given line
    start="i8",  # the position from which observations are compared with it
    dof="f8",  # with the next two, the margins of a fitted one: those of its Fit,
    level_se="f8",
    slope_factor="f8",  # and the factor by which they widen the textbook's for the slopes
    departed_at="i8",  # the count at which they departed from it, or 0
    is_r2_low="i8",  # whether they did so by falling below `min_r2`
)
