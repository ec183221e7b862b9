"""Runs from a wide table, as papers print it: tasks down and methods across, or the reverse."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rcrl_modules.report.headings import role_of
from rcrl_modules.report.runs import SCORE_TABLE, WIDE_TABLE, Run, name_key
from rcrl_modules.report.spreadsheet import Sheet
from rcrl_modules.report.suites import ATARI, suite_of
from rcrl_modules.report.task_names import find_task, is_summary, task_key

SCALES = ("random", "human")
SCALE = re.compile(
    r"(?i)(?:(?:avg|average|mean)[\W_]+)?(random|human)"
    r"(?:[\W_]+(?:scores?|agent|policy|play|baseline|expert|avg|average|mean))*\W*"
)
# pandas numbers a repeated heading: std, std.1.
NO_SCORE = re.compile(
    r"(?i)(note|remark|comment)s?|index|id|no\.?|#|n|(.*[\W_])?"
    r"(std[\W_]*(dev|err|error)?|stdev|standard.(deviation|error)|hns|±|\+/?-|\u03c3)\W*(\.\d+)?"
)
# These may end a method's name, so they are a statistic only alone or after another's.
STATISTIC = re.compile(
    r"(?i)(?:(.*?)[ _(]+)?(?:95\W*)?"
    r"(?:sd|sem?|ci(?:\W*95\W*)?(?:[\W_]*(?:low|high|lower|upper))?|err|error|var|variance|min|max|n"
    r"|seeds|runs)\)?(?:\.\d+)?"
)
MEAN = re.compile(r"(?i)(?<=\S)[ _(]+(mean|avg|average)\)?$")
SEED = re.compile(r"(?i)(?:(.*?)[-_ (]+)?seed[-_ =]*0*(\d+)\)?")
SPREAD = re.compile(r"(?<=.)(±|\+/?-|\\pm|\(|\[).*")
BLANK = re.compile(r"(?i)[-:\u2013\u2014\u2212]*|n/?a|nan|#n/a|none|null")


class _Cell(NamedTuple):
    line: int
    method: str
    task: str
    text: str


def read_wide_table(sheet: Sheet, notes: list[str]) -> list[Run]:
    """Adds to `notes` whatever it leaves unread."""
    cells = _score_cells(sheet, list(_cells(sheet)), notes)
    scores = sheet.scores(
        [(line, f"{method} on {task}", text) for line, method, task, text in cells]
    )
    runs, other_scales = [], []
    lines: dict[tuple[str, str], int] = {}
    for (line, method, task, _), score in zip(cells, scores, strict=True):
        if (key := (name_key(method), task_key(task))) in lines:
            if lines[key] == line:
                raise sheet.error(
                    sheet.header_line, f"the column of {method} on {task} comes twice"
                )
            raise sheet.error(line, f"duplicate of line {lines[key]}: {method} on {task}")
        lines[key], source = line, f"{sheet.path}, line {line}"
        if scale := SCALE.fullmatch(method):
            if task in ATARI.scales and score != ATARI.scales[task][SCALES.index(scale[1].lower())]:
                other_scales.append(f"{method} on {task}")
            elif task not in ATARI.scales:
                notes.append(f"{method} is not read as a method, and sets no scale.")
        elif seed := SEED.fullmatch(method):
            name = seed[1] or sheet.path.stem
            runs.append(Run(name, task, seed[2], {0: score}, source, SCORE_TABLE))
        else:
            runs.append(Run(method, task, "mean", {0: score}, source, WIDE_TABLE))
    if not runs:
        raise sheet.error(sheet.header_line, "the table has no score of a method on a task")
    if other_scales:
        notes.append(
            "the standard random and human scores are used, not the table's different ones: "
            f"{', '.join(other_scales)}."
        )
    return runs


def _cells(sheet: Sheet) -> Iterator[_Cell]:
    roles = [role_of(heading) for heading in sheet.header]
    first_named = next(column for column, heading in enumerate(sheet.header) if heading)
    if "task" in roles:
        labels, tasks_across = roles.index("task"), False
    elif roles[first_named] == "method":
        labels, tasks_across = first_named, True
    else:  # The corner is empty.
        labels = max(first_named - 1, 0)
        tasks_across = any(not suite_of(find_task(heading)).is_raw for heading in sheet.header)
    for line, row in sheet.rows:
        for column, (heading, text) in enumerate(zip(sheet.header, row, strict=True)):
            text = SPREAD.sub("", text).strip("*$\u2020\u2021 ")
            is_row_number = not heading and column < labels and text.isdigit()
            if column == labels or is_row_number or BLANK.fullmatch(text):
                continue
            if not heading:
                raise sheet.error(line, f"{text!r} is in column {column + 1}, which has no name")
            if not row[labels]:
                raise sheet.error(line, f"the {'method' if tasks_across else 'task'} is missing")
            method, task = (row[labels], heading) if tasks_across else (heading, row[labels])
            yield _Cell(line, method, task, text)


def _score_cells(sheet: Sheet, cells: list[_Cell], notes: list[str]) -> list[_Cell]:
    """Without summaries, spreads and remarks, and with each task under our name for it."""
    methods = dict.fromkeys(cell.method for cell in cells)
    tasks = dict.fromkeys(cell.task for cell in cells)
    skipped = {cell.task: cell.line for cell in cells if is_summary(cell.task)}
    notes += [f"line {line}: {task} is not read as a task." for task, line in skipped.items()]
    if unread := [*_statistics([*methods]), *_statistics([t for t in tasks if t in sheet.header])]:
        notes.append(f"these hold no method's scores, and are not read: {', '.join(unread)}.")
    return [
        _Cell(line, MEAN.sub("", method) if unread else method, find_task(task), text)
        for line, method, task, text in cells
        if task not in skipped and method not in unread and task not in unread
    ]


def _statistics(names: list[str]) -> Iterator[str]:
    stems = {"", *(name_key(MEAN.sub("", name)) for name in names)}
    for name in names:
        statistic = STATISTIC.fullmatch(name)
        if NO_SCORE.fullmatch(name) or (statistic and name_key(statistic[1] or "") in stems):
            yield name
