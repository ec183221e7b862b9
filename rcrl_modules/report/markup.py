"""Tables as Markdown and CSV, in which a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterable
from typing import NamedTuple


class Bold(str):
    """A cell to set in bold."""


class Table(NamedTuple):
    header: list[str]
    body: list[list[str]]
    footer: list[list[str]]
    caption: str


def markdown_text(text: str) -> str:
    text = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Not every dialect has a backslash escape for these, but all of them have entities.
    text = re.sub(r"[|~$]", lambda match: f"&#{ord(match[0])};", text)
    # An underscore inside a word is plain, and most task names have one.
    text = re.sub(r"[\\`*\[\]]|(?<![^\W_])_|_(?![^\W_])|^[-+#]", r"\\\g<0>", text)
    return re.sub(r"^(\d+)([.)])(?= )", r"\1\\\2", text)  # Or a note would start a list.


def markdown_table(table: Table) -> str:
    def cell(text: str) -> str:
        # No list can start in a cell, so a negative number needs no escape.
        escaped = re.sub(r"^\\-", "-", markdown_text(text))
        return f"**{escaped}**" if isinstance(text, Bold) else escaped

    rows = [list(map(cell, row)) for row in [table.header, *table.body, *table.footer]]
    rows.insert(1, [":--"] + ["--:"] * (len(table.header) - 1))
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", markdown_text(table.caption)])


def csv_table(header: str, rows: Iterable[Iterable[str | float | None]]) -> str:
    def cell(value: str | float | None) -> str | float | None:
        if isinstance(value, float):
            return f"{value:.10g}"
        # A spreadsheet would run these as formulas.
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@")) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return f"{header}\n{text.getvalue()}"
