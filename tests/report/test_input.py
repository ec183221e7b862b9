import pytest
import yaml

from rcrl_modules.checks import SettingError
from rcrl_modules.envs.atari import find_game
from rcrl_modules.envs.dmc import _import_suite
from rcrl_modules.report.methods import read_methods
from rcrl_modules.report.suites import ATARI, CONTROL

HEADER = "method,task,seed,score\n"
CURVES = "method,task,seed,env_steps,score\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "scores.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return scores_and_notes(tmp_path / "scores.csv")

    return read


def scores_and_notes(*paths, tasks=()):
    methods, notes = read_methods(paths, tasks)
    scores = {m.name: {task: m.scores(task).tolist() for task in m.runs} for m in methods}
    return scores, "\n".join(notes)


def write_run(folder, evaluations, **changes):
    config = {
        **{"format_version": 1, "method": "RCRL", "task": "walker-walk", "seed": 0},
        **{"preset": "cpu", "env_steps": 1000, "aux": {"weight": 1.0}, "model": {"strides": [2]}},
        **{"run_id": folder.name, "run_dir": str(folder), **changes},
    }
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    rows = [f"{at},{i},{s}\n" for at, scores in evaluations.items() for i, s in enumerate(scores)]
    if rows:
        (folder / "eval.csv").write_text("env_steps,episode,score\n" + "".join(rows))


def test_the_listed_tasks_are_the_simulators_own():
    assert set(CONTROL.scales) == {"-".join(task) for task in _import_suite().ALL_TASKS}
    assert [find_game(game) for game in ATARI.scales] == list(ATARI.scales)
    assert len(ATARI.scales) == 26


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "A,ms_pacman,0,1555.5\nA,pong,0,-17\n",
        "\ufeffmethod;task;seed;score\r\nA;Ms Pacman;0;1555,5\r\nA;Pong;0;-17\r\n",
        "SCORE\tSeed\tGame\tMethod\n1555.5\t0\tMsPacman\tA\n\N{MINUS SIGN}17\t0\tALE/Pong-v5\ta",
        "Results, May\n\n,method,task,seed,score,\n,,,,\n0,A,MS PACMAN,0,1555.5,\n\n1,A,pong,0,-17",
        'method, task, seed, score\nA , ms_pacman, 0, "1,555.5"\nA, pong, 0.0, -1.7e1\n',
        "sep=;\nmethod;task;seed;score\nA;ms_pacman;0;1.555,5\nA;pong;0;-17,0\n",
        HEADER + "A,ms_pacman,0,1555.5\n" + HEADER + "A,pong,0,-17\n",
        "Method,Task,Seed,Env Steps,Score\nA,ms_pacman,0,400k,1555.5\nA,pong,0,4e5,-17\n",
        'method;task;seed;env_steps;score\nA;ms_pacman;0;400.000;1555,5\nA;pong;0;"400,000";-17\n',
        HEADER + "A,ms_pacman,0,1555.5\n\N{FULLWIDTH LATIN CAPITAL LETTER A}.,pong,0,-17\n",
        "game,A,Remarks\nms_pacman,1555.5,checked\npong,-17,\n",
        "A;Game;Human\n1 555,5;Ms. Pac-Man;6951,6\n-17;Pong;14,6\n",
        "Table 1\n\tHuman\tA\nMS PACMAN\t6951.6\t1555.5 ± 3\nPONG\t14.6\t-17\nMedian HNS\t100%\t9%",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert read(text)[0] == {"A": {"ms_pacman": [1555.5], "pong": [-17]}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "A,MsPacman,1,5\n\na,ms_pacman,1.0,6", "line 4: duplicate of line 2"),
        (CURVES + "A,pong,1,8,5\nA,pong,1,8,5", "line 3: duplicate of line 2.*at 8 env_steps"),
        (HEADER + "A,pong,1,5\nA,pong,2,", "line 3: the score of A is missing"),
        (HEADER + "A,pong,1", "line 2: the score of A is missing"),
        (HEADER + "A,pong,1,NaN", "line 2: .*'NaN', which is not a finite number"),
        (HEADER + "A,pong,1,1e999", "line 2: .*not a finite number"),
        (HEADER + "A,pong,1,-", "line 2: .*not a finite number"),
        (HEADER + "A,pong,,1", "line 2: the seed is missing"),
        (HEADER + "\nA,alein,1,5", "line 3: unknown task 'alein'. The nearest is 'alien'"),
        (HEADER + "A,pong,1,5,5", "line 2: it has more cells than the header's 4"),
        (HEADER + 'A,alien,1,"1,385"', "line 2: '1,385' may mean 1385 or 1.385"),
        ("game;A\nalien;1.385\npong;12", "line 2: '1.385' may mean 1.385 or 1385"),
        ("game;A\nalien;1.5\npong;2,5", "line 3: '2,5' has a decimal comma, but '1.5' on line 2"),
        (CURVES + "A,pong,1,0.5,5", "line 2: env_steps must be a whole number"),
        ("method,task,score\nA,pong,5", "line 1: no column is named seed"),
        ("method,task,seed,score,Score\nA,pong,1,5,6", "line 1: the column 'score' comes twice"),
        ("game,A,B\npong,1,2\nalien,3,", "line 3: the score of B on alien is missing"),
        ("game,A\npong,1\nPong,2", "line 3: duplicate of line 2"),
        ("game,A\npong,1\ntetris,2", "line 3: unknown task 'tetris'"),
        ("game,,A\npong,1,2", "line 2: '1' is in column 2, which has no name"),
        ("game,human\npong,1", "no score of a method"),
        ("A,pong,1,5\n" + HEADER + "z,pong,1,5", "line 1: scores come before the header"),
        (HEADER, "no scores below the header"),
        ("", "has no header"),
        ("A,pong,1,5", "has no header"),
        (HEADER.encode("utf-16"), "is not UTF-8"),
    ],
)
def test_a_bad_table_is_an_error_that_names_the_cause(read, text, message):
    with pytest.raises(SettingError, match=f"scores.csv.*{message}"):
        read(text)


