import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rcrl_modules.checks import SettingError
from rcrl_modules.envs.atari import find_game
from rcrl_modules.envs.dmc import _import_suite
from rcrl_modules.report.methods import read_methods
from rcrl_modules.report.suites import ATARI, CONTROL
from rcrl_modules.report.task_names import find_task

HEADER = "method,task,seed,score\n"
CURVES = "method,task,seed,env_steps,score\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "scores.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return scores_and_notes(tmp_path / "scores.csv", **options)

    return read


def scores_and_notes(*paths, **options):
    methods, notes = read_methods(paths, **options)
    scores = {}
    for m in methods:
        scores.setdefault(m.name, {}).update({task: m.scores(task).tolist() for task in m.runs})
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
        "Game,A,A std\nms_pacman,1555.5,120\npong,-17,2",
        "Game,A (mean),A (SD),A_sem,A 95% CI,A HNS\nms_pacman,1555.5,1,1,1,9%\npong,-17,2,2,2,8%",
        "Game,Avg. Human,std,Random score,std,A,std.1\nms_pacman,9,1,9,1,1555.5,1\npong,,,,,-17,2",
        "Unnamed: 0,Game,Human score,A\n0,ms_pacman,6951.6,1555.5\n1,pong,14.6,-17",
        ",Game,A\n0,ms_pacman,1555.5\n1,pong,-17\n2,# Superhuman,0",
        "Unnamed: 0,A\natari_ms_pacman,1555.5 +/- 20\nPongNoFrameskip-v4,-17 (2.5)",
        "Game,A,B\nms_pacman,1555.5+-3,-\npong,$-17 \\pm 2$,\nalien,N/A,\N{EM DASH}",
        "| Game | A |\n|:--|--:|\n| Ms Pacman | **1555.5** |\n| Pong | -17* |\n| Seeds | 5 |",
        "Method,Ms Pacman,Pong,Pong std,Median\nA,1555.5,-17,2,4\nHuman,6951.6,14.6,,9",
        CURVES + "A,ms_pacman,0,166666.66667,1555.5\nA,pong,0,166667,-17",
        ",Ms Pacman,Pong\nA,1555.5,-17",
        "Game,A seed 0\nms_pacman,1555.5\npong,-17",
        HEADER + "A,ms_pacman,0,1555.5\nA,pong,0,-17\nA,Mean,0,769.25",
        ",agent,env,seed,episode_reward,Agent\n0,A,ms_pacman,1,1555.5,a\n1,A,pong,1,-17,a",
        "algo,env_id,run,step,return\nA,ms_pacman,0,8,1555.5\nA,ms_pacman,0,4,9\nA,pong,0,8,-17",
        "method,task,seed,step,score\nA,ms_pacman,0,8,1555.5\nA,ms_pacman,0,4,9\nA,pong,0,8,-17",
        "exp_name,env_name,seed,metric,value\nA,ms_pacman,0,avg_return,1555.5\n"
        "A,pong,0,avg_success,1\nA,pong,0,avg_return,-17",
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
        (HEADER + "A,pong,1,5,5", "line 2: it has more cells than the header's 4"),
        (HEADER + 'A,alien,1,"1,385"', "line 2: '1,385' may mean 1385 or 1.385"),
        ("game;A\nalien;1.385\npong;12", "line 2: '1.385' may mean 1.385 or 1385"),
        ("game;A\nalien;1.5\npong;2,5", "line 3: '2,5' has a decimal comma, but '1.5' on line 2"),
        (CURVES + "A,pong,1,0.5,5", "line 2: env_steps must be a whole number"),
        ("method,task,score\nA,pong,5", "line 1: no column is named seed"),
        ("method,task,seed,score,Score\nA,pong,1,5,6", "line 1: the column 'score' comes twice"),
        ("game\tA\nalien\t22.100\npong\t12", "line 2: '22.100' may mean 22.1 or 22100"),
        ("game,A\npong,800-900", "line 2: the score of A on pong is '800-900'"),
        ("game,A,a\npong,1,2", "line 1: the column of a on pong comes twice"),
        ("game,A\n,2", "line 2: the task is missing"),
        ("task,seed,reward,return\npong,0,1,2", "line 1: the score may be return or reward"),
        ("task,seed,metric,value\npong,0,a,1\npong,1,b,2", "line 1: the score may be a or b"),
        ("methd,task,seed,score\nA,pong,0,1\nB,pong,1,2", "line 1: no column is named method"),
        ("task,seed,score,lr\npong,0,1,1\npong,0,2,3", "line 3: duplicate.*They differ in lr"),
        ("game,A\npong,1\nPong,2", "line 3: duplicate of line 2"),
        ("game,A\ntetris,1\nTetris,2", "line 3: duplicate of line 2"),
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


