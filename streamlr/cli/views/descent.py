"""Format batch gradient descent by epoch, beside the closed-form solution."""

from decimal import ROUND_DOWN, Context
from typing import Any

from streamlr.cli.terminal import Cell, Line, format_table
from streamlr.core.formatting.numbers import format_count, format_number
lazy from streamlr.core.stats.descent import Descent

_DISPLAYED_EPOCHS = [0, *(step * 10**power for power in range(6) for step in (1, 2, 5))]


def format_descent(descent: Descent) -> list[Line]:
    columns = _label_slopes(descent.slopes) | {"intercept": descent.intercepts, "MSE": descent.mse}
    last = len(descent.mse) - 1
    rows: list[Line] = [
        [format_number(epoch), *(format_number(column[epoch]) for column in columns.values())]
        for epoch in [*(epoch for epoch in _DISPLAYED_EPOCHS if epoch < last), last]
    ]
    optimum = *_label_slopes(descent.best_slope).values(), descent.best_intercept, descent.best_mse
    rows.append([(text, "accent") for text in ("closed form", *map(format_number, optimum))])
    title = f"Gradient descent at learning rate {format_number(descent.learning_rate)}"
    table = format_table(["epoch", *columns], rows)
    return [[(title, "bold")], *table, [_describe_convergence(descent)]]


def _label_slopes(slopes: Any) -> dict[str, Any]:
    if isinstance(slopes, dict):
        return {f"slope of {name}": slope for name, slope in slopes.items()}
    return {"slope": slopes}


def _describe_convergence(descent: Descent) -> Cell:
    # Rounded down, so that the printed rate does converge.
    limit = Context(4, ROUND_DOWN).create_decimal(descent.max_learning_rate * (1 - 1e-9))
    if descent.diverged:
        return f"Diverged: the largest learning rate that converges is {float(limit):g}.", "bad"
    excess = descent.mse[-1] - descent.best_mse
    if excess <= max(1e-6 * descent.best_mse, 1e-15 * descent.mse[0]):
        return "It has reached the closed form.", "good"
    return (
        f"After {format_count(descent.epochs, 'epoch')} the MSE is {format_number(excess, 3)} "
        f"above the minimum. Rates up to {float(limit):g} converge."
    )
