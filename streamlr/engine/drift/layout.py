"""The monitor's state."""

from streamlr.core.records.settings import MAX_FEATURES
from streamlr.core.stats.structs import CACHE_PADDING, define_struct, float_array
from streamlr.engine.scoring.layout import PRECEDENTS

GROUP_SIZE = 4  # the CUSUMs are updated once for this many observations
SHIFT_COUNT = 4  # each score has a CUSUM for this many sizes of change
MAX_SCAN = 1024  # the most observations that are examined at once
MAX_BURST = 64  # observations after which a change no longer counts as a burst
MIN_BEFORE, MIN_AFTER = 4, 3  # observations on each side of a change
NEVER = 2**62

LEVEL, SLOPE, NOISE = range(3)  # causes

TEST = define_struct(  # of one score: the level's, the noise's, and one for each slope
    cusum=float_array(SHIFT_COUNT),
    gain=float_array(SHIFT_COUNT),
    allowance=float_array(SHIFT_COUNT),
    powers=float_array(4),  # sums of the score, its square, and so on
    batch_sums=float_array(2),  # of the totals of short and of long batches
    batch_squares=float_array(2),
    information="f8",  # the sum of the squared regressor
    x_scale="f8",  # the size of the feature, once standardized and whitened
)
CHANGE = define_struct(  # the last one that was detected
    detected_at="i8",
    position="i8",
    time="f8",
    cause="i8",
    feature="i8",
    is_major="?",
    is_cumulative="?",  # whether it is measured from the line that was last reported as major
    is_return="?",  # whether it is the end of a burst
    size="f8",
    gap="f8",
    gap_se="f8",
    inflation="f8",  # of the variance of a mean, by correlation
)
MONITOR = define_struct(
    start="i8",  # of the regime
    is_armed="i8",  # whether the regime has a reference yet
    tested="i8",  # the CUSUMs have seen the observations up to this count
    absorbed="i8",  # and the reference up to this one
    calm_at="i8",  # the end of the last block at which every CUSUM of a mature regime was low
    next_calibration="i8",  # NEVER once the regime is mature
    score_count="f8",  # observations in the tests' moments
    batch_counts=float_array(2),
    # The residuals from the reference: an AR(1) whose scale may vary along the line.
    weight_unit="f8",  # makes the mean weight 1
    scale="f8",
    correlation="f8",
    scale_slope="f8",  # the fraction by which the scale grows for each sd of the line's height
    innovation_scale="f8",  # as a fraction of `scale`
    # What a change is measured against.
    typical_start="i8",  # the position of the last major change
    typical_variance="f8",  # of the residuals from TYPICAL_FIT, for a weight of 1; NaN until known
    earlier_variance="f8",  # the same before `typical_start`
    next_typical_update="i8",
    minor_count="i8",  # changes since `typical_start`
    precedents=PRECEDENTS,
    burst_until="i8",  # up to this count, the last change may prove to be a burst
    run_start="i8",  # with the next two, of changes in quick succession
    run_length="i8",
    muted_until="i8",
    is_adjusted="i8",  # whether the forecaster's profiles were in use at the last calibration
    change=CHANGE,
)

FLOOR = define_struct(
    learned="f8",  # the floor under R²
    baseline="f8",  # the typical R²
    low="i8",  # whether R² is below the floor
    low_cause="i8",
    typical_at="i8",  # the count at which R² was last at its baseline
    next_window="i8",
    holding="i8",  # whether HELD_WINDOW is waiting to count as typical
    windows="f8",  # how many have been learned
    mean="f8",  # of their Fisher z
    variance="f8",
)

# The columns of the regression of `error` on `root` and `z`, all times the root of the weight.
_COLUMNS = (
    *("error", "root", "z", "height", "share", "centered_z", "null_error", "split_error"),
    *("white_error", "white_root", "white_z", "innovation", "score", "regressor"),
    # For each split: the sums of products after it, and what it explains.
    *("oo", "oz", "zz", "oe", "ze", "step_explained", "turn_explained"),
)
SCRATCH = define_struct(
    **dict.fromkeys(_COLUMNS, float_array(MAX_SCAN + CACHE_PADDING)),
    group_scores=float_array(MAX_FEATURES + 2, 32),
    group_information=float_array(MAX_FEATURES + 2, 32),
)
