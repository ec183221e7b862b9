"""From run folders to benchmarks/results/, and from there to the docs."""

import csv
import re
from itertools import product

import numpy as np
import pytest
import yaml

from benchmarks import draw_results
from benchmarks.record_runs import record
from commands import ROOT, read_csv
from rcrl_modules.checks import SettingError
from rcrl_modules.report.intervals import Estimate
from rcrl_recipes.compose import compose_plan

STORED = ROOT / "tests" / "recipes" / "stored" / "1" / "rainbow_atari" / "config.yaml"


@pytest.fixture
def make_run(tmp_path):
    def make(method, seed, score, end=400_000, run_id=None, **settings):
        run_id = run_id or f"{method}-{seed}"
        (folder := tmp_path / run_id).mkdir(exist_ok=True)
        config = yaml.safe_load(STORED.read_text())
        config |= {"method": method, "task": "alien", "seed": seed, "run_id": run_id}
        if method.startswith("ERainbow-sa"):
            config["aux"]["name"] = "none"
        (folder / "config.yaml").write_text(
            yaml.safe_dump(config | {"env_steps": 400_000} | settings)
        )
        (folder / "eval.csv").write_text(
            f"env_steps,episode,score\n0,0,100\n{end},0,{score - 5}\n{end},1,{score + 5}\n"
        )
        (folder / "metrics.csv").write_text(
            "env_steps,env_steps_per_second,cosine_positive,cosine_negative\n"
            f"40000,400,0.9,0.8\n{end},100,0.9,0.5\n"
        )
        return folder

    return make


def test_reported_runs_become_tables_and_figures(make_run, tmp_path):
    scores = {"ERainbow-sa": (600, 500, 700), "RCRL": (800, 900, 1000)}
    runs = [make_run(m, 100 + i, x) for m in scores for i, x in enumerate(scores[m])]
    record(runs, tmp_path)
    record(runs, tmp_path)  # A second time adds nothing.
    lines = (tmp_path / "scores.csv").read_text().splitlines()
    assert len(lines) == 1 + 6 * 2
    assert lines[0] == "method,task,seed,env_steps,score"
    assert lines[-1] == "RCRL,alien,102,400000,1000.0"
    assert read_csv(tmp_path / "runs.csv")[0]["training_hours"] == "1.028"  # 100 s + 3,600 s

    # The deviation is 100. From a table of t: 4.303 at 2 degrees of freedom, and 2.776 at 4.
    assert rows_of(tmp_path) == [
        "alien | ERainbow-sa | 3 | 600 ± 248 |  |  | 814 | 62",
        r"alien | RCRL | 3 | 900 ± 248 | \+300 (+73 to +527) | \+300 (+73 to +527) | 854 | 62",
    ]
    lines = draw_results.figure(tmp_path).axes[0].lines
    assert [line.get_ydata()[-1] for line in lines] == [600, 900]


def test_a_loss_has_one_colour_from_states_and_from_pixels(make_run, tmp_path):
    for task, prefix in (("cheetah-run", ""), ("walker-walk", "State ")):
        for method, score in (("ERainbow-sa", 100), (f"{prefix}RCRL", 200)):
            record([make_run(method, 100, score, run_id=task + method, task=task)], tmp_path)
    figure = draw_results.figure(tmp_path)
    assert [[line.get_color() for line in axes.lines] for axes in figure.axes] == [["C0", "C1"]] * 2
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Baseline", "RCRL"]


def rows_of(results):
    return [line[2:-2] for line in draw_results.blocks(results)["all"].strip().splitlines()[2:]]


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        ((96.6, -0.35001, 193.6), "+96.6 (-0.4 to +193.6)"),
        ((96.6, 0.04, 193.2), "+96.60 (+0.04 to +193.20)"),
        ((-96.6, -193.6, 0.4), "-96.6 (-193.6 to +0.4)"),
        ((-0.3, -0.4, -0.2), "-0.3 (-0.4 to -0.2)"),
        ((96.6, -1e-9, 193.2), "+96.600 (-0.000 to +193.200)"),
        ((0.0, 0.0, 0.0), "+0 (+0 to +0)"),
    ],
)
def test_rounding_does_not_hide_whether_an_interval_includes_zero(estimate, text):
    assert draw_results.difference_text(Estimate(*estimate), 0) == text


def test_rounding_does_not_hide_a_spread():
    # The error is 0.08, and t is 2.776 at 4 degrees of freedom.
    assert draw_results.mean_text(np.array([500, 500, 500, 500, 499.6]), 0) == "499.9 ± 0.2"
    assert draw_results.mean_text(np.full(3, 0.1), 1) == "0.1 ± 0.0"


