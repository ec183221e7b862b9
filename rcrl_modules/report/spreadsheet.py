"""The cells and numbers of a table of scores, as spreadsheets save it."""

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from rcrl_modules.checks import SettingError
from rcrl_modules.report.headings import is_header

UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?")  # What pandas calls an empty heading.
# A mark between digits counts as grouping only if it comes before each three of them.
GROUPED = r"[1-9]\d{{0,2}}(?:[{marks} '\u2019]\d{{3}})+"
NUMBERS = {
    point: re.compile(
        rf"([-+]?(?:{GROUPED.format(marks=other)}|\d*))(?:[{point}](\d*))?([eE][-+]?\d+)?"
    )
    for point, other in (".,", ",.")
}


@dataclass
class Sheet:
    path: Path
    separator: str
    header_line: int
    header: list[str]
    rows: list[tuple[int, list[str]]]  # Each with its line, and as long as the header.

    def error(self, line: int, cause: str) -> SettingError:
        return SettingError(f"{self.path}, line {line}: {cause}")

    def scores(self, cells: list[tuple[int, str, str]]) -> list[float]:
        """Reads (line, whose, text) cells together, since a file has one decimal mark."""
        readings = {point: [_number(text, point) for _, _, text in cells] for point in NUMBERS}
        for (line, whose, text), dot, comma in zip(cells, *readings.values(), strict=True):
            if dot is None and comma is None:
                cause = f"is {text!r}, which is not a finite number" if text else "is missing"
                raise self.error(line, f"the score of {whose} {cause}")
        whole = [values for values in readings.values() if None not in values]
        if not whole:
            (line, _, text), (other_line, _, other) = (
                cells[values.index(None)] for values in readings.values()
            )
            raise self.error(
                line, f"{text!r} has a decimal comma, but {other!r} on line {other_line} a point"
            )
        for (line, _, text), one, another in zip(cells, whole[0], whole[-1], strict=True):
            # Only commas between the cells rule out the countries where 1.234 is over a thousand.
            if one != another and ("," in text or self.separator != ","):
                raise self.error(
                    line,
                    f"{text!r} may mean {one:g} or {another:g}. Save the scores without "
                    "thousands separators, and with more or fewer than three decimals",
                )
        return [value for value in whole[0] if value is not None]


def read_sheet(path: Path) -> Sheet:
    if {".json", ".jsonl"} & {*path.suffixes}:
        raise SettingError(f"{path} is JSON. Save it as CSV, with method,task,seed,env_steps,score")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise SettingError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'") from None
    for separator in ",;\t|":
        rows = _rows(path, text, separator)
        titles: list[tuple[int, list[str]]] = []
        for line, header in rows:
            if is_header(header):
                sheet = Sheet(path, separator, line, header, [])
                _check_titles(sheet, titles)
                return _sheet(sheet, rows)
            titles.append((line, header))
    # Papers leave the corner above the games empty.
    for separator in ",;\t|":
        rows = _rows(path, text, separator)
        for line, header in rows:
            if not header[0]:
                return _sheet(Sheet(path, separator, line, header, []), rows)
    raise SettingError(
        f"{path} has no header. Expected method,task,seed,score and optionally env_steps, or "
        "game and then a column per method, with commas, semicolons or tabs between them"
    )


@lru_cache(maxsize=4096)
def whole_number(text: str) -> int | None:
    """From `100000`, `100,000`, `100.000`, `1e5`, `100000.0` or `100k`."""
    factor = {"k": 10**3, "m": 10**6}.get(text[-1:].lower(), 1)
    readings = [_number(text[:-1].strip() if factor > 1 else text, point) for point in NUMBERS]
    values = [round(value * factor, 6) for value in readings if value is not None]
    # A resampled curve has steps such as 1666666.67. A small fraction is more likely in millions.
    return max((round(v) for v in values if v >= 1000 or (v >= 0 and v % 1 == 0)), default=None)


def _rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = ["" if UNNAMED.fullmatch(cell) else " ".join(cell.split()) for cell in row]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise SettingError(f"{path}, line {line}: {error}. Is a quote left open?") from None


def _check_titles(sheet: Sheet, titles: list[tuple[int, list[str]]]) -> None:
    """Sorting a file can move its header down, and the scores above it are no title."""
    for line, cells in titles:
        is_full = sum(map(bool, cells)) >= sum(map(bool, sheet.header))
        if is_full and any(_number(cell, point) is not None for cell in cells for point in NUMBERS):
            raise sheet.error(line, f"scores come before the header, on line {sheet.header_line}")


def _sheet(sheet: Sheet, rows: Iterator[tuple[int, list[str]]]) -> Sheet:
    width = max(index for index, heading in enumerate(sheet.header) if heading) + 1
    del sheet.header[width:]
    for line, cells in rows:
        if any(cells[width:]):
            raise sheet.error(
                line,
                f"it has more cells than the header's {width}. "
                f"A name or number with {sheet.separator!r} in it needs quotes",
            )
        cells = cells[:width] + [""] * (width - len(cells))
        if cells != sheet.header:  # Joined files repeat it.
            sheet.rows.append((line, cells))
    if not sheet.rows:
        raise sheet.error(sheet.header_line, "there are no scores below the header")
    return sheet


def _number(text: str, point: str) -> float | None:
    match = NUMBERS[point].fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    if match is None:
        return None
    whole, fraction, exponent = match.groups("")
    try:
        value = float(f"{re.sub(r'[^-0-9]', '', whole)}.{fraction}{exponent}")
    except ValueError:  # It has no digits.
        return None
    return value if math.isfinite(value) else None
