"""Read the cells of JSON: one object per line, a document with an array, or a Prometheus reply."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import polars as pl

from streamlr.errors import InputError
from streamlr.files.cells import Cells, make_line_numbers
from streamlr.files.formats.blocks import Block, join_lines, require_complete_lines, split_lines
from streamlr.files.formats.frames import read_frame
from streamlr.files.formats.header import MAX_COLUMNS
from streamlr.files.layout import Layout
from streamlr.files.selection import Selection, normalize_name, select_columns

MAX_DOCUMENT_LENGTH = 256 << 20  # characters; parsing takes about 10 bytes of memory for each
_SAMPLE_OBJECT_COUNT = 1000
_NON_FINITE = r'(":\s*)(NaN|-?Infinity)(\s*[,}])'
_JSON = re.compile(r'^[ \t]*(\[\s*)?\{\s*"[^"]|\A\s*\[\s*\]?\s*\Z', re.MULTILINE)
_ARRAY_OR_INDENTED = re.compile(r'\s*(\[\s*(\{|\]?\s*\Z)|\{.*(\[\s*\n|\n\s*"))')
_PROMETHEUS = re.compile(r'\s*\{.*"(resultType|errorType)"\s*:', re.DOTALL)
# Numbers stay text, to be parsed by the same rules as those in a CSV file.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)

type _Fields = dict[str, tuple[str, ...]]  # the path of each field, by its dotted name


def is_json(text: str) -> bool:
    return bool(_JSON.search(text[:1000]))


def read_json(first: Block, blocks: Iterator[Block], layout: Layout) -> Iterator[Cells]:
    """Read JSON that consists of `first` and the remaining `blocks`."""
    text, buffered = first.text.lstrip(), [first]
    is_prometheus = _PROMETHEUS.match(text[:1000])
    is_document = bool(is_prometheus or _ARRAY_OR_INDENTED.match(text[:1000]) or "\n" not in text)
    if not is_document and "\n" not in text.rstrip() and "[" in text:
        buffered += islice(blocks, 2)  # one line with an array is a document if the input ends
        is_document = len(buffered) < 3 and not any(b.text.strip() for b in buffered[1:])
    if not is_document:
        return _read_lines(require_complete_lines(chain(buffered, blocks)), layout)
    document = _parse_document(chain(buffered, blocks))
    if is_prometheus:
        table, layout = _read_prometheus(document, layout)
    else:
        table = _find_table(document, layout)
    is_stream = first.total is None
    return read_frame(table.lazy(), layout, is_stream=is_stream) if len(table) else iter(())


def _parse_document(blocks: Iterator[Block]) -> Any:
    texts, length = [], 0
    for block in blocks:
        texts.append(block.text)
        if (length := length + len(block.text)) > MAX_DOCUMENT_LENGTH:
            raise InputError(
                f"the JSON document is longer than the limit of {MAX_DOCUMENT_LENGTH:,} "
                "characters: write one object per line, which has no limit"
            )
    try:
        return _DECODER.decode("".join(texts))
    except (ValueError, RecursionError) as error:
        raise InputError(f"the JSON cannot be read: {error}") from None


def _find_table(document: Any, layout: Layout) -> pl.DataFrame:
    """Return the table in `document`: an array of objects, parallel arrays, or one object."""
    if isinstance(document, list):
        return _build_table(document)
    requested = [normalize_name(name) for name in layout.columns.values()]
    values = {".".join(path): value for path, value in _iter_leaves(document)}
    arrays = {name: value for name, value in values.items() if isinstance(value, list) and value}
    if not arrays or set(requested or "xy") <= set(map(normalize_name, values.keys() - arrays)):
        return _build_table([document])
    tables = [name for name, array in arrays.items() if isinstance(array[0], dict)]
    for name in tables:
        if any(column.startswith(normalize_name(f"{name}.")) for column in requested):
            return _build_table(arrays[name]).select(pl.all().name.prefix(f"{name}."))
    if len(tables) > 1:
        raise InputError(
            f"the JSON has the arrays {', '.join(tables[:10])}: "
            f"choose columns by their full paths, as in --y {tables[0]}.FIELD"
        )
    if tables:
        return _build_table(arrays[tables[0]])
    length = max(map(len, arrays.values()))
    return pl.DataFrame(
        _extract_column(a, ()).alias(n) for n, a in arrays.items() if len(a) == length
    )


def _iter_leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _iter_leaves(item, (*path, name))
    elif path:
        yield path, value


def _find_fields(objects: list[Any]) -> _Fields:
    sample = objects[:_SAMPLE_OBJECT_COUNT]
    paths = dict.fromkeys(path for row in sample for path, _ in _iter_leaves(row))
    if len(paths) > MAX_COLUMNS:
        raise InputError(f"the JSON has {len(paths):,} fields; the limit is {MAX_COLUMNS:,}")
    parents = {path[:end] for path in paths for end in range(len(path))}  # null in some objects
    return {".".join(path): path for path in paths if path not in parents}


def _extract_column(values: list[Any], path: tuple[str, ...]) -> pl.Series:
    for name in path:
        values = [value.get(name) if isinstance(value, dict) else None for value in values]
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def _build_table(objects: list[Any], fields: _Fields | None = None) -> pl.DataFrame:
    fields = fields or _find_fields(objects)
    return pl.DataFrame({name: _extract_column(objects, path) for name, path in fields.items()})


def _read_prometheus(reply: dict[str, Any], layout: Layout) -> tuple[pl.DataFrame, Layout]:
    """Return the columns `time`, `value`, `series` and one per label. Several series are keys."""
    if reply.get("status") == "error":
        raise InputError(f"Prometheus replied with an error: {reply.get('error')}")
    try:
        results = reply.get("data", reply)["result"]
        tables = [_read_series(series["metric"], series["values"]) for series in results]
    except KeyError, TypeError, AttributeError, ValueError:
        raise InputError("expected a Prometheus reply to query_range, with `values`") from None
    layout = replace(layout, x=layout.x or "time", y=layout.y or "value", time="time")
    if len(tables) > 1 and layout.by is None:
        layout = replace(layout, by="series")
    return pl.concat(tables, how="diagonal") if tables else pl.DataFrame(), layout


def _read_series(labels: dict[str, str], samples: list[list[str]]) -> pl.DataFrame:
    pairs = ",".join(f'{k}="{v}"' for k, v in sorted(labels.items()) if k != "__name__")
    name = labels.get("__name__", "")
    series = f"{name}{{{pairs}}}" if pairs or not name else name
    table = pl.DataFrame(samples, schema={"time": pl.String, "value": pl.String}, orient="row")
    labels = {k: v for k, v in labels.items() if k not in table.columns} | {"series": series}
    return table.with_columns(pl.lit(value).alias(label) for label, value in labels.items())


def _read_lines(blocks: Iterator[Block], layout: Layout) -> Iterator[Cells]:
    """Read one object per line. The fields of the first objects are the columns."""
    line, selection = 1, None
    for block in blocks:
        texts = split_lines(block.text).str.strip_chars()
        rows = pl.DataFrame({"text": texts, "line": make_line_numbers(line, len(texts))})
        line += len(rows)
        rows = rows.filter(pl.col("text") != "")
        if selection is None:
            objects = list(map(_parse_object, rows["text"].head(_SAMPLE_OBJECT_COUNT)))
            if not (fields := _find_fields(objects)):
                raise InputError("expected a JSON array of objects, or one object per line")
            sample = _build_table(objects).fill_null("").rows()
            selection = select_columns(layout, list(fields), sample)
        frame = _parse_lines(rows["text"], fields, selection).with_columns(rows["line"])
        yield Cells(frame, selection, block.position, block.total)


def _parse_object(text: str) -> dict[str, Any] | None:
    try:
        return _DECODER.decode(text) if text.startswith("{") else None
    except ValueError, RecursionError:
        return None


def _parse_lines(texts: pl.Series, fields: _Fields, selection: Selection) -> pl.DataFrame:
    columns, paths = selection.build_expressions(pl.nth), list(fields.values())
    is_object = texts.str.starts_with("{")

    def parse_with_polars() -> pl.DataFrame:
        data = join_lines(texts.set(~is_object, "{}")).encode()
        table = pl.scan_ndjson(data, schema=dict.fromkeys(fields, pl.String))
        return table.select(**columns).collect()

    if any(len(paths[index]) > 1 for index in selection.columns.values()):
        objects = list(map(_parse_object, texts))
        is_object = pl.Series([row is not None for row in objects], dtype=pl.Boolean)
        frame = _build_table(objects, fields).select(**columns)
    else:
        try:
            frame = parse_with_polars()
        except pl.exceptions.ComputeError:
            # Python's json module writes NaN and Infinity, which are not JSON.
            texts = texts.str.replace_all(_NON_FINITE, '${1}"${2}"${3}')
            is_object &= texts.str.json_path_match("$").is_not_null()
            frame = parse_with_polars()
    return frame.with_columns(error=pl.when(~is_object).then(pl.lit("it is not a JSON object")))
