"""The algebraic laws of sufficient statistics, in plain Python, against numpy's least squares."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamlr.core.stats import solution
from streamlr.core.stats.sufficient_statistics import (
    SLOPES,
    WEIGHT,
    compute_statistics,
    get_effective_count,
    merge_statistics,
    pool_statistics,
    scale_statistics,
)

tables = st.tuples(
    st.integers(0, 10**6), st.integers(1, 4), st.lists(st.integers(6, 20), min_size=3, max_size=3)
)


def generate_parts(seed, p, sizes):
    rng = np.random.default_rng(seed)
    return [(rng.normal(rng.normal(0, 9), 1, (p + 1, n)), rng.uniform(1, 3, n)) for n in sizes]


def combine_all(*operands, operation=merge_statistics):
    total = np.zeros_like(operands[0])
    for operand in operands:
        operation(total, operand)
    return total


def solve_statistics(stats):
    solution.solve_slopes(stats)
    return [
        *stats[SLOPES],
        solution.get_intercept(stats),
        solution.get_mse(stats),
        get_effective_count(stats),
        stats[WEIGHT],
    ]


@given(tables)
def test_merging_is_associative_and_commutative(table):
    pieces = generate_parts(*table)
    a, b, c = (compute_statistics(*piece) for piece in pieces)
    expected = compute_statistics(*map(np.hstack, zip(*pieces, strict=True)))
    for total in (
        combine_all(a, b, c),
        combine_all(c, combine_all(b, a)),
        combine_all(a, np.zeros_like(a), combine_all(b, c)),
    ):
        np.testing.assert_allclose(solve_statistics(total), solve_statistics(expected), 1e-9, 1e-11)


@given(tables, st.floats(1e-6, 1))
def test_scaling_statistics_equals_scaling_the_weights(table, decay):
    (old, old_w), (new, new_w), _ = generate_parts(*table)
    decayed = compute_statistics(old, old_w)
    scale_statistics(decayed, decay)
    expected = combine_all(compute_statistics(old, decay * old_w), compute_statistics(new, new_w))
    total = combine_all(decayed, compute_statistics(new, new_w))
    np.testing.assert_allclose(
        solve_statistics(total)[:-2], solve_statistics(expected)[:-2], 1e-9, 1e-11
    )


@given(tables)
def test_pooling_is_least_squares_with_a_level_for_each_part(table):
    pieces = generate_parts(*table)
    columns, w = map(np.hstack, zip(*pieces, strict=True))
    design = np.vstack([columns[:-1], np.eye(3).repeat(table[2], axis=1)])
    expected_fit = np.linalg.lstsq((design * w**0.5).T, columns[-1] * w**0.5)[0]
    actual = solve_statistics(
        combine_all(*(compute_statistics(*piece) for piece in pieces), operation=pool_statistics)
    )
    p = table[1]
    np.testing.assert_allclose(
        [*actual[:p], actual[p + 1]], [*expected_fit[:p], expected_fit[-1]], 1e-8, 1e-10
    )