def test_a_gain_is_pooled_over_control_tasks_with_one_distractor(make_run, tmp_path):
    gains = {"walker-walk+noise": 100, "cheetah-run+noise": 300, "cheetah-run": 900}
    for (task, gain), seed in product(gains.items(), range(3)):
        for method, score in (("ERainbow-sa", 100 * seed), ("RCRL", 100 * seed + gain)):
            run = make_run(method, 100 + seed, score, run_id=f"{task}{method}{seed}", task=task)
            record([run], tmp_path)
    # The error is sqrt(4 x 50² / 3), and t is 2.306 at 8 degrees of freedom.
    assert rows_of(tmp_path)[6:] == [
        r"Mean of 2 tasks with noise | RCRL |  |  | \+200 (+67 to +333) | \+200 (+67 to +333) |  | "
    ]


def test_a_method_is_also_compared_with_its_shuffled_control(make_run, tmp_path):
    scores = {"ERainbow-sa": 100, "RCRL": 800, "RCRL with shuffled labels": 500}
    runs = [make_run(m, 100 + i, x + 100 * i) for m, x in scores.items() for i in range(3)]
    record(runs, tmp_path, "1-step")
    assert rows_of(tmp_path)[3].split(" | ")[1:5] == [
        *("RCRL (1-step), against that control", "", ""),
        r"\+300 (+73 to +527)",
    ]


def test_a_faster_rise_to_the_same_score_shows_over_training(make_run, tmp_path):
    for method, start, middle in (("ERainbow-sa", 0, 200), ("RCRL", 90, 700)):
        (make_run(method, 100, 0) / "eval.csv").write_text(
            f"env_steps,episode,score\n0,0,{start}\n200000,0,{middle}\n400000,0,800\n"
        )
    record(sorted(tmp_path.iterdir()), tmp_path)
    assert rows_of(tmp_path)[1].split(" | ")[3:6] == ["800", r"\+0 (one seed)", r"\+250 (one seed)"]


def test_each_task_has_its_own_budget(make_run, tmp_path):
    longer = {"task": "pong", "end": 800_000, "env_steps": 800_000, "run_id": "longer"}
    runs = [make_run("ERainbow-sa", 100, 500), make_run("RCRL", 100, 800)]
    record([*runs, make_run("RCRL", 100, 3, **longer)], tmp_path)
    assert rows_of(tmp_path)[1].startswith(r"alien | RCRL | 1 | 800 | \+300 (one seed) |")
    assert rows_of(tmp_path)[2] == "pong | RCRL | 1 | 3.00 |  |  |  | 128"


def test_a_variant_has_its_own_names_and_baseline(make_run, tmp_path):
    def run(method, score, **settings):
        return make_run(method, 100, score, run_id=str(score), **settings)

    record([run("RCRL", 800), run("ERainbow-sa", 700)], tmp_path)
    variants = [run("RCRL", 500, shift=1), run("ERainbow-sa", 480, shift=1)]
    record(variants, tmp_path, "1-step")
    record([run("RCRL", 470, shift=2)], tmp_path, " 1-Step,published  form")
    cells = [row.split(" | ") for row in rows_of(tmp_path)]
    assert [(row[1], row[4].removesuffix(" (one seed)")) for row in cells] == [
        ("ERainbow-sa", ""),
        ("RCRL", r"\+100"),
        ("ERainbow-sa (1-step)", ""),
        ("RCRL (1-Step, published form)", "-10"),
        ("RCRL (1-step)", r"\+20"),
    ]

    with pytest.raises(SettingError, match=r"already reported, as RCRL \(1-step\)"):
        record(variants, tmp_path, "other")
    with pytest.raises(SettingError, match=r"shift=4, and RCRL \(1-step\)'s seed 100 has 1"):
        record([make_run("RCRL", 101, 1)], tmp_path, "1-STEP")
    for variant in ("", "(1-step)"):
        with pytest.raises(SettingError, match="--variant must"):
            record(variants, tmp_path, variant)


def test_a_users_task_keeps_small_scores(make_run, tmp_path):
    run = make_run("RCRL", 100, 0, task="gym:my_package:Dot-v0")
    (run / "eval.csv").write_text("env_steps,episode,score\n0,0,0\n400000,0,0.0123\n")
    record([run], tmp_path)
    assert "| RCRL | 1 | 0.0123 |" in rows_of(tmp_path)[0]


def test_minutes_are_a_range_since_machines_differ(make_run, tmp_path):
    slow = make_run("RCRL", 101, 1)
    (slow / "metrics.csv").write_text("env_steps,env_steps_per_second\n400000,50\n")
    record([make_run("RCRL", 100, 1), slow], tmp_path)
    assert rows_of(tmp_path)[0].endswith("| 62 to 133")


