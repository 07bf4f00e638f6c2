"""The commands that read a file: `push`, `fit` and `plot`."""

import re
import shlex
import sys
from os.path import exists, isdir, isfile  # unlike Path's, these accept a name that is too long
from pathlib import Path
from typing import Annotated, Any, get_args

import numpy as np
from typer import Argument

from streamlr.cli.flags import ClientFlags, Json, LayoutFlags, Model, SettingsFlags, flag
from streamlr.cli.input import Input
from streamlr.cli.terminal import Line, join_paragraphs, print_json, print_lines, print_notice
from streamlr.cli.views import models as views
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_count
from streamlr.core.records.events import Status
from streamlr.core.records.results import State
from streamlr.core.records.settings import DEGREES, Settings
from streamlr.errors import InputError, StreamlrError, UnavailableError, UnknownModelError
from streamlr.files import Layout
from streamlr.files.rows import concatenate_rows
lazy from streamlr.cli.local_model import LocalModel
lazy from streamlr.cli.rolling import print_rolling
lazy from streamlr.cli.sample import FileSample
lazy from streamlr.cli.upload import Upload
lazy from streamlr.cli.views.descent import format_descent
lazy from streamlr.cli.views.keys import KeyRow, format_key_table
lazy from streamlr.client import Client
lazy from streamlr.plotting.report import Report

_MAX_DISPLAYED_KEYS = _MAX_DISPLAYED_EVENTS = 20
_FIRST_PUSH_ROWS = 30_000  # few, so that the worker learns while the rest is parsed
_FILE_NAME = re.compile(r"^[./~]|^[^.]*/|\.(csv|tsv|txt|dat|gz|jsonl?|parquet|xlsx?|ods)$", re.I)

File = Annotated[
    str, Argument(metavar="FILE", help="CSV, TSV, Excel, JSON or Parquet; - is standard input.")
]
Epochs = Annotated[int | None, flag("N", "Also run this many epochs of batch gradient descent.")]


def run_push(
    model: Model,
    client: ClientFlags,
    layout: LayoutFlags,
    settings: SettingsFlags,
    file: File = "-",
    idempotency_key: Annotated[
        str | None, flag("TEXT", "A second push with this key adds nothing.")
    ] = None,
    json: Json = False,
) -> None:
    """Send a file or standard input to a model, and wait until it is learned."""
    if isfile(model) and (sys.stdin.isatty() if file == "-" else not exists(file)):  # noqa: PTH110, PTH113
        raise InputError(f"{model!r} is a file, and the model comes first: push MODEL FILE")
    upload, is_delivered = Upload(client, model, settings, idempotency_key), False
    try:
        with Input(file, layout, settings) as source:
            chunks = source.iter_chunks(_FIRST_PUSH_ROWS)
            if idempotency_key is not None:
                # The key identifies one push, and a pipe's chunks differ from run to run.
                chunks = iter([concatenate_rows(list(chunks))])
            upload.send_chunks(chunks, is_stream=source.is_stream)
        is_delivered = True
        state = upload.wait_until_learned()
        is_all_rejected = _report_push(client, model, upload, state, json)
    except StreamlrError as error:
        if not is_delivered:
            error.add_note(upload.describe_progress())
            raise
        # With exit code 1, a job would be run again, and its rows counted twice.
        print_notice((f"{upload.describe_progress()}, but: {error}", "warn"))
        return
    except KeyboardInterrupt:
        print_notice(f"Stopped: {upload.describe_progress()}.")
        raise
    if is_all_rejected:
        raise InputError("nothing was learned, because every row was rejected")


def _report_push(
    client: Client, model: str, upload: Upload, state: State | None, json: bool
) -> bool:
    """Print the outcome of `upload` from the final `state`. Return True if all was rejected."""
    verb, keys = "Queued", list(upload.keys)
    if state:
        has_learned = state.n != upload.initial_state.n
        verb = "Already sent" if upload.idempotency_key and not has_learned else "Sent"
        if (rejected_count := state.rejected - upload.initial_state.rejected) > 0:
            hint = f"To see why: streamlr rejected {shlex.quote(model)}"
            print_notice((f"{rejected_count:,} rejected. {hint}", "warn"))
            if not has_learned:
                return True
        if keys and state.rejected:  # a rejected key does not exist
            existing = {info.key for info in client.keys(model)}
            keys = [key for key in keys if key in existing]
    names = [f"{model}.{key}" for key in keys]
    if json:
        results = list(map(views.dump_model, client.infos(names if names and state else [model])))
        print_json(results if upload.keys else results[0])
        return False
    target = f"{format_count(len(names), 'key')} of {model}" if names else model
    print_lines([[f"{verb} {format_count(upload.row_count, 'observation')} for {target}."]])
    if state and names:
        print_lines(_format_first_keys(client, model, names))
    elif state:
        print_lines(views.format_model(client.info(model)))
    return False


def _format_first_keys(client: Client, model: str, names: list[str]) -> list[Line]:
    infos = client.infos(names[:_MAX_DISPLAYED_KEYS])
    rows = {info.name: KeyRow.from_state(info.state) for info in infos}
    lines = format_key_table("key", rows, FitFormatter.from_state(infos[0].state))
    if (omitted_count := len(names) - _MAX_DISPLAYED_KEYS) > 0:
        command = f"streamlr list {shlex.quote(model + '.')}"
        lines.append([(f"and {omitted_count:,} more: see `{command}`", "quiet")])
    return lines + views.format_problems(infos)


