"""The commands that monitor a model: `watch`, `events`, `history`, `rejected` and `status`."""

import socket
import sys
import time
from collections.abc import Sequence
from typing import Annotated

import typer
lazy from rich.live import Live
lazy from rich.text import Text

from streamlr.cli import terminal
from streamlr.cli.flags import ClientFlags, Json, Model, flag
from streamlr.cli.terminal import Cell, Line, format_table, print_json, print_lines, print_notice
from streamlr.cli.views import models as views
from streamlr.client import Client, Reject, WorkerInfo
from streamlr.core.formatting import numbers
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_count, format_number, format_precise
from streamlr.core.formatting.times import format_age, format_date
from streamlr.core.records.results import Sample
from streamlr.errors import InputError, UnavailableError
lazy from streamlr.cli.views.keys import format_keyed_model

_BARS = "▁▂▃▄▅▆▇█"
_REDRAW_SECONDS = 0.25
_LABEL_WIDTH = 45  # terminal columns beside a sparkline
_MAX_WATCHED_EVENTS = 3
_WARM_UP_COUNT = 30  # the noisy slopes of fewer observations would flatten a sparkline


def run_watch(model: Model, client: ClientFlags, json: Json = False) -> None:
    """Follow a model live, with sparklines of R² and slope. Piped, print each State as JSON."""
    if json or not sys.stdout.isatty():
        for state in client.watch(model):
            print_json(state, one_line=True)
        return
    client.info(model)  # a wrong name or URL is an error, but a later outage is not
    frame: list[Line] = []
    with Live(auto_refresh=False, screen=True) as live:
        while True:
            try:
                frame = _build_frame(client, model, live.console.width)
                warning = "" if client.workers() else "No worker is running."
            except UnavailableError as error:
                warning = f"Out of date: {error}"
            lines = [*([[(warning, "bad")]] if warning else []), *frame]
            screen = "\n".join(terminal.render_line(line, is_styled=True) for line in lines)
            live.update(Text.from_ansi(screen), refresh=True)
            time.sleep(_REDRAW_SECONDS)


def _build_frame(client: Client, model: str, width: int) -> list[Line]:
    """Put the sparklines and events first, so that a short terminal truncates only the table."""
    info, newest_events = client.info(model), client.events(model)[-_MAX_WATCHED_EVENTS:]
    events = [views.format_event(event) for event in reversed(newest_events)]
    if info.has_keys:
        return terminal.join_paragraphs(format_keyed_model(client, info), events)
    min_count = min(info.state.n / 10, _WARM_UP_COUNT)
    samples = [sample for sample in client.history(model) if sample.n >= min_count]
    samples = samples[-max(width - _LABEL_WIDTH, 10) :]
    sparklines = _format_sparklines(samples, FitFormatter.from_state(info.state))
    table = views.format_all_fits(info.state)
    return terminal.join_paragraphs(views.format_model(info), sparklines, events, table)


def _format_sparklines(samples: Sequence[Sample], formatter: FitFormatter) -> list[Line]:
    series = {"R²": [sample.r2 for sample in samples]}
    for index, label in enumerate(formatter.get_slope_labels()):
        series[label] = [formatter.get_slopes(sample)[index] for sample in samples]
    rows: list[Line] = []
    for label, values in series.items():
        if defined := [value for value in values if value is not None]:
            low, high = min(defined), max(defined)
            step = (high - low) / (len(_BARS) - 1) or 1
            bars = "".join(" " if v is None else _BARS[round((v - low) / step)] for v in values)
            extent = " to ".join(numbers.format_distinct(low, high))
            rows.append([label, (bars, "accent"), (extent, "quiet")])
    if not rows:
        return []
    return format_table(["<", f"<observations {samples[0].n:,} to {samples[-1].n:,}", "<"], rows)


def run_events(
    model: Model,
    client: ClientFlags,
    major: Annotated[bool, flag(None, "Only major events.", "--major")] = False,
    follow: Annotated[bool, flag(None, "Keep printing new events.", "--follow", "-f")] = False,
    json: Json = False,
) -> None:
    """Print a model's drift, anomaly and R² events, oldest first."""
    events = (event for event in client.events(model, follow) if event.major or not major)
    if follow:
        for event in events:
            if json:
                print_json(event, one_line=True)
            else:
                print_lines([views.format_event(event)])
    elif json:
        print_json(list(events))
    elif lines := [views.format_event(event) for event in events]:
        print_lines(lines)
    else:
        print_notice(f"{model} has raised no {'major events' if major else 'events'}.")


