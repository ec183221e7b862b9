"""The verdicts of `make bench`, on made-up timings."""

import pytest


def run(ours_ms, baseline_ms=100, cpu="Alpha", group="sort, cpu"):
    cases = [("plain", baseline_ms, None), ("untracked", 10 * ours_ms, None), ("ours", ours_ms, 4)]
    details = {"hardware": "2 threads", "peak_mb": 1}
    return {
        "machine_info": {"node": "private-name", "cpu": {"brand_raw": cpu}},
        "benchmarks": [
            {
                "group": group,
                "stats": {"min": ms / 1e3},
                "extra_info": details
                | {"name": name, "baseline": name == "plain", "at_least": bar},
            }
            for name, ms, bar in cases
            if ms
        ],
    }


@pytest.mark.parametrize(
    ("later", "failures"),
    [
        (run(12), []),
        (run(30, baseline_ms=300), []),
        (run(20), ["sort, cpu: ours fell from 10.0x to 5.0x"]),
        (run(20, cpu="Beta"), []),
        (run(50, cpu="Beta"), ["sort, cpu: ours is at 2.0x, below its minimum of 4x"]),
        (run(50, baseline_ms=None), []),
    ],
    ids=["noise", "slow day", "regression", "other hardware", "below minimum", "no baseline"],
)
def test_verdict(benchmarks, tmp_path, later, failures):
    compare = benchmarks("compare")
    for earlier in (run(10), run(10, group="search, cpu")):
        compare["store"](compare["summarise"](earlier), tmp_path)
    assert compare["judge"](compare["summarise"](later), tmp_path) == failures
    assert "private-name" not in (tmp_path / "alpha-2-threads.json").read_text()
