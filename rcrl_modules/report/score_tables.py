"""Runs from a score table, which has a row per run or per evaluation."""

import re
from dataclasses import replace

from rcrl_modules.report.budgets import infer_budgets
from rcrl_modules.report.headings import NAMES, heading_key, is_own_name, role_of
from rcrl_modules.report.runs import SCORE_TABLE, Run, name_key
from rcrl_modules.report.spreadsheet import Sheet, whole_number
from rcrl_modules.report.task_names import find_task, is_summary, task_key

REQUIRED = ("method", "task", "seed", "score")


def read_score_table(sheet: Sheet, notes: list[str]) -> list[Run]:
    """Adds to `notes` whatever it assumes or leaves unread."""
    columns = _columns(sheet)
    if renamed := [
        f"{sheet.header[index]} as {role}"
        for role, index in columns.items()
        if role != "task" and not is_own_name(sheet.header[index])
    ]:
        notes.append(f"these columns are read: {', '.join(renamed)}.")
    unread = [i for i, heading in enumerate(sheet.header) if heading and i not in columns.values()]
    if unread:
        notes.append(f"these columns are not read: {', '.join(sheet.header[i] for i in unread)}.")
    sheet = _score_rows(sheet, columns, notes)
    implied = _implied(sheet, columns, unread, notes)
    rows = {line: implied | {r: row[i] for r, i in columns.items()} for line, row in sheet.rows}
    scores = sheet.scores(
        [(n, row["method"] or "this row", row["score"]) for n, row in rows.items()]
    )

    runs: dict[tuple[str, ...], Run] = {}
    lines: dict[tuple[tuple[str, ...], int], int] = {}
    for (line, cells), score in zip(rows.items(), scores, strict=True):
        for name in ("method", "task", "seed"):
            if not cells[name]:
                raise sheet.error(line, f"the {name} is missing")
        method, task = cells["method"], find_task(cells["task"])
        seed, preset = _seed(cells["seed"]), cells.get("preset", "").lower()
        env_steps = whole_number(cells.get("env_steps", "0"))
        if env_steps is None:
            raise sheet.error(line, f"env_steps must be a whole number; got {cells['env_steps']!r}")
        key = name_key(method), task_key(task), seed, preset
        if (first := lines.setdefault((key, env_steps), line)) != line:
            at = f", at {env_steps:,} env_steps" if "env_steps" in cells else ""
            one, other = (row for n, row in sheet.rows if n in (first, line))
            differing = ", ".join(sheet.header[i] for i in unread if one[i] != other[i])
            hint = f". They differ in {differing}, which is not read" if differing else ""
            raise sheet.error(
                line, f"duplicate of line {first}: {method}, {task}, seed {seed}{at}{hint}"
            )
        if key not in runs:
            source = f"{sheet.path}, line {line}"
            runs[key] = Run(method, task, seed, {}, source, SCORE_TABLE, preset=preset or None)
        runs[key].curve[env_steps] = score
    infer_budgets(list(runs.values()))
    return list(runs.values())


def _columns(sheet: Sheet) -> dict[str, int]:
    keys = [heading_key(heading) for heading in sheet.header]
    columns = {}
    for role, names in NAMES.items():
        if not (present := [name for name in names if name in keys]):
            continue
        first, *copies = (index for index, key in enumerate(keys) if key == present[0])
        if any(row[i].lower() != row[first].lower() for i in copies for _, row in sheet.rows):
            raise sheet.error(sheet.header_line, f"the column {sheet.header[first]!r} comes twice")
        rivals = [sheet.header[keys.index(name)] for name in present if name != "success"]
        if role == "score" and present[0] != "score" and len(rivals) > 1:
            raise sheet.error(
                sheet.header_line, f"the score may be {' or '.join(rivals)}. Name one of them score"
            )
        columns[role] = first
    # Beside our own columns and final scores alone, `steps` may as well be an episode's length.
    if all(name in keys for name in REQUIRED) and "envsteps" not in keys:
        runs = {tuple(row[columns[name]] for name in REQUIRED[:3]) for _, row in sheet.rows}
        if len(runs) == len(sheet.rows):
            columns.pop("env_steps", None)
    return columns


def _score_rows(sheet: Sheet, columns: dict[str, int], notes: list[str]) -> Sheet:
    """Without summaries, and without the other metrics of a table with `metric,value`."""
    rows, keys = sheet.rows, [heading_key(heading) for heading in sheet.header]
    if "task" in columns:
        summaries = sorted(filter(is_summary, {row[columns["task"]] for _, row in rows}))
        notes += [f"{name} is not read as a task." for name in summaries]
        rows = [(line, row) for line, row in rows if row[columns["task"]] not in summaries]
    if "metric" in keys and "score" not in keys:
        at = keys.index("metric")
        metrics = sorted({row[at] for _, row in rows})
        returns = [m for m in metrics if role_of(m) == "score" and heading_key(m) != "success"]
        if len(metrics) > 1:
            if len(returns) != 1:
                cause = f"the score may be {' or '.join(metrics)}. Keep the rows of one metric"
                raise sheet.error(sheet.header_line, cause)
            notes.append(f"only the rows whose metric is {returns[0]} are read.")
            rows = [(line, row) for line, row in rows if row[at] == returns[0]]
    return replace(sheet, rows=rows)


def _implied(
    sheet: Sheet, columns: dict[str, int], unread: list[int], notes: list[str]
) -> dict[str, str]:
    """What the path says in place of a column, as in `tdmpc2/walker-walk.csv`."""
    missing = [name for name in REQUIRED if name not in columns]
    # A column of labels may be the missing one under another name, and its runs must not be pooled.
    texts = ({row[i] for _, row in sheet.rows if row[i][:1].isalpha()} for i in unread)
    if {"seed", "score"} & {*missing} or (missing and any(len(text) > 1 for text in texts)):
        raise sheet.error(
            sheet.header_line,
            f"no column is named {' or '.join(missing)}. The header has: {', '.join(sheet.header)}",
        )
    places = [("file", sheet.path.stem), ("folder", sheet.path.absolute().parent.name)]
    implied = {}
    for name, (place, text) in zip(reversed(missing), places, strict=False):
        notes.append(f"there is no {name} column, so the {place}'s name is the {name}.")
        implied[name] = text
    return implied


def _seed(text: str) -> str:
    """A label, in which 1, 01 and 1.0 are the same."""
    number = re.fullmatch(r"0*(\d+)([.,]0{1,2})?", text)
    return number[1] if number else text.casefold()