def test_json_is_refused_by_name(tmp_path):
    (tmp_path / "scores.json.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(SettingError, match="is JSON"):
        read_methods([tmp_path / "scores.json.gz"])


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


def curves(*runs):
    """From (task, seed, the env_steps of each evaluation). A score is its evaluation's number."""
    rows = [f"A,{task},{seed},{at},{i}\n" for task, seed, ats in runs for i, at in enumerate(ats)]
    return CURVES + "".join(rows)


def test_seeds_that_end_a_few_steps_apart_all_count(read):
    rows = ["0,50010,200", "0,100008,400", "1,50120,210", "1,100090,450", "2,100230,950"]
    scores, notes = read(CURVES + "".join(f"A,hopper-hop,{row}\n" for row in rows))
    assert (scores, notes) == ({"A": {"hopper-hop": [400, 450, 950]}}, "")


@given(st.lists(st.integers(0, 999), min_size=2, max_size=5), st.booleans())
def test_evaluating_where_an_episode_ends_loses_no_seed(tmp_path_factory, delays, finals_only):
    ats = [10_000] if finals_only else range(0, 10_001, 2000)
    late = [[at + delay // (1 + finals_only) for at in ats] for delay in delays]
    path = tmp_path_factory.mktemp("ragged") / "t.csv"
    path.write_text(curves(*(("pong", seed, ats) for seed, ats in enumerate(late))))
    assert scores_and_notes(path)[0] == {"A": {"pong": [len(ats) - 1] * len(delays)}}


def test_tasks_may_end_one_evaluation_apart_and_no_more(read):
    whole, short, shorter = (range(0, end + 1, 10) for end in (100, 90, 80))
    scores, notes = read(curves(("pong", 0, whole), ("alien", 0, short)))
    assert scores == {"A": {"alien": [9], "pong": [10]}}
    assert "end at 90 to 100 env_steps, and count as one budget of 100" in notes
    assert len(read(curves(("pong", 0, whole), ("alien", 0, shorter)))[0]) == 2
    assert len(read(curves(("pong", 0, [0, 50, 100]), ("alien", 0, [0, 50])))[0]) == 2
    # On one task, a missing evaluation is an unfinished run, or with company another budget.
    assert read(curves(("pong", 0, whole), ("pong", 1, short)))[0] == {"A": {"pong": [10]}}
    scores, _ = read(curves(("pong", 0, whole), ("pong", 1, short), ("pong", 2, short)))
    assert scores == {"A (100 steps)": {"pong": [10]}, "A (90 steps)": {"pong": [9, 9]}}


def test_env_steps_takes_every_score_at_one_budget(read):
    text = curves(
        ("pong", 0, [0, 500, 1000, 1005, 3000]),
        ("pong", 1, [0, 980]),
        ("alien", 0, range(0, 2000, 150)),
        ("alien", 1, [0, 500]),
        ("alien", 2, [0, 2000]),
    )
    scores, notes = read(text, env_steps=1000)
    assert scores == {"A": {"alien": [6], "pong": [1, 2]}}
    assert "Unfinished and left out: A on alien, seed 1" in notes
    assert "No evaluation is near the budget, so left out: A on alien, seed 2" in notes
    assert "keep their scores: A." in read("game,A\npong,1", env_steps=1000)[1]


def test_a_name_that_only_looks_like_a_statistic_is_a_method(read):
    names = ["SAC", "SAC-N", "SAC + SEM", "Random Crop", "Human-in-the-loop", "Soft max", "Q avg"]
    assert list(read(f"game,{','.join(names)}\npong{',1' * len(names)}")[0]) == names


def test_a_blank_cell_is_a_missing_task(read):
    scores, notes = read("game,A,B,B std\npong,1,2,9\nalien,3,,")
    assert scores == {"A": {"alien": [3], "pong": [1]}, "B": {"pong": [2]}}
    assert "B is missing alien" in notes
    assert "are not read: B std." in notes


def test_frames_are_env_steps_where_a_table_also_counts_the_agents(tmp_path):
    (tmp_path / "t.csv").write_text("agent,task,seed,step,frame,episode_reward\nA,pong,1,5,20,3")
    (method,), notes = read_methods([tmp_path / "t.csv"])
    assert method.budget == 20
    assert "frame as env_steps, episode_reward as score" in notes[0]


def test_a_path_names_what_a_table_does_not(tmp_path):
    (tmp_path / "mine").mkdir()
    for task in ("cup-catch", "mw-push"):
        (tmp_path / f"mine/{task}.csv").write_text("step,reward,seed\n0,1,1\n9,2,1\n9,4,2")
    (tmp_path / "Theirs.csv").write_text(",seed,game,GameScoreAverage\n0,34,mspacman,7")
    scores, notes = scores_and_notes(*sorted(tmp_path.rglob("*.csv")))
    assert scores == {
        "mine": {"ball_in_cup-catch": [2, 4], "mw-push": [2, 4]},
        "Theirs": {"ms_pacman": [7]},
    }
    assert "cup-catch.csv and 1 more: there is no task column, so the file's name" in notes


@pytest.mark.parametrize(
    ("task", "names"),
    [
        ("walker-walk", ["dmc_walker_walk", "dm_control/walker-walk-v0", "WalkerWalk-v1"]),
        ("ball_in_cup-catch", ["cup_catch", "dmc_cup_catch", "Ball in Cup, Catch"]),
        ("qbert", ["Q*Bert", "atari_qbert", "QbertDeterministic-v4"]),
        ("cartpole-swingup+balls", ["cartpole-swingup+balls", "Cartpole Swingup + Balls"]),
        (None, ["Pendulum-v1", "gym:ALE/Pong-v5", "walker-walk-backwards", "pong+x", "pongλ"]),
    ],
)
def test_other_projects_names_for_tasks(task, names):
    assert [find_task(name) for name in names] == [task or name for name in names]


def test_a_near_miss_is_kept_and_named(read):
    tasks = ["alein", "pang", "walker-wlak+balls", "Humanoid-v4", "gym:Mean-v0", "my.total"]
    scores, notes = read(HEADER + "".join(f"A,{task},0,5\n" for task in tasks))
    assert scores == {"A": {task: [5] for task in tasks}}
    assert "line 2: 'alein' is no known task" in notes
    assert re.findall("The nearest is '(.*)'", notes) == ["alien", "pong", "walker-walk"]


def test_a_users_task_is_one_task_however_a_table_spells_it(tmp_path):
    write_run(tmp_path / "a", {1000: [1]}, task="gym:Dot-v0")
    write_run(tmp_path / "b", {1000: [2]}, task="walker.walk")
    (tmp_path / "t.csv").write_text(HEADER + "B,dot_v0,0,3\nB,Dot-v0,1,4\nB,Dot-v1,0,5")
    assert scores_and_notes(tmp_path / "t.csv", tmp_path, tasks=["DOT-v0", "walker.walk"])[0] == {
        "B": {"gym:Dot-v0": [3, 4]},
        "RCRL": {"gym:Dot-v0": [1], "walker.walk": [2]},
    }


def test_missing_tasks_and_uneven_seeds_are_named(read):
    _, notes = read(HEADER + "A,pong,0,1\nA,pong,1,1\nA,alien,0,1\nB,pong,0,1\nB,pong,1,1")
    assert "B is missing alien." in notes
    assert "A is missing" not in notes
    assert "A has a single seed on alien, so no interval" in notes
    assert "A has 1 to 2 seeds" in notes
    assert "This has only 2 of Atari-100k's 26 games. Missing: amidar, assault," in notes


def test_run_folders_give_the_final_evaluation_and_unfinished_ones_are_named(tmp_path):
    write_run(tmp_path / "a", {0: [1], 500: [900, 900], 1000: [10, 20]})
    write_run(tmp_path / "deep/b", {1004: [7]}, task="cheetah-run", threads=4, commit="other")
    write_run(tmp_path / "a/wandb", {1000: [99]}, seed=9)
    write_run(tmp_path / "stopped", {0: [1], 996: [500]}, seed=1)
    write_run(tmp_path / "new", {}, seed=2)
    write_run(tmp_path / "unscaled", {1000: [5]}, task="tetris")
    scores, notes = scores_and_notes(tmp_path, tmp_path / "a")
    assert scores == {"RCRL": {"cheetah-run": [7], "tetris": [5], "walker-walk": [15]}}
    assert f"seed 1 ({tmp_path / 'stopped'}), at 996 of 1,000 env_steps" in notes
    assert f"seed 2 ({tmp_path / 'new'}), at 0 of 1,000 env_steps" in notes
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
