"""Spreadsheets."""

import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from calibrant._base.errors import InputError, option
from calibrant._base.wording import listed, quoted
from calibrant.io.files import Data, check_archive, check_unpacked, opened
from calibrant.io.options import ReadOptions
from calibrant.io.tables.source import Batch, Source
from calibrant.io.tables.text import SAMPLE_ROWS, find_grid, wanted_names

# A filled cell beyond column Z or row 999.
_FAR_CELL = re.compile(rb' r="(?=[A-Z]{2}|[A-Z]\d{4})([A-Z]{1,7})(\d{1,10})"[^>/]*>')
# A formula's column, and its stored result.
_FORMULA = re.compile(rb'<c r="([A-Z]+)\d+"[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v>([^<]*))?')
_CELL_BYTES = 32


def _column_number(letters: bytes) -> int:
    return int(sum((letter - 64) * 26**k for k, letter in enumerate(reversed(letters))))


def _check_extent(data: Data) -> None:
    """A sheet is held as one rectangle, which a single stray cell can stretch over billions."""
    with opened(data) as file:
        if not zipfile.is_zipfile(file):
            return
        archive = zipfile.ZipFile(file)
        for sheet in (name for name in archive.namelist() if "worksheets/" in name and name.endswith(".xml")):
            if cells := _FAR_CELL.findall(archive.read(sheet)):
                letters = max({column for column, _ in cells}, key=lambda column: (len(column), column))
                columns = _column_number(letters)
                rows = max(int(row) for row in {row for _, row in cells})
                remedy = f"Its cells reach column {letters.decode()} and row {rows:,}. Delete any stray ones."
                check_unpacked(_CELL_BYTES * columns * rows, data, remedy)


def _uncalculated(data: Data, sheet: str) -> set[int]:
    """The columns, from 0, whose formulas have no result. Libraries store none, or 0, and ask for a calculation."""
    with opened(data) as file:
        if not zipfile.is_zipfile(file) or "xl/workbook.xml" not in (archive := zipfile.ZipFile(file)).namelist():
            return set()
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{n}")) for n in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        if not any(item.get("fullCalcOnLoad") in ("1", "true") for item in book):
            return set()
        ids = next(item.attrib.values() for item in book.iterfind(".//{*}sheet") if item.get("name") == sheet)
        target = next(link.attrib["Target"] for link in links if link.get("Id") in ids)
        found = set(_FORMULA.findall(archive.read(target[1:] if target.startswith("/") else f"xl/{target}")))
    calculated = {column for column, result in found if result not in (b"", b"0")}
    return {_column_number(column) - 1 for column, _ in found if column not in calculated}


def cell_text(value: object) -> str:
    """A workbook holds every number as a float. Its text here loses no digit, and 7 stays 7."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _rows(sheet: Any) -> Iterator[list[str]]:
    return ([cell_text(value) for value in row] for row in sheet.iter_rows()) if sheet.height else iter(())


def open_workbook(path: Path, data: Data, options: ReadOptions) -> Source:
    from python_calamine import CalamineWorkbook

    check_archive(data)
    _check_extent(data)
    with opened(data) as file, CalamineWorkbook.from_filelike(file) as workbook:
        names = workbook.sheet_names
        may_be_of_other_file = len(names) == 1 and options.label_file is not None
        if options.sheet is not None and options.sheet not in names and not may_be_of_other_file:
            raise InputError(f"there is no sheet {quoted(options.sheet)}", f"The sheets are {listed(names)}.")
        chosen = [options.sheet] if options.sheet in names else names
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in chosen}
    samples = {name: list(islice(_rows(sheet), SAMPLE_ROWS)) for name, sheet in sheets.items() if sheet.height}
    likely = [name for name, rows in samples.items() if any(wanted_names(row, options) for row in rows)] or [*samples]
    if len(likely) > 1:
        raise InputError(
            f"the sheets {listed(likely)} could each hold the predictions", f"Choose one with {option('sheet')}."
        )
    grid = find_grid(path, samples[likely[0]] if likely else [], options)
    sheet, uncalculated = sheets[likely[0]], _uncalculated(data, likely[0])

    def load(names: Sequence[str], _: Collection[str]) -> Batch:
        first = (sheet.start or (0, 0))[1]
        if empty := [name for k, name in enumerate(grid.names, first) if k in uncalculated and name in names]:
            remedy = "Open the workbook in a spreadsheet program and save it, or write values in place of formulas."
            raise InputError(f"the formulas in column {quoted(empty[0])} were never calculated", remedy)
        return grid.batch(grid.frame(_rows(sheet)), names)

    return Source(path, grid.names, load, grid.repeated)
