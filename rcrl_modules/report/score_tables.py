"""Runs from a score table (a row per evaluation) or a wide table (a column per method)."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from rcrl_modules.checks import SettingError
from rcrl_modules.report.runs import SCORE_TABLE, WIDE_TABLE, Run, name_key
from rcrl_modules.report.spreadsheet import Sheet, heading_key, read_sheet, whole_number
from rcrl_modules.report.suites import ATARI, find_task

REQUIRED = ("method", "task", "seed", "score")
OPTIONAL = ("env_steps", "preset")
SCALE_COLUMNS = ("random", "human")
REMARKS_COLUMN = re.compile(r"(?i)(note|remark|comment)s?")
SUMMARY_ROW = re.compile(r"(?i)\b(median|mean|average|total|iqm|optimality|superhuman)\b")


def read_table(path: Path, notes: list[str]) -> list[Run]:
    """Adds to `notes` whatever it leaves unread."""
    sheet = read_sheet(path)
    keys = [heading_key(heading) for heading in sheet.header]
    is_long = bool({*keys} & ({*REQUIRED, *OPTIONAL} - {"task"}))
    # Punctuation is part of a method's name: RCRL+ is not RCRL.
    names = [
        key if key in REQUIRED + OPTIONAL else name_key(heading)
        for key, heading in zip(keys, sheet.header, strict=True)
    ]
    for name, heading in zip(names, sheet.header, strict=True):
        if name and names.count(name) > 1:
            raise sheet.error(sheet.header_line, f"the column {heading!r} comes twice")
    return (_read_long if is_long else _read_wide)(sheet, names, notes)


def _read_long(sheet: Sheet, names: list[str], notes: list[str]) -> list[Run]:
    if missing := [name for name in REQUIRED if name not in names]:
        raise sheet.error(
            sheet.header_line,
            f"no column is named {' or '.join(missing)}. The header has: {', '.join(sheet.header)}",
        )
    columns = {name: names.index(name) for name in REQUIRED + OPTIONAL if name in names}
    if unread := [
        h for h, name in zip(sheet.header, names, strict=True) if h and name not in columns
    ]:
        notes.append(f"{sheet.path}: these columns are not read: {', '.join(unread)}.")
    scores = sheet.scores(
        [
            (line, row[columns["method"]] or "this row", row[columns["score"]])
            for line, row in sheet.rows
        ]
    )
    runs: dict[tuple[str, ...], Run] = {}
    lines: dict[tuple[tuple[str, ...], int], int] = {}
    for (line, row), score in zip(sheet.rows, scores, strict=True):
        cells = {name: row[index] for name, index in columns.items()}
        for name in ("method", "task", "seed"):
            if not cells[name]:
                raise sheet.error(line, f"the {name} is missing")
        method, task = cells["method"], _task(sheet, line, cells["task"])
        seed, preset = _seed(cells["seed"]), cells.get("preset", "").lower()
        env_steps = whole_number(cells.get("env_steps", "0"))
        if env_steps is None:
            raise sheet.error(line, f"env_steps must be a whole number; got {cells['env_steps']!r}")
        key = name_key(method), task, seed, preset
        if (first := lines.setdefault((key, env_steps), line)) != line:
            at = f", at {env_steps:,} env_steps" if "env_steps" in cells else ""
            raise sheet.error(line, f"duplicate of line {first}: {method}, {task}, seed {seed}{at}")
        if key not in runs:
            source = f"{sheet.path}, line {line}"
            runs[key] = Run(method, task, seed, {}, source, SCORE_TABLE, preset=preset or None)
        runs[key].curve[env_steps] = score
    _infer_budgets(list(runs.values()))
    return list(runs.values())


def _infer_budgets(runs: list[Run]) -> None:
    """A table states no budget, so it is where a run ends.

    The exception is a curve that ends alone, before another seed's: that run is unfinished.
    """
    groups = defaultdict(list)
    for run in runs:
        groups[name_key(run.method), run.task, run.preset].append(run)
    for group in groups.values():
        ends = Counter(run.end for run in group)
        for run in group:
            is_cut_short = ends[run.end] == 1 and (len(run.curve) > 1 or run.end == 0)
            run.budget = (max(ends) if is_cut_short else run.end) or None


def _read_wide(sheet: Sheet, names: list[str], notes: list[str]) -> list[Run]:
    task_column = names.index("task")
    lines: dict[str, int] = {}
    cells, places = [], []
    for line, row in sheet.rows:
        if SUMMARY_ROW.search(row[task_column]):
            notes.append(f"{sheet.path}, line {line}: {row[task_column]} is not read as a task.")
            continue
        task = _task(sheet, line, row[task_column])
        if (first := lines.setdefault(task, line)) != line:
            raise sheet.error(line, f"duplicate of line {first}: {task}")
        for column, (heading, text) in enumerate(zip(sheet.header, row, strict=True)):
            if text and not heading:
                raise sheet.error(line, f"{text!r} is in column {column + 1}, which has no name")
            if heading and column != task_column and not REMARKS_COLUMN.fullmatch(heading):
                cells.append((line, f"{heading} on {task}", text.partition("±")[0].strip()))
                places.append((line, heading, task))
    runs, other_scales = [], []
    for (line, heading, task), score in zip(places, sheet.scores(cells), strict=True):
        if heading.lower() not in SCALE_COLUMNS:
            runs.append(
                Run(heading, task, "mean", {0: score}, f"{sheet.path}, line {line}", WIDE_TABLE)
            )
        elif (
            task in ATARI.scales
            and score != ATARI.scales[task][SCALE_COLUMNS.index(heading.lower())]
        ):
            other_scales.append(f"{heading} on {task}")
    if not runs:
        raise sheet.error(sheet.header_line, "the table has no score of a method on a task")
    if other_scales:
        notes.append(
            f"{sheet.path}: the standard random and human scores are used, not the table's "
            f"different ones: {', '.join(other_scales)}."
        )
    return runs


def _task(sheet: Sheet, line: int, name: str) -> str:
    if not name:
        raise sheet.error(line, "the task is missing")
    try:
        return find_task(name)
    except SettingError as error:
        known = "Atari-100k's 26 games and the DeepMind Control tasks can be reported"
        raise sheet.error(line, f"{error}. {known}") from None


def _seed(text: str) -> str:
    """A label, in which 1, 01 and 1.0 are the same."""
    number = re.fullmatch(r"0*(\d+)([.,]0{1,2})?", text)
    return number[1] if number else text.casefold()
