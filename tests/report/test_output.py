import csv
import io
import sys
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import call_main, read_csv
from rcrl_modules.report.figures import improvement_matrix, learning_curves
from rcrl_modules.report.intervals import Estimate
from rcrl_modules.report.latex import latex_text
from rcrl_modules.report.markup import markdown_text
from rcrl_modules.report.methods import read_methods
from rcrl_modules.report.suites import PUBLISHED
from rcrl_modules.report.tables import score_table

# On freeway, random is 0 and human 29.6.
BOTH_SUITES = """method,task,seed,env_steps,score
RCRL,freeway,0,400000,14.8
RCRL,walker-walk,0,0,900
RCRL,walker-walk,0,100000,200
RCRL,walker-walk,1,0,900
RCRL,walker-walk,1,100000,400
RCRL,cheetah-run,0,100000,100
RCRL,cheetah-run,1,100000,100
SAC,walker-walk,0,100000,100
SAC,walker-walk,1,100000,200
"""


def report(tmp_path, text, *options):
    (tmp_path / "scores.csv").write_text(text, encoding="utf-8")
    call_main("report", tmp_path / "scores.csv", "--out", tmp_path / "out", *options)
    return tmp_path / "out"


def lines(path):
    return path.read_text(encoding="utf-8").splitlines()


def test_the_slides_table_gives_the_slides_medians(tmp_path):
    call_main("report", PUBLISHED / "atari100k_slides.csv", "--out", tmp_path)
    rows = read_csv(tmp_path / "summary.csv")
    medians = {r["method"]: round(float(r["value"]), 3) for r in rows if r["metric"] == "median"}
    assert medians == {
        **{"SimPLe": 0.144, "Rainbow": 0.0, "ERainbow": 0.161, "CURL": 0.175, "RCRL": 0.185},
        **{"RCRL+CURL": 0.196, "ERainbow-sa": 0.169},  # The last is printed as 16.7%.
    }
    assert {(row["low"], row["high"]) for row in rows} == {("", "")}
    assert {
        "| Game | Human | SimPLe | Rainbow | ERainbow | ERainbow-sa | CURL | RCRL | RCRL+CURL |",
        "| MS PACMAN | 6951.6 | 1480.0 | 67.0 | 1204.1 | 1384.5 | 1465.5 | **1555.2** | 1336.8 |",
        "| Median HNS | 100.0% | 14.4% | 0.0% | 16.1% | 16.9% | 17.5% | 18.5% | **19.6%** |",
    } <= set(lines(tmp_path / "report.md"))
    pong = r"PONG & 14.6 & \textbf{12.8} & -20.6 & -19.3 & -18.3 & -16.5 & -16.9 & -18.7 \\"
    assert pong in lines(tmp_path / "table.tex")


def test_drqs_curves_are_the_means_of_its_published_seeds():
    path = PUBLISHED / "dmc_published_curves.csv"
    methods, notes = read_methods([path])
    assert [method.name for method in methods] == ["DrQ", "State SAC"]
    assert not any("Unfinished" in note for note in notes)
    panels = {axes.get_title(): axes for axes in learning_curves(methods).axes}
    assert len(panels) == 6
    totals = {}
    for row in read_csv(path):
        if (row["method"], row["task"]) == ("DrQ", "cartpole-swingup"):
            steps = int(row["env_steps"])
            totals[steps] = totals.get(steps, 0) + float(row["score"]) / 10
    assert dict(panels["cartpole-swingup"].lines[0].get_xydata()) == pytest.approx(totals)
    # State SAC has one seed on cartpole, and so no band.
    assert [len(panels[task].collections) for task in ("cartpole-swingup", "cheetah-run")] == [1, 2]
    assert [text.get_text() for text in panels["cartpole-swingup"].texts] == ["One seed: State SAC"]


def test_seeds_evaluated_at_different_steps_share_one_curve(tmp_path):
    rows = ["A,pong,0,0,0", "A,pong,0,10,6", "A,pong,0,20,8", "A,pong,1,0,0", "A,pong,1,20,4"]
    (tmp_path / "t.csv").write_text("\n".join(["method,task,seed,env_steps,score", *rows]))
    figure = learning_curves(read_methods([tmp_path / "t.csv"])[0])
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[0, 0], [10, 4], [20, 6]]


