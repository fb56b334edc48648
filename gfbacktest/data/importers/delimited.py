"""Reads delimited text into a grid."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gfbacktest.data import limits
from gfbacktest.data.importers.cells import TEXT, match_cells
from gfbacktest.data.importers.dates import ANY_DATE
from gfbacktest.data.importers.grid import (
    HEAD_ROW_COUNT,
    Column,
    Grid,
    check_grid_size,
    transpose_rows,
)
from gfbacktest.data.importers.headers import is_date_name
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.parquet import open_native_file
from gfbacktest.errors import UserError

DELIMITERS = "\t;|, "  # by priority: the last two also occur inside numbers and dates
# The regions in which titles and footers may have another field count than the table.
PREAMBLE_LINE_COUNT, FOOTER_BYTES = 30, 4096
BLOCK_BYTES = 1 << 24
QUOTED_DECIMAL_COMMA = r'"[^\d",]{0,4}[\d. ]*\d,(\d\d?|\d{4,})[^\d",]{0,4}"'


@dataclass(frozen=True)
class Chunk:
    """Consecutive parsed rows of a file."""

    columns: list[pa.Array]
    field_counts: np.ndarray
    line_counts: np.ndarray  # more than 1 for a row with a quoted line break


def read_delimited(path: Path, options: ImportOptions) -> Grid:
    encoding, byte_count = options.encoding, path.stat().st_size
    with path.open(encoding=encoding, newline="") as file:
        head = list(islice(iter(lambda: file.readline(limits.MAX_LINE_LENGTH), ""), HEAD_ROW_COUNT))
        line_length = max(map(len, head), default=0) + 1
        limits.check_limit(line_length, limits.MAX_LINE_LENGTH, "characters in a line")
        delimiter = _detect_delimiter(head) if options.has_dates else _detect_by_field_count(head)
        has_formulas = any('="' in line for line in head)
        preamble = _add_row_name_header(head[:PREAMBLE_LINE_COUNT], delimiter)
        if byte_count > 2 * limits.MAX_FILE_CELLS:  # a smaller file is cheaper to parse than count
            _check_cell_count(file, delimiter, limits.MAX_FILE_CELLS, f"cells in {path.name}")
        is_long_utf8 = len(head) == HEAD_ROW_COUNT and "utf-8" in codecs.lookup(encoding).name
        is_fast = is_long_utf8 and not has_formulas
        chunks = _parse_long_file(path, head, preamble, delimiter) if is_fast else None
        if chunks is None:
            if byte_count > limits.MAX_RAGGED_CELLS:
                description = f"cells in {path.name}, whose rows differ in length"
                _check_cell_count(file, delimiter, limits.MAX_RAGGED_CELLS, description)
            file.seek(0)
            lines: Iterable[str] = chain(preamble, islice(file, len(preamble), None))
            if has_formulas:
                lines = (_unwrap_formulas(line, delimiter) for line in lines)
            chunks = [_parse_lines(lines, delimiter, path.name)]
    dated_lines = [line for line in head if line.lstrip("\"' ")[:1].isdigit()]
    data_lines = dated_lines if dated_lines and options.has_dates else head
    comma_evidence = '"' if options.has_dates else QUOTED_DECIMAL_COMMA
    has_point = delimiter == "," and not any(re.search(comma_evidence, line) for line in data_lines)
    line_counts = np.concatenate([chunk.line_counts for chunk in chunks])
    field_counts = np.concatenate([chunk.field_counts for chunk in chunks])
    column_count = int(field_counts.max(initial=0))
    check_grid_size(len(field_counts), column_count, path.name, limits.MAX_FILE_CELLS)
    line_numbers = line_counts.cumsum() - line_counts + 1
    columns = _concatenate_chunks(chunks)
    return Grid(path.name, path.stem, columns, line_numbers, field_counts, has_point)


def _check_cell_count(file: io.TextIOWrapper, delimiter: str, limit: int, description: str) -> None:
    file.seek(0)
    blocks = iter(lambda: file.read(BLOCK_BYTES), "")
    cell_count = sum(block.count(delimiter) + block.count("\n") for block in blocks)
    limits.check_limit(cell_count, limit, description)


def _detect_delimiter(head: list[str]) -> str:
    """Return the first delimiter that isolates a date in over half as many lines as the best."""
    sample = head[:PREAMBLE_LINE_COUNT] + head[PREAMBLE_LINE_COUNT::10]

    def count_dated_lines(delimiter: str) -> int:
        rows = [line.split(delimiter, 100) for line in sample if delimiter in line]
        # Adjacent pairs are tested too, because a quoted date may contain the delimiter.
        cells = [row + [delimiter.join(row[i : i + 2]) for i in range(3)] for row in rows]
        lists = pa.array(cells, pa.list_(TEXT))
        is_date = match_cells(pc.utf8_trim(lists.flatten(), "=\"' \r\n"), ANY_DATE)
        return len(np.unique(lists.value_parent_indices().to_numpy()[is_date]))

    candidates = [mark for mark in DELIMITERS if any(mark in line for line in sample)]
    if len(candidates) == 1 and candidates != [" "]:
        return candidates[0]
    counts = {delimiter: count_dated_lines(delimiter) for delimiter in candidates}
    if not any(counts.values()):  # no single cell is a date, so use a line from the middle
        return next((mark for mark in candidates if mark in head[len(head) // 2]), ",")
    return next(mark for mark, count in counts.items() if 2 * count > max(counts.values()))


def _detect_by_field_count(head: list[str]) -> str:
    """Return the first delimiter that gives the most lines an equal number of fields."""

    def count_equal_lines(delimiter: str) -> int:
        counts = Counter(re.sub('"[^"]*"', "", line).count(delimiter) for line in head)
        return max((counts[field_count] for field_count in counts if field_count), default=0)

    best = max(DELIMITERS.strip(" "), key=count_equal_lines)
    return best if count_equal_lines(best) else " "


def _unwrap_formulas(line: str, delimiter: str) -> str:
    """Unwrap ="007", which exporters write to stop a spreadsheet from converting a cell."""
    start = f"(^|{re.escape(delimiter)})"
    return re.sub(f'{start}="', r'\1"', re.sub(f'{start}"=""(.*?)"""', r'\1"\2"', line))


