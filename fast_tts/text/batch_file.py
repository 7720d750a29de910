"""A file of separate texts: plain lines, a table, or JSON Lines."""

import csv
import io
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fast_tts.errors import InputError
from fast_tts.text.decoding import LARGEST_TEXT, decode, read_bytes

logger = logging.getLogger(__name__)

_OPTIONS = ("speaker", "language", "instruct", "speed", "seed")
_COLUMNS = {name: name for name in ("text", "name", *_OPTIONS)} | {"voice": "speaker"}
_MOST_TITLE_LINES = 20  # Above a table's header.
_FENCE = re.compile(r"(?m)^```\w* *$")  # Around a table that was copied from a chat.

Record = tuple[int, Mapping[Any, object] | str]  # A line's number, with its cells or else its problem.


class Row(NamedTuple):
    """One text. `problem` says why a row cannot be used."""

    line: int
    text: str = ""
    name: str | None = None
    speaker: str | None = None
    language: str | None = None
    instruct: str | None = None
    speed: float | None = None
    seed: int | None = None
    problem: str | None = None

    def checked_text(self) -> str:
        if self.problem:
            raise InputError(self.problem)
        return self.text

    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OPTIONS}


def read_batch_file(path: str | os.PathLike[str], encoding: str | None) -> list[Row]:
    from w3lib.encoding import read_bom  # Late, so that speaking a string does not wait for it.

    file = Path(os.path.expanduser(path))
    kind = file.suffix.lower()
    if kind in (".xlsx", ".xls", ".ods", ".json"):
        raise InputError(f"cannot read {file}: save it as CSV, or as JSON Lines in a .jsonl file")
    stated = read_bom(data := read_bytes(file))[0]
    text = decode(data, encoding or stated, str(file))
    text = _FENCE.sub("", text) if _FENCE.match(text) else text
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    is_table = kind in (".csv", ".tsv") or (stated or "").startswith("utf-16")  # Excel's "Unicode Text".
    if kind in (".jsonl", ".ndjson"):
        return _rows((_json_record(*line) for line in lines), file)
    if header := _find_header(text, ",;\t|" if kind == ".csv" else "\t,;|", 1 if is_table else 2):
        return _rows(_table_records(text, *header, file), file)
    if kind in (".csv", ".tsv"):
        others = ", ".join(("name", *_OPTIONS))
        raise InputError(f"{file} needs a header row with a column named text; the others are {others}")
    return _rows(((number, {"text": line}) for number, line in lines), file)


def rows_of(values: Iterable[object]) -> list[Row]:
    """Return the rows of strings, or of dicts with a file's columns."""
    if isinstance(values, bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(
            f"texts must be a file, or a list of strings or of dicts, not {type(values).__name__}"
        )
    cells = (value if isinstance(value, Mapping) else {"text": value} for value in values)
    return _rows(enumerate(cells, 1), "the batch")


def _rows(records: Iterable[Record], source: object) -> list[Row]:
    rows, unused = [], dict[str, None]()
    for number, cells in records:
        rows.append(Row(number, problem=cells) if isinstance(cells, str) else _row(number, cells))
        for key, value in () if isinstance(cells, str) else cells.items():
            if value not in (None, "") and not _column(key):
                unused[f"{key!r:.40}"] = None
    if not rows:
        raise InputError(f"nothing to say: {source} has no texts")
    if unused:
        logger.warning(
            "not used: %.200s; the columns are %s", ", ".join(unused), ", ".join(Row._fields[1:-1])
        )
    return rows


def _column(key: object) -> str | None:
    return _COLUMNS.get(str(key).strip(' "\xa0').lower())


def _row(number: int, cells: Mapping[Any, object]) -> Row:
    fields: dict[str, Any] = {}
    for key, value in cells.items():
        if not (column := _column(key)) or value is None or not str(value).strip():
            continue
        if not isinstance(value, str | int | float) or isinstance(value, bool):
            fields["problem"] = f"its {column} is neither a string nor a number"
            continue
        written = str(value).strip()
        try:
            if column == "speed":  # Many spreadsheets write a decimal comma.
                fields[column] = float(written.replace(",", "."))
            elif column == "seed":
                fields[column] = int(written.removesuffix(".0"))
            else:
                fields[column] = written
        except ValueError:
            fields["problem"] = f"its {column} is not a number: {written!r:.40}"
    return Row(number, **fields)


def _json_record(number: int, line: str) -> Record:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        return number, f"it is not JSON ({error})"
    return number, value if isinstance(value, dict) else {"text": value}


def _find_header(text: str, delimiters: str, fewest_columns: int) -> tuple[int, str] | None:
    """Return the index of the line that names the most columns, and its delimiter."""
    best, header = (0, 0), None
    for index, line in enumerate(text.split("\n", _MOST_TITLE_LINES)[:_MOST_TITLE_LINES]):
        for delimiter in delimiters:
            cells = [cell for cell in line.split(delimiter) if cell.strip()]
            known = set(filter(None, map(_column, cells)))
            columns = len(cells) if delimiter == "\t" else len(known)  # Prose has commas, but seldom tabs.
            if "text" in known and columns >= fewest_columns and (len(known), len(cells)) > best:
                best, header = (len(known), len(cells)), (index, delimiter)
    return header


def _table_records(text: str, start: int, delimiter: str, file: Path) -> Iterator[Record]:
    (_, header), *rows = _split_table(text.split("\n", start)[-1], start, delimiter, file)
    names = [cell.strip().lower() for cell in header]
    for number, cells in rows:
        if any(map(str.strip, cells[len(header) :])):
            yield number, f"it has more cells than the header; put quotes around a text with {delimiter!r}"
        elif any(map(str.strip, cells)) and [cell.strip().lower() for cell in cells] != names:
            yield number, dict(zip(header, cells, strict=False))


def _split_table(text: str, start: int, delimiter: str, file: Path) -> list[tuple[int, list[str]]]:
    """Spreadsheets quote the cells of a TSV file as in CSV. Most programs write a quotation mark as it is."""
    csv.field_size_limit(max(csv.field_size_limit(), LARGEST_TEXT))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, number, is_tsv = [], start + 1, delimiter == "\t"
    try:
        for cells in reader:
            rows.append((number, cells))
            number = start + reader.line_num + 1
        joined = [(line, cell) for line, cells in rows for cell in cells if "\n" in cell]
        if is_tsv and joined and len(rows[0][1]) == 1:
            raise InputError(
                f"{file}, line {joined[0][0]}: a quotation mark ends on a later line, so this is one text or "
                "several; add a name column, or save the file as CSV"
            )
        if not (is_tsv and any("\t" in cell for _, cell in joined)):
            return rows
    except csv.Error as error:
        if not is_tsv:
            raise InputError(f"{file}, line {number}: a quotation mark is out of place ({error})") from error
    return [(number, line.split("\t")) for number, line in enumerate(text.split("\n"), start + 1)]