def test_both_suites_in_one_table_are_reported_apart(tmp_path, capsys):
    out = report(tmp_path, BOTH_SUITES)
    summary = lines(out / "summary.csv")
    assert summary[0] == "method,metric,value,low,high"
    assert {
        "RCRL (Atari),iqm,0.5,,",
        "RCRL (Control),iqm,0.15,-1.120620474,1.420620474",  # t is 12.706 with two seeds.
        "RCRL (Control),mean,0.2,-0.4353102368,0.8353102368",
        "SAC,optimality_gap,0.85,0.2146897632,1.485310237",
    } <= set(summary)
    assert "RCRL (Control),walker-walk,2,300,-970.6204736,1570.620474" in lines(out / "tasks.csv")
    assert [list(row.values())[:3] for row in read_csv(out / "improvement.csv")] == [
        ["RCRL (Control)", "SAC", "0.875"],
        ["SAC", "RCRL (Control)", "0.125"],
    ]
    assert {
        "| Task | RCRL | SAC | CURL (published) | DrQ (published) | State SAC (published) |",
        "| cheetah-run | 100.0 |  | 299.0 | 344.0 | 616.0 |",
        "| walker-walk | **300.0** | 150.0 | 403.0 | 612.0 | 891.0 |",
        "| Median | 200.0 | 150.0† | 351.0 | 478.0 | 753.5 |",
        "| FREEWAY | 29.6 | 14.8 | 20.3 | 0.0 | 27.9 | 26.5 | 26.7 | 26.6 | 25.4 |",
    } <= set(lines(out / "report.md"))
    assert "SAC is missing cheetah-run" in capsys.readouterr().out
    assert "SAC is missing cheetah-run" in (out / "report.md").read_text(encoding="utf-8")
    assert {path.stem for path in out.glob("*.png")} == {
        *("atari-profiles", "control-curves", "control-profiles", "control-improvement")
    }

    (out / "mine.png").touch()
    report(tmp_path, BOTH_SUITES, "--task", "Freeway")
    assert {path.stem for path in out.glob("*.png")} == {"atari-profiles", "mine"}
    assert {row["method"] for row in read_csv(out / "summary.csv")} == {"RCRL"}


def test_a_task_with_no_scale_keeps_its_raw_scores_and_joins_no_aggregate(tmp_path):
    odd = r"gym:my_pkg:$\nope{|-v0"
    rows = [f"A,{odd},{seed},{at},{-800 - seed * at}" for seed in range(3) for at in (0, 100)]
    rows += [f"B,{odd},0,100,-850", "A,my_module.make_env,0,7,0.01234"]
    rows += ["A,walker-walk,0,9,200", "A,walker-walk+balls,0,9,400"]
    out = report(tmp_path, "\n".join(["method,task,seed,env_steps,score", *rows]))
    summary = {(r["method"], r["metric"]): r["value"] for r in read_csv(out / "summary.csv")}
    assert (summary["A", "mean"], summary["A", "optimality_gap"]) == ("0.3", "0.7")
    assert summary[f"A ({odd})", "mean"] == "-900"
    assert (f"A ({odd})", "optimality_gap") not in summary
    assert "A,my_module.make_env,1,0.01234,," in lines(out / "tasks.csv")
    assert f"B ({odd}),A ({odd}),0.6666666667,," in lines(out / "improvement.csv")
    assert {
        r"| gym:my_pkg:&#36;\\nope{&#124;-v0 | A | 3 | 100 | -900 (-1148, -652) "
        "| -900 (-1148, -652) |",
        "| my_module.make_env | A | 1 | 7 | 0.01234 | 0.01234 |",
        "| walker-walk+balls | 400.0 |  |  |  |  |  |  |",
        "![Learning curves](raw-curves.png)",
    } <= set(lines(out / "report.md"))
    assert r"my\_module.make\_env & A & 1 & 7 & 0.01234 & 0.01234 \\" in lines(out / "table.tex")
    assert (out / "raw-curves.png").exists()

    report(tmp_path, "task,A\nmy_module.make_env,5")
    assert lines(out / "summary.csv")[1:] == ["A,iqm,5,,", "A,median,5,,", "A,mean,5,,"]
    assert list(out.glob("*.png")) == []


def test_the_order_of_the_rows_changes_no_interval(tmp_path):
    rows = [
        f"{method},{task},{seed},{(seed * 37 + len(task) * ord(method)) % 101}"
        for method in "AB"
        for task in ("hopper-hop", "dog-run")
        for seed in range(7)
    ]

    def results(rows, *options):
        names = ("learning_curves", "performance_profiles", "improvement_matrix")
        with mock.patch.multiple(
            "rcrl_modules.report.output", **dict.fromkeys(names, lambda *_: None)
        ):
            out = report(tmp_path, "\n".join(["method,task,seed,score", *rows]), *options)
        return {line for path in out.glob("*.csv") for line in lines(path)}

    assert results(rows) == results(rows[::-1]) == results(rows, "--seed", "1")


def test_published_columns_follow_the_budget(tmp_path):
    (tmp_path / "t.csv").write_text("method,task,seed,env_steps,score\nA,cheetah-run,0,496000,1")
    table = score_table(read_methods([tmp_path / "t.csv"])[0])
    assert table.body == [["cheetah-run", "1.0", "518.0", "660.0", "795.0"]]