def test_what_a_table_has_but_is_not_used_is_named(read):
    assert "not read: steps" in read("method,task,seed,score,steps\nA,pong,0,1,5")[1]
    notes = read("game,Human,A\npong,9.3,1\nalien,7127.7,1\nMean,1,1")[1]
    assert "different ones: Human on pong." in notes
    assert "line 4: Mean is not read" in notes


def test_a_curve_that_stops_alone_is_unfinished_and_the_rest_count_by_their_last_row(read):
    rows = "A,pong,0,20,1\nA,pong,0,10,9\nA,pong,1,10,9\nA,pong,1,20,2\nA,pong,2,0,9\nA,pong,2,10,9"
    scores, notes = read(CURVES + rows)
    assert scores == {"A": {"pong": [1, 2]}}
    assert "Unfinished and left out: A on pong, seed 2" in notes
    assert "at 10 of 20 env_steps" in notes


def test_a_tables_budgets_and_presets_stay_apart(read):
    assert read(CURVES + "A,pong,0,100000,1\nA,pong,1,500000,2\nA,alien,0,496000,3")[0] == {
        "A (100,000 steps)": {"pong": [1]},
        "A (500,000 steps)": {"alien": [3], "pong": [2]},
    }
    scores, _ = read("method,task,seed,score,preset\nA,pong,0,1,cpu\nA,pong,0,2,paper")
    assert scores == {"A (cpu)": {"pong": [1]}, "A (paper)": {"pong": [2]}}


def test_missing_tasks_and_uneven_seeds_are_named(read):
    _, notes = read(HEADER + "A,pong,0,1\nA,pong,1,1\nA,alien,0,1\nB,pong,0,1\nB,pong,1,1")
    assert "B is missing alien." in notes
    assert "A is missing" not in notes
    assert "A has a single seed on alien, so no interval" in notes
    assert "A has 1 to 2 seeds" in notes
    assert "Only 2 of Atari-100k's 26 games are here. Missing: amidar, assault," in notes