def run_history(
    model: Model,
    client: ClientFlags,
    json: Json = False,
    csv: Annotated[bool, flag(None, "Print CSV.", "--csv")] = False,
) -> None:
    """Print the recent fit's slope, intercept and R² over the model's life."""
    if json and csv:
        raise InputError("give --json or --csv, not both")
    samples, state = client.history(model), client.state(model)
    if json:
        print_json(samples)
    elif csv:
        slopes = [f"slope_{name}" for name in state.settings.term_names or ()] or ["slope"]
        header = ["n", "time", *slopes, "intercept", "r2", "live_r2"]
        terminal.print_csv(header, (map(sample.cells().get, header) for sample in samples))
    elif samples:
        print_lines(_format_history(samples, FitFormatter.from_state(state)))
    else:
        print_notice(f"{model} has no history yet.")


def _format_history(samples: list[Sample], formatter: FitFormatter) -> list[Line]:
    """Format `samples` with the precision of the current fit's confidence intervals."""
    margins = [*formatter.get_slope_margins(), numbers.get_margin(formatter.fit.intercept_ci)]
    labels = [*formatter.get_slope_labels(), *["intercept"] * formatter.has_intercept]

    def format_row(sample: Sample) -> Line:
        values = [*formatter.get_slopes(sample), sample.intercept][: len(labels)]
        coefficients = map(format_precise, values, margins, strict=False)
        r2s = map(numbers.format_r2, (sample.r2, sample.live_r2))
        return [format_number(sample.n), format_date(sample.time), *coefficients, *r2s]

    return format_table(["n", "<time", *labels, "R²", "live R²"], map(format_row, samples))


def run_rejected(model: Model, client: ClientFlags, json: Json = False) -> None:
    """Print the last 1,000 rejected observations, with the reasons."""
    rejects = client.rejected(model)
    if json:
        print_json(rejects)
    elif rejects:
        print_lines(_format_rejects(rejects))
    else:
        print_notice(f"{model} has rejected nothing.")


def _format_rejects(rejects: list[Reject]) -> list[Line]:
    has_keys = any(reject.key for reject in rejects)
    rows = [
        [r.entry, format_number(r.index), *[r.key or ""] * has_keys, r.x, r.y, r.reason]
        for r in rejects
    ]
    return format_table(["<entry", "index", *["<key"] * has_keys, "x", "y", "<reason"], rows)


def run_status(
    client: ClientFlags,
    local: Annotated[
        bool, flag(None, "Check only that a worker runs on this host.", "--local")
    ] = False,
    json: Json = False,
) -> None:
    """Print the workers and their load. Exit with 1 if anything prevents a model from learning."""
    if local:
        workers = [worker for worker in client.workers() if worker.host == socket.gethostname()]
        problems, totals = [] if workers else ["no worker is running on this host"], {}
    else:
        health = client.health()
        workers, problems = list(health.workers), list(map(str, health.problems))
        totals = {"models": health.models, "backlog": health.backlog}
    if json:
        print_json({"healthy": not problems, "problems": problems, "workers": workers, **totals})
    else:
        fields: list[Cell] = [("unhealthy", "bad") if problems else ("healthy", "good")]
        fields.append(format_count(len(workers), "worker"))
        if totals:
            fields += format_count(totals["models"], "model"), f"{totals['backlog']:,} waiting"
        print_lines([terminal.join_fields(fields), *_format_workers(workers)])
        for problem in problems:
            print_notice((problem, "bad"))
    raise typer.Exit(1 if problems else 0)


def _format_workers(workers: list[WorkerInfo]) -> list[Line]:
    def format_row(worker: WorkerInfo) -> Line:
        load = map(format_number, (worker.models, worker.learned, round(worker.rate)))
        age = format_age(time.time() - worker.started_at)
        return [worker.id, worker.host, str(worker.pid), *load, age]

    header = ["<worker", "<host", "pid", "models", "learned", "per second", "<started"]
    return [[], *format_table(header, map(format_row, workers))] if workers else []