def run_fit(
    layout: LayoutFlags,
    settings: SettingsFlags,
    file: File = "-",
    rolling: Annotated[
        bool, flag(None, "Print the window's fit after every row, as CSV.", "--rolling")
    ] = False,
    epochs: Epochs = None,
    json: Json = False,
) -> None:
    """Fit a file or standard input, with no server."""
    if rolling and (json or epochs is not None):
        raise InputError("--rolling prints CSV, and takes neither --json nor --epochs")
    with Input(file, layout, settings) as source:
        model = LocalModel(settings)
        if rolling:
            print_rolling(source, model, layout.by or "key")
            return
        for rows in source.iter_chunks():
            model.learn(rows.batch)

    names = ((key, key or source.title) for shard in model.iter_shards() for key in shard)
    has_keys = "" not in model.keys
    if json:
        results = [_dump_fit(model, key, name, epochs) for key, name in names]
        print_json(results if has_keys else results[0])
    elif has_keys and epochs is None:
        print_lines(_format_all_keys(model, layout.by or "key"))
    else:
        reports = (_format_fit(model, key, name, epochs) for key, name in names)
        print_lines(join_paragraphs(*reports))


def _dump_fit(model: LocalModel, key: str, name: str, epochs: int | None) -> dict[str, Any]:
    result = model.group.get_state(key, model=name).model_dump()
    result["events"] = list(model.events[key])
    return result if epochs is None else result | {"descent": model.descend(key, epochs)}


def _format_fit(model: LocalModel, key: str, name: str, epochs: int | None) -> list[Line]:
    state = model[key].state
    lines = [*views.format_state(name, state), [], *views.format_all_fits(state)]
    if events := list(model.events[key])[-_MAX_DISPLAYED_EVENTS:]:
        heading = format_count(state.drift.events, "event")
        if state.drift.events > len(events):
            heading += f", of which the last {len(events)}"
        lines += [], [(heading, "bold")], *map(views.format_event, events)
    if descent := model.descend(key, epochs):
        lines += [], *format_descent(descent)
    return lines


def _format_all_keys(model: LocalModel, heading: str) -> list[Line]:
    """Format the default fit of each key of `model` as a row."""
    rows: list[KeyRow] = []
    formatter = None
    for keys in model.iter_shards():
        group = model.group
        formatter = formatter or FitFormatter(model[keys[0]].state, group.fit_pooled(), "pooled")
        if group.settings.default_fit in ("all", "recent") or group.settings.curve in DEGREES:
            rows += (KeyRow.from_state(model[key].state) for key in keys)
        else:  # the group returns `current` for all keys at once, which is faster than their States
            rows += _build_key_rows(group.get_main_statistics(group.get_indexes(keys)))
    assert formatter
    return format_key_table(heading, dict(zip(model.keys, rows, strict=True)), formatter)


def _build_key_rows(statistics: dict[str, np.ndarray]) -> list[KeyRow]:
    def get_column(name: str, *shape: int) -> list[Any]:
        values = statistics[name].reshape(len(statistics["n"]), *shape)
        return list(np.where(np.isnan(values), np.array(None), values).tolist())

    counts = get_column("learned"), get_column("n")
    slopes = get_column("slope", -1), get_column("slope_se", -1)
    statuses = np.array(get_args(Status))[statistics["status"]].tolist()
    columns = *counts, *slopes, get_column("intercept"), get_column("r2"), statuses
    return list(map(KeyRow, *columns, strict=True))


def run_plot(
    target: Annotated[
        str, Argument(metavar="MODEL|FILE", help="A file if there is one so named, else a model.")
    ],
    client: ClientFlags,
    layout: LayoutFlags,
    settings: SettingsFlags,
    output: Annotated[Path, flag("FILE", "The file to write.", "--output", "-o")] = Path(
        "plot.html"
    ),
    epochs: Epochs = None,
) -> None:
    """Write a model's or a file's figures as one self-contained HTML page."""
    if target == "-" or (exists(target) and not isdir(target)):  # noqa: PTH110, PTH112
        if output.resolve() == Path(target).resolve():
            raise InputError(f"--output {target!r} would overwrite the data")
        report = _plot_file(target, layout, settings, epochs)
    elif layout != Layout() or settings.keys() - {"learning_rate"}:
        raise InputError(f"there is no file {target!r}, and a model takes no columns or settings")
    else:
        report = _plot_model(client, target, settings, epochs)
    report.save(output)
    print_lines([[f"Wrote {output}"]])


def _plot_file(file: str, layout: Layout, settings: dict[str, Any], epochs: int | None) -> Report:
    with Input(file, layout, settings) as source:
        model, sample = LocalModel(settings), FileSample()
        for rows in source.iter_chunks():
            if rows.batch.keys:
                raise InputError("plot draws one line: push a file with keys, then plot MODEL.KEY")
            model.learn(rows.batch)
            sample.add(model[""], rows.batch)
    data = sample.data(model[""], model.events[""])
    data = data._replace(descent=model.descend("", epochs), remarks=source.notices)
    return Report(data, source.title)


def _plot_model(client: Client, name: str, settings: dict[str, Any], epochs: int | None) -> Report:
    try:
        client.state(name)
    except (InputError, UnknownModelError, UnavailableError) as error:
        if _FILE_NAME.search(name):
            raise InputError(f"there is no file {name!r}") from None
        error.add_note("nor is there a file of that name")
        raise
    learning_rate = Settings.of(**settings).learning_rate
    descent = None if epochs is None else client.descend(name, learning_rate, epochs)
    return Report(client.plot(name).data._replace(descent=descent), name)
