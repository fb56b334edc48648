"""Reads each sheet of a workbook into a grid."""

import codecs
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineWorkbook

from gfbacktest.data import limits
from gfbacktest.data.importers.grid import Column, Grid, check_grid_size, transpose_rows
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.errors import make_unknown_name_error

WORKBOOK_SUFFIXES = (".xls", ".xlsx", ".xlsm", ".xlsb", ".ods", ".xml")
XML_NAMESPACE = "urn:schemas-microsoft-com:office:spreadsheet"
TAG_PREFIX = f"{{{XML_NAMESPACE}}}"
XLSX_STYLES = "xl/styles.xml"
PERCENT_STYLE = re.compile(rb'numFmtId="(?:9|10)"|%')  # the built-in formats, or a custom one
# Returns a sheet's rows and the line number of the first row.
type SheetReader = Callable[[], tuple[Iterator[list[str]], int]]


def read_sheets(path: Path, options: ImportOptions) -> Iterator[Grid]:
    """Yield the sheet that `options` names, or else every sheet."""
    size, sheet_name, xlsx_styles = path.stat().st_size, options.sheet, None
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if XLSX_STYLES in archive.namelist() and size <= limits.MAX_WORKBOOK_BYTES:
                xlsx_styles = archive.read(XLSX_STYLES)
    limits.check_limit(size, limits.MAX_WORKBOOK_BYTES, f"bytes in {path.name} once unzipped")
    has_percent_style = bool(PERCENT_STYLE.search(xlsx_styles or b""))
    scales_percent = options.reads_displayed_percent and has_percent_style
    with path.open("rb") as file:
        is_xml = XML_NAMESPACE.encode() in file.read(4096)
    readers = _open_xml_workbook(path) if is_xml else _open_binary_workbook(path, scales_percent)
    if sheet_name is not None and sheet_name not in readers:
        raise make_unknown_name_error("sheet", sheet_name, readers)
    for name in [sheet_name] if sheet_name else readers:
        rows, first_line = readers[name]()
        arrays, field_counts = transpose_rows(rows, path.name)
        line_numbers = np.arange(len(field_counts)) + first_line
        field_counts[:] = len(arrays)
        source = f"{path.name} [{name}]" if len(readers) > 1 else path.name
        grid = Grid(source, name, [*map(Column, arrays)], line_numbers, field_counts)
        yield replace(grid, may_hide_percent=xlsx_styles is None)


def _open_binary_workbook(path: Path, scales_percent: bool) -> dict[str, SheetReader]:
    with path.open("rb") as file:  # detects .xls or .xlsx from the content, not the extension
        workbook = CalamineWorkbook.from_filelike(file)

    def read_sheet(name: str) -> tuple[Iterator[list[str]], int]:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        check_grid_size(sheet.height, sheet.width, path.name, limits.MAX_RAGGED_CELLS)
        cells, (first_row, first_column) = sheet.to_python(), sheet.start or (0, 0)
        for row, column, text in _iter_percent_cells(path, name) if scales_percent else ():
            cells[row - first_row][column - first_column] = text
        return ([_format_cell(cell) for cell in row] for row in cells), first_row + 1

    return {name: partial(read_sheet, name) for name in workbook.sheet_names}


def _iter_percent_cells(path: Path, sheet_name: str) -> Iterator[tuple[int, int, str]]:
    """Yield the row, column and displayed text of each percentage, which calamine cannot tell."""
    import openpyxl

    with path.open("rb") as file:
        sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[sheet_name]
        sheet.reset_dimensions()  # some writers state wrong ones
        for cell in chain.from_iterable(sheet.iter_rows()):
            # A quoted or escaped percent sign is a literal, and does not scale the value.
            is_number = type(cell.value) in (int, float)
            if is_number and "%" in re.sub(r'".*?"|\\.', "", cell.number_format):
                percent = f"{Decimal(repr(cell.value)).scaleb(2):f}"
                yield cell.row - 1, cell.column - 1, f"{_pad_decimals(percent)}%"


def _open_xml_workbook(path: Path) -> dict[str, SheetReader]:
    """Open Excel 2003 XML, which fund sites serve as .xls, often with an unescaped ampersand."""
    from lxml import etree

    content = path.read_bytes().lstrip(codecs.BOM_UTF8 + b" \r\n")
    root = etree.fromstring(content, etree.XMLParser(recover=True, resolve_entities=False))
    if root is None or not content.rstrip().endswith(b"Workbook>"):
        raise OSError("it is truncated")

    def read_sheet(sheet: Any) -> tuple[Iterator[list[str]], int]:
        return (_read_xml_row(row, path.name) for row in sheet.iter(f"{TAG_PREFIX}Row")), 1

    sheets = root.iter(f"{TAG_PREFIX}Worksheet")
    return {sheet.get(f"{TAG_PREFIX}Name", ""): partial(read_sheet, sheet) for sheet in sheets}


def _read_xml_row(row: Any, file_name: str) -> list[str]:
    cells: list[str] = []
    column_number = 0
    for cell in row.iter(f"{TAG_PREFIX}Cell"):
        column_number = int(cell.get(f"{TAG_PREFIX}Index", column_number + 1))
        limits.check_limit(column_number, limits.MAX_COLUMN_COUNT, f"columns in {file_name}")
        data = cell.find(f"{TAG_PREFIX}Data")
        text = "" if data is None else "".join(data.itertext())
        if data is not None and data.get(f"{TAG_PREFIX}Type") == "Number":
            text = _pad_decimals(text)
        cells += [""] * (column_number - 1 - len(cells)) + [text]
        column_number += int(cell.get(f"{TAG_PREFIX}MergeAcross", 0))
    return cells


def _format_cell(cell: object) -> str:
    return _pad_decimals(repr(cell).removesuffix(".0")) if isinstance(cell, float) else str(cell)


def _pad_decimals(number: str) -> str:
    """Append a zero to exactly three decimals, so that 1.234 cannot be read as 1234."""
    return number + "0" if number[-4:-3] == "." and "e" not in number.lower() else number
