"""A file of separate texts: plain lines, CSV or JSON Lines."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fast_tts.errors import InputError
from fast_tts.text.decoding import LARGEST_TEXT, read_text_file

_COLUMNS = {"text": "text", "name": "name", "speaker": "speaker", "voice": "speaker", "language": "language"}
_MOST_TITLE_LINES = 20  # Above a table's header.


class Row(NamedTuple):
    """One text. `problem` says why a row cannot be used."""

    line: int
    text: str = ""
    name: str | None = None
    speaker: str | None = None
    language: str | None = None
    problem: str | None = None


def read_batch_file(path: str | os.PathLike[str], encoding: str | None) -> list[Row]:
    file = Path(os.path.expanduser(path))
    kind = file.suffix.lower()
    if kind in (".xlsx", ".xls", ".ods", ".json"):
        raise InputError(f"cannot read {file}: save it as CSV, or as JSON Lines in a .jsonl file")
    text = read_text_file(file, encoding)
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if kind in (".csv", ".tsv"):
        rows = list(_table_rows(text, file))
    else:
        rows = [(_json_row if kind in (".jsonl", ".ndjson") else Row)(*line) for line in lines]
    if not rows:
        raise InputError(f"nothing to say: {file} has no texts")
    return rows


def rows_of(values: Iterable[object]) -> list[Row]:
    """Return the rows of strings, or of dicts with a file's columns."""
    return [
        _row(n, each if isinstance(each, Mapping) else {"text": each}) for n, each in enumerate(values, 1)
    ]


def _json_row(number: int, line: str) -> Row:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        return Row(number, problem=f"it is not JSON ({error})")
    return _row(number, value if isinstance(value, dict) else {"text": value})


def _row(number: int, cells: Mapping[str, object]) -> Row:
    fields = {}
    for key, value in cells.items():
        if (column := _COLUMNS.get(key.strip().lower())) and value is not None:
            if not isinstance(value, str | int) or isinstance(value, bool):
                return Row(number, problem=f"its {column} is not a string")
            fields[column] = str(value).strip()
    return Row(number, **{column: value for column, value in fields.items() if value})


def _table_rows(text: str, file: Path) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), LARGEST_TEXT))
    lines = text.split("\n", _MOST_TITLE_LINES)
    start, delimiter = _find_header(lines[:_MOST_TITLE_LINES], file)
    reader = csv.reader(
        io.StringIO("\n".join(lines[start:])), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    number = start + 1
    try:
        header = next(reader)
        number += 1
        for cells in reader:
            if any(map(str.strip, cells[len(header) :])):
                yield Row(
                    number,
                    problem=f"it has more cells than the header; put quotes around a text with {delimiter!r}",
                )
            elif any(map(str.strip, cells)) and cells != header:
                yield _row(number, dict(zip(header, cells, strict=False)))
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {number}: a quotation mark is out of place ({error})") from error


def _find_header(lines: list[str], file: Path) -> tuple[int, str]:
    """Its line's index, and the delimiter."""
    for index, line in enumerate(lines):
        for delimiter in "\t,;|" if file.suffix.lower() == ".tsv" else ",;\t|":
            if "text" in (cell.strip(' "\xa0').lower() for cell in line.split(delimiter)):
                return index, delimiter
    raise InputError(
        f"{file} needs a header row with a column named text; the others are name, speaker and language"
    )
