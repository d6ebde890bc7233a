"""What `apply` accepts, and what it keeps."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import calibrant as cb

RISK = np.linspace(0.05, 0.95, 200)
SICK = (np.random.default_rng(0).random(200) < RISK**2).astype(int)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cb.fit_calibrator(SICK, RISK).save("cal.json")


@pytest.mark.parametrize(
    ("fitted", "applied", "flags", "is_accepted"),
    [
        ("prob_sick", "prob_sick", [], True),
        ("prob_sick", "Prob_Sick", [], True),
        ("prob_sick", "prob", [], True),
        ("prob_sick", "prob_1", [], True),
        ("prob_sick", "prob_well", [], False),
        ("prob_sick", "prob_0", [], False),
        ("prob", "prob_well", [], False),
        ("prob", "prob_negative", [], False),
        ("prob", "prob", ["--pos-label", "0"], False),
        ("prob", "prob_yes", [], True),
        ("prob", "prob_sick", ["--pos-label", "1"], True),
    ],
)
def test_a_map_is_never_applied_to_what_may_be_the_other_class(run, fitted, applied, flags, is_accepted):
    pl.DataFrame({"label": SICK, fitted: RISK}).write_csv("val.csv")
    pl.DataFrame({applied: RISK}).write_csv("new.csv")
    assert run("fit", "val.csv", "-o", "fitted.json")[0] == 0
    code, _, err = run("apply", "fitted.json", "new.csv", "-o", "out.csv", *flags)
    if is_accepted:
        assert pl.read_csv("out.csv")[applied].to_numpy() == pytest.approx(
            cb.load_calibrator("cal.json").predict_proba(RISK)
        )
    else:
        assert code == 2 and "--pos-label" in err and not Path("out.csv").exists()


def test_no_column_is_lost_unsaid(run):
    Path("a.csv").write_text("prob\n0.5\n")
    Path("b.csv").write_text("prob,site\n0.5,north\n")
    code, _, err = run("apply", "cal.json", "?.csv", "-o", "out.csv")
    assert code == 2 and "no column 'site'" in err
    np.savez("a.npz", prob=RISK, names=["well", "sick"])
    assert "Not copied, for want of a value per row: 'names'" in run("apply", "cal.json", "a.npz", "-o", "out.npz")[1]


def test_other_columns_reach_an_archive(run):
    pl.DataFrame({"file": ["a.png", None], "tags": [[1], [2, 3]], "prob": [0.2, 0.7]}).write_parquet("in.parquet")
    assert run("apply", "cal.json", "in.parquet", "-o", "out.npz")[0] == 0
    assert [np.load("out.npz")[name].tolist() for name in ("file", "tags")] == [["a.png", ""], ["[1]", "[2,3]"]]


def test_bytes_go_only_where_they_can_be_kept(run):
    pl.DataFrame({"image": [{"bytes": b"\xff"}], "prob": [0.2]}).write_parquet("in.parquet")
    assert "'image' holds bytes" in run("apply", "cal.json", "in.parquet", "-o", "out.jsonl")[2]
    run("apply", "cal.json", "in.parquet", "-o", "out.arrow")
    assert pl.read_ipc("out.arrow")["image"].to_list() == [{"bytes": b"\xff"}]
