"""Which task a name in a table or on the command line means."""

import difflib
import re
from functools import cache

from rcrl_modules.report.suites import ATARI, CONTROL

# What Gymnasium, Shimmy, Dreamer and others put around a task's name.
WRAPPING = re.compile(
    r"^(ale|atari(100k)?|dmc|dm_?control)[-_/: ]|(noframeskip|deterministic)?[-_]v\d$"
)
ALIASES = {
    "cupcatch": "ball_in_cup-catch",
    "swimmer6": "swimmer-swimmer6",
    "swimmer15": "swimmer-swimmer15",
    "upanddown": "up_n_down",
}
SUMMARY = re.compile(
    r"(?i)\b(median|mean|average|avg|total|iqm|optimality|super-?human)\b|^(seeds|env steps)$|^#"
)
ENVIRONMENT_ID = re.compile(r"\S+(-v\d+|[:/]\S+|\.[A-Za-z_]\w*)")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", WRAPPING.sub("", name.lower()))


KNOWN = {_letters(task): task for task in (*ATARI.scales, *CONTROL.scales)} | ALIASES


@cache
def find_task(name: str) -> str:
    """`ms_pacman`, from `Ms Pacman` or `ALE/MsPacman-v5`. Any other name comes back as it is."""
    base, _, distractor = (part.strip() for part in name.partition("+"))
    task = KNOWN.get(_letters(base), name)
    if "+" not in name:
        return task
    return f"{task}+{distractor.lower()}" if task in CONTROL.scales else name


def nearest_task(name: str) -> str | None:
    """The known task that `name` may be a slip for."""
    letters = _letters(name.partition("+")[0])
    # One wrong letter in four scores 0.75, but so does Humanoid-v4 beside humanoid-run.
    near = difflib.get_close_matches(letters, KNOWN, n=1, cutoff=0.75 if len(letters) < 6 else 0.85)
    return KNOWN[near[0]] if near else None


def task_key(task: str) -> str:
    """The same for spellings of one task that is not ours. Versions and numbers stay apart."""
    return re.sub("[ _]", "-", task.casefold().removeprefix("gym:"))


def is_summary(name: str) -> bool:
    """Whether a table's `Median HNS` or `# Superhuman` stands where a task would."""
    return bool(SUMMARY.search(name)) and not ENVIRONMENT_ID.fullmatch(name)