def test_method_names_stay_text(tmp_path):
    names = ["=1+1", r"_a $\nope{$ & <b>|100%"]
    text = io.StringIO()
    rows = [[name, "walker-walk", 0, steps, 5] for name in names for steps in (0, 8)]
    csv.writer(text).writerows([["method", "task", "seed", "env_steps", "score"], *rows])
    out = report(tmp_path, text.getvalue())  # As mathematics, the second name could not be drawn.
    for file in ("summary.csv", "tasks.csv", "improvement.csv"):
        assert {row["method"] for row in read_csv(out / file)} == {"'=1+1", names[1]}
    markdown = r"| Task | =1+1 | \_a &#36;\\nope{&#36; &amp; &lt;b&gt;&#124;100% |"
    assert any(line.startswith(markdown) for line in lines(out / "report.md"))
    latex = r"Task & =1+1 & \_a \$\textbackslash{}nope\{\$ \& \textless{}b\textgreater{}\textbar{}"
    assert any(line.startswith(latex + r"100\% &") for line in lines(out / "table.tex"))
    legend = learning_curves(read_methods([tmp_path / "scores.csv"])[0]).legends[0]
    assert [label.get_text() for label in legend.get_texts()] == names


def test_the_other_special_characters_are_escaped():
    assert markdown_text("# *a* [b](c) `d` ms_pacman") == r"\# \*a\* \[b\](c) \`d\` ms_pacman"
    assert markdown_text("1. a") == r"1\. a"
    assert latex_text("#a--b~^") == r"\#a-{}-b\textasciitilde{}\textasciicircum{}"


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("RCRL (λ=0.5)", r"RCRL (\ensuremath{\lambda}=0.5)"),
        ("\N{MICRO SIGN}ω±", r"\ensuremath{\mu}\ensuremath{\omega}\ensuremath{\pm}"),
        ("Mu\u0308ller é", r"M\"{u}ller \'{e}"),
        ("[a]*", "{[}a]{*}"),
        ("方法", "{[}U+65B9]{[}U+6CD5]"),
    ],
)
def test_latex_needs_no_font_beyond_the_default(text, latex):
    assert latex_text(text) == latex


@given(st.text())
def test_latex_is_printable_ascii(text):
    assert all(" " <= character <= "~" for character in latex_text(text))


def test_an_error_is_one_line_and_writes_nothing(tmp_path):
    with pytest.raises(SystemExit, match=r"^Error: .*line 2: the score of A on pong"):
        report(tmp_path, "game,A\npong,x")
    with mock.patch.dict(sys.modules, matplotlib=None), pytest.raises(SystemExit, match="'plot'"):
        report(tmp_path, "game,A\npong,1")
    assert not (tmp_path / "out").exists()
    with pytest.raises(SystemExit, match="--out must be a folder"):
        call_main("report", tmp_path / "scores.csv", "--out", tmp_path / "scores.csv")


def test_an_input_is_never_overwritten(tmp_path):
    (tmp_path / "tasks.csv").write_text("game,A\npong,1")
    with pytest.raises(SystemExit, match="would overwrite"):
        call_main("report", tmp_path / "tasks.csv", "--out", tmp_path)
    assert (tmp_path / "tasks.csv").read_text() == "game,A\npong,1"


def test_a_later_agents_published_score_stands_beside_its_runs_alone(tmp_path):
    def report(method):
        (tmp_path / "in.csv").write_text(f'method,task,seed,score\n"{method}",boxing,0,1\n')
        call_main("report", tmp_path / "in.csv", "--out", tmp_path / method)
        return (tmp_path / method / "report.md").read_text()

    page = report("RCRL on SPR")
    assert all(text in page for text in ("SPR (published)", "35.7", "SPR from Agarwal"))
    assert "DrQ(eps)" not in page
    for method in ("SPR, frozen", "RCRL on SPR with shuffled labels, pre-trained"):
        assert "SPR (published)" in report(method)
    assert "SPR" not in report("RCRL")


def test_rounding_does_not_hide_whether_a_probability_could_be_a_half(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text("method,task,seed,score\nA,freeway,0,1\nB,freeway,0,2\n")
    pairs = {(0, 1): Estimate(0.7, 0.497, 0.9), (1, 0): Estimate(0.3, 0.1, 0.503)}
    pairs[0, 0] = Estimate(0.5, None, None)
    cells = improvement_matrix(read_methods([path])[0], pairs).axes[0].texts
    texts = [cell.get_text() for cell in cells]
    assert texts == ["0.700\n(0.497, 0.900)", "0.300\n(0.100, 0.503)", "0.50"]