def test_run_folders_give_the_final_evaluation_and_unfinished_ones_are_named(tmp_path):
    write_run(tmp_path / "a", {0: [1], 500: [900, 900], 1000: [10, 20]})
    write_run(tmp_path / "deep/b", {1004: [7]}, task="cheetah-run", threads=4, commit="other")
    write_run(tmp_path / "a/wandb", {1000: [99]}, seed=9)
    write_run(tmp_path / "stopped", {0: [1], 996: [500]}, seed=1)
    write_run(tmp_path / "new", {}, seed=2)
    write_run(tmp_path / "unscaled", {1000: [5]}, task="tetris")
    scores, notes = scores_and_notes(tmp_path, tmp_path / "a")
    assert scores == {"RCRL": {"cheetah-run": [7], "walker-walk": [15]}}
    assert f"seed 1 ({tmp_path / 'stopped'}), at 996 of 1,000 env_steps" in notes
    assert f"seed 2 ({tmp_path / 'new'}), at 0 of 1,000 env_steps" in notes
    assert "Left out: RCRL on tetris" in notes
    assert scores_and_notes(tmp_path, tasks=["cheetah-run"])[0] == {"RCRL": {"cheetah-run": [7]}}
    with pytest.raises(SettingError, match=r"(?s)no finished run.*stopped"):
        read_methods([tmp_path / "stopped"])


@pytest.mark.parametrize(
    ("changes", "labels"),
    [
        ({"preset": "paper", "env_steps": 999, "aux": {"weight": 2}}, ("cpu", "paper")),
        ({"env_steps": 999}, ("1,000 steps", "999 steps")),
        ({"aux": {"weight": 0.5}}, ("aux.weight=1.0", "aux.weight=0.5")),
        ({"model": {"strides": [2, 1]}}, ("model.strides=[2]", "model.strides=[2, 1]")),
        ({"new_setting": "on"}, ("new_setting=null", "new_setting=on")),
    ],
)
def test_runs_with_different_settings_are_never_pooled(tmp_path, changes, labels):
    write_run(tmp_path / "a", {1000: [1]})
    write_run(tmp_path / "b", {1000: [2]}, seed=1, **changes)
    scores, notes = scores_and_notes(tmp_path)
    assert scores == {
        f"RCRL ({labels[0]})": {"walker-walk": [1]},
        f"RCRL ({labels[1]})": {"walker-walk": [2]},
    }
    assert "reported apart" in notes


def test_a_table_is_not_pooled_with_run_folders(tmp_path):
    write_run(tmp_path / "a", {1000: [1]})
    (tmp_path / "t.csv").write_text(CURVES + "RCRL,walker-walk,1,1000,2")
    scores, _ = scores_and_notes(tmp_path, tmp_path / "t.csv")
    assert list(scores) == ["RCRL (run folders)", "RCRL (score table)"]


def test_bad_folders_are_errors_that_name_them(tmp_path):
    with pytest.raises(SettingError, match="no run folder is in"):
        read_methods([tmp_path])
    with pytest.raises(SettingError, match="absent does not exist"):
        read_methods([tmp_path / "absent"])
    write_run(tmp_path / "first", {1000: [1]})
    write_run(tmp_path / "second", {1000: [2]})
    with pytest.raises(SettingError, match=r"second: duplicate of .*first: RCRL, walker-walk"):
        read_methods([tmp_path])
    with pytest.raises(SettingError, match="no run is on pong"):
        read_methods([tmp_path], ["pong"])
    write_run(tmp_path / "third", {1000: [1, "nan"]})
    with pytest.raises(SettingError, match=r"eval\.csv, line 3"):
        read_methods([tmp_path / "third"])
