"""The forecaster's state."""

from streamlr.core.records.settings import MAX_PERIODS
from streamlr.core.stats.structs import define_struct, float_array

RATE_COUNT = 8  # smoothing rates
EXPERT_COUNT = 2 * RATE_COUNT  # each rate with the slope of `current`, and with a steady slope
HORIZON_COUNT = 9  # horizon j is 4**j observations

# The profiles: that of x, three of the shortest period, one of each longer period, and two of the
# variance of the errors. Those of x come first, since a model without times has no others.
CURVE, X_VARIANCE, TIME_VARIANCE, RECENT_CYCLE, CYCLE, CYCLE_DETAIL, LONG_CYCLES = range(7)
KNOT_COUNTS = (16, 16, 24, 24, 24, 288, *[168] * (MAX_PERIODS - 1))

PROFILE = define_struct(
    period="f8",  # seconds; 0 for a profile of x
    share="f8",  # of a knot's interval that one observation covers; 0 while it is not in use
    weight="f8",  # from 0 to 1: the regression coefficient of the residuals on its predictions
    covariance="f8",
    variance="f8",
    error_scale="f8",  # the mean absolute residual
    # Where the present observation lies: between two knots, and the profile's value there.
    left="i8",
    right="i8",
    fraction="f8",
    value="f8",
)
HORIZON = define_struct(
    losses=float_array(EXPERT_COUNT),  # mean absolute errors
    count="f8",
    variance="f8",  # of the errors of the combined forecast
    # That forecast as of its last snapshot: its height, and the weight of the slope of `current`.
    height="f8",
    slope_weight="f8",
)
FORECASTER = define_struct(
    count="i8",  # observations learned
    count_since_change="i8",
    is_active="i8",  # whether it has clearly beaten `current`
    is_awake="i8",  # whether it learns the present observations
    awake_until="i8",
    gain="f8",  # with the next two: decayed sums for the test against `current`
    gain_squares="f8",
    current_variance="f8",
    is_time_series="i8",  # whether the one x rises like a time
    has_own_times="i8",
    time_column="i8",  # of the time that cycles follow, or −1
    gap="f8",  # between observations, in the time or the x that horizons are measured in
    needs_profiles="i8",  # of time, since it has had a time to follow
    is_adjusting="i8",  # whether the slow profiles explain enough to be subtracted for the monitor
    profile_variance="f8",  # with the next, for that decision
    residual_variance="f8",
    has_cycles="i8",
    period_length="f8",  # observations in the shortest period that is in use
    low_x="f8",  # the range of the profiles of x
    high_x="f8",
    slope_support="f8",  # the observations in a row that the slope of `current` rests on
    slope_variance="f8",
    trend_odds="f8",  # for that slope, at the longest horizon, where scores are few
    base_expert="i8",  # whose level the profiles' residuals are taken from
    amplitude_covariance="f8",  # with the next, of the recent residuals with the cycles
    amplitude_variance="f8",
    weights=float_array(EXPERT_COUNT),  # for the next observation
    horizons=(HORIZON, HORIZON_COUNT),
    profiles=(PROFILE, len(KNOT_COUNTS)),
)
SCRATCH = define_struct(errors=float_array(EXPERT_COUNT), weights=float_array(EXPERT_COUNT))


def count_knots(period_count: int) -> int:
    """Return how many knots the profiles have together, with `period_count` periods."""
    return sum(KNOT_COUNTS[: LONG_CYCLES + period_count - 1 if period_count else TIME_VARIANCE])
