"""Every run in the folders and tables that a report is given."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from rcrl_modules.checks import SettingError
from rcrl_modules.report.headings import is_long
from rcrl_modules.report.runs import RUN_FOLDERS, Run, find_run_folders, read_run_folder
from rcrl_modules.report.score_tables import read_score_table
from rcrl_modules.report.spreadsheet import read_sheet
from rcrl_modules.report.suites import suite_of
from rcrl_modules.report.task_names import find_task, nearest_task, task_key
from rcrl_modules.report.wide_tables import read_wide_table


def read_runs(paths: Iterable[Path], tasks: Collection[str], notes: list[str]) -> list[Run]:
    """The runs on `tasks`, or on all. Adds to `notes` whatever it assumes or leaves unread."""
    runs = []
    files = defaultdict(list)  # By note, since a project's hundred files all get the same ones.
    for place in _places(paths):
        if place.is_dir():
            runs.append(read_run_folder(place))
            continue
        sheet, remarks = read_sheet(place), list[str]()
        runs += (read_score_table if is_long(sheet.header) else read_wide_table)(sheet, remarks)
        for remark in dict.fromkeys(remarks):
            files[remark].append(place)
    for remark, (first, *others) in files.items():
        notes.append(f"{first}{f' and {len(others)} more' if others else ''}: {remark}")
    _unify_spellings(runs)
    runs = _on_tasks(runs, tasks) if tasks else runs
    for task in dict.fromkeys(run.task for run in runs if run.kind != RUN_FOLDERS):
        if suite_of(task).is_raw and (nearest := nearest_task(task)):
            source = next(run.source for run in runs if run.task == task)
            notes.append(
                f"{source}: {task!r} is no known task, and is reported on its raw scores. "
                f"The nearest is {nearest!r}."
            )
    return runs


def _places(paths: Iterable[Path]) -> Iterable[Path]:
    places: dict[Path, Path] = {}  # Overlapping arguments name a run once.
    for path in paths:
        if not path.exists():
            raise SettingError(f"{path} does not exist")
        found = list(find_run_folders(path)) if path.is_dir() else [path]
        if not found:
            raise SettingError(f"no run folder is in {path}. Name a score table by its file")
        places |= {place.resolve(): place for place in found}
    return places.values()


def _unify_spellings(runs: list[Run]) -> None:
    """A run folder's name for its task is exact. A table's is typed, and follows the first."""
    names = {task_key(run.task): run.task for run in runs if run.kind == RUN_FOLDERS}
    for run in runs:
        if run.kind != RUN_FOLDERS and suite_of(run.task).is_raw:
            run.task = names.setdefault(task_key(run.task), run.task)


def _on_tasks(runs: list[Run], names: Collection[str]) -> list[Run]:
    present, wanted = sorted({run.task for run in runs}), set()
    for name in names:
        spelt = [task for task in present if task_key(task) == task_key(find_task(name))]
        if not (found := [name] if name in present else spelt):
            raise SettingError(f"no run is on {name}. The tasks are: {', '.join(present)}")
        wanted.update(found)
    return [run for run in runs if run.task in wanted]