def _add_row_name_header(lines: list[str], delimiter: str) -> list[str]:
    """Insert the empty header cell that R's write.table omits above the row names."""
    if not lines or not (lines[0].startswith('"') or delimiter.isspace()):
        return lines
    rows = csv.reader(map(str.strip, lines), delimiter=delimiter, skipinitialspace=True)
    try:
        header, *body = filter(None, rows)
    except ValueError, csv.Error:
        return lines
    if {len(row) for row in body} != {len(header) + 1}:
        return lines
    is_date = match_cells(pa.array(body[0], TEXT), ANY_DATE)
    if (is_date[0] and not is_date_name(header[0])) or (body[0][0].isdigit() and is_date[1]):
        return [f'""{delimiter}{lines[0].lstrip(" ")}', *lines[1:]]
    return lines


def _parse_lines(lines: Iterable[str], delimiter: str, file_name: str) -> Chunk:
    lines = map(str.strip, lines) if delimiter == " " else lines
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    end_lines = [0]

    def iter_rows() -> Iterator[list[str]]:
        try:
            for row in reader:
                end_lines.append(reader.line_num)
                yield row
        except csv.Error as error:
            cause = f"a quote is unclosed or misplaced ({error}). Correct the line."
            raise UserError(f"{file_name}, line {end_lines[-1] + 1}: {cause}") from error

    return Chunk(*transpose_rows(iter_rows(), file_name), np.diff(end_lines))


def _parse_long_file(
    path: Path, head: list[str], preamble: list[str], delimiter: str
) -> list[Chunk] | None:
    """Parse the body with pyarrow, and only the preamble and footer with the slower csv module.

    Return None if the body is irregular. The csv module then parses it or reports the error.
    """
    if delimiter == " " or any(f'{delimiter} "' in line for line in head):
        return None
    with open_native_file(path) as file:
        has_bom = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        preamble_text = "".join(head[:PREAMBLE_LINE_COUNT]).removeprefix("\ufeff")
        start = has_bom * len(codecs.BOM_UTF8) + len(preamble_text.encode())
        file.seek(max(start, file.size() - FOOTER_BYTES))
        footer = file.read().partition(b"\n")[2]
        stream = file.get_stream(start, file.size() - len(footer) - start)
        try:
            body = _parse_regular_rows(stream, head[PREAMBLE_LINE_COUNT], delimiter)
            first = _parse_lines(preamble, delimiter, path.name)
            last = _parse_lines(io.StringIO(footer.decode(), newline=""), delimiter, path.name)
        except pa.ArrowInvalid, UserError:
            return None
    return [first, body, last] if body else None


def _parse_regular_rows(stream: pa.NativeFile, first_line: str, delimiter: str) -> Chunk | None:
    field_count = len(next(csv.reader([first_line], delimiter=delimiter), ()))
    if not 1 < field_count <= limits.MAX_COLUMN_COUNT:
        return None
    names = [str(index) for index in range(field_count)]
    table = pyarrow.csv.read_csv(
        stream,
        pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES),
        pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
    )
    row_count, columns = len(table), table.columns
    del table
    for index, column in enumerate(columns):
        cells = column.combine_chunks()
        content = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
        # A column with no whitespace, quote or non-ASCII byte needs no trimming.
        if len(content) and (content.min() <= ord('"') or content.max() > ord("~")):
            if np.isin(content[content <= ord('"')], list(b'\r\n"')).any():
                return None  # the csv module validates quoting more strictly
            cells = pc.utf8_trim_whitespace(cells)
        columns[index] = cells
    return Chunk(columns, np.full(row_count, field_count, np.int32), np.ones(row_count, np.int32))


def _concatenate_chunks(chunks: list[Chunk]) -> list[Column]:
    """Concatenate the chunks by column, consuming them to avoid a second copy in memory."""

    def pop_column(chunk: Chunk) -> pa.Array:
        return chunk.columns.pop(0) if chunk.columns else pa.repeat("", len(chunk.field_counts))

    column_count = max(len(chunk.columns) for chunk in chunks)
    return [Column(pa.concat_arrays([*map(pop_column, chunks)])) for _ in range(column_count)]