@pytest.mark.parametrize(
    ("method", "seed", "changes", "message"),
    [
        ("RCRL", 100, {"run_id": "again"}, "seed 100 is already reported"),
        ("RCRL", 100, {"end": 800_000}, "800,000 env_steps, and alien has 400,000"),
        ("RCRL", 102, {"end": 80_000}, "unfinished, at 80,000 of 400,000"),
        ("RCRL", 102, {"shift": 9}, "it has shift=9, and RCRL's seed 100 has 4"),
        ("CURL", 100, {"end": 80_000, "env_steps": 80_000}, "80,000 env_steps, and alien has"),
        ("CURL", 100, {"eval": {"every": 7, "episodes": 1}}, "eval.every=7, and RCRL's seed 100"),
        ("CURL", 100, {"distractor_strength": 0.1}, "distractor_strength=0.1, and RCRL's seed 100"),
        ("RCRL", 102, {"newer": 3}, "it has newer=3, and RCRL's seed 100 has None"),
        ("CURL", 100, {"preset": "cpu"}, "it has preset=cpu, and RCRL's seed 100 has smoke"),
    ],
)
def test_only_comparable_runs_are_reported(method, seed, changes, message, make_run, tmp_path):
    record([make_run("RCRL", 100, 1)], tmp_path)
    before = (tmp_path / "scores.csv").read_text()
    with pytest.raises(SettingError, match=message):
        record([make_run("RCRL", 101, 2), make_run(method, seed, 9, **changes)], tmp_path)
    assert (tmp_path / "scores.csv").read_text() == before


@pytest.mark.parametrize(
    ("name", "lost"),
    [("scores", "RCRL,alien,101,400000"), ("scores", "RCRL,alien,101"), ("runs", "RCRL,alien,101")],
)
def test_a_lost_row_never_drops_a_seed(name, lost, make_run, tmp_path):
    runs = [make_run("RCRL", 100, 1), make_run("RCRL", 101, 2)]
    record(runs, tmp_path)
    path = tmp_path / f"{name}.csv"
    path.write_text(re.sub(f"{lost}.*\n", "", path.read_text()))
    with pytest.raises(SettingError, match=r"final score of RCRL, alien, seed 101\."):
        draw_results.blocks(tmp_path)
    with pytest.raises(SettingError, match="disagree"):
        record(runs, tmp_path)


@pytest.mark.parametrize(("separator", "point"), [(",", "."), (";", ",")])
def test_files_saved_by_a_spreadsheet_give_the_same_tables(separator, point, make_run, tmp_path):
    runs = [make_run("RCRL", seed, seed + 0.5) for seed in (0, 100, 101)]
    record(runs, tmp_path)
    clean = draw_results.blocks(tmp_path)
    for path in tmp_path.glob("*.csv"):
        header, *rows = csv.reader(path.read_text().splitlines())
        if path.name == "scores.csv":
            rows.reverse()
        rows = [[re.sub(r"^(\d+)\.(\d+)$", rf"\1{point}\2", cell) for cell in row] for row in rows]
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=separator).writerows([header, [], *rows])
    assert draw_results.blocks(tmp_path) == clean
    record(runs, tmp_path)
    assert draw_results.blocks(tmp_path) == clean


def test_a_row_from_before_a_setting_existed_stays_comparable(make_run, tmp_path):
    record([make_run("RCRL", 100, 1)], tmp_path)
    path = tmp_path / "runs.csv"
    added = r" (aux\.shuffle_labels|agent\.name|num_envs|aux\.rcrl\.weight)=\S+"
    older, count = re.subn(added, "", path.read_text())
    assert count == 4
    path.write_text(older)
    record([make_run("RCRL", 101, 2)], tmp_path)
    assert len(read_csv(path)) == 2


def test_a_redraw_never_takes_prose_with_it():
    start, end = "<!-- make results: a -->\n", "<!-- end -->"
    assert draw_results.redrawn(f"x{start}old{end}y", {"a": "new"}) == f"x{start}new{end}y"
    with pytest.raises(SettingError, match="has no <!-- end -->"):
        draw_results.redrawn(f"{start}prose{start}{end}", {"a": "new"})
    with pytest.raises(SettingError, match="asks for 'a', and there are only b"):
        draw_results.redrawn(start + end, {"b": "new"})


def test_a_tuning_run_is_kept_apart_with_settings_that_a_recipe_takes(make_run, tmp_path):
    record([make_run("RCRL", 2, 300, end=80_000)], tmp_path)
    record([make_run("RCRL", 2, 700)], tmp_path)
    record([make_run("RCRL", 2, 300, end=80_000)], tmp_path)
    (row,) = read_csv(tmp_path / "tuning.csv")
    assert (row["score"], row["curve"]) == ("700.0", "0:100 400000:700")
    assert not (tmp_path / "scores.csv").exists()
    assert compose_plan("rainbow_atari", *row["settings"].split()).settings.model.atoms == 5


def test_the_docs_show_the_stored_results():
    blocks = draw_results.blocks()
    pages = [page.read_text(encoding="utf-8") for page in draw_results.PAGES]
    assert any(map(draw_results.BLOCK.search, pages))
    assert [draw_results.redrawn(page, blocks) for page in pages] == pages, "run `make results`"
