"""Several labels in comparisons, gates, tables and running totals, against each label measured alone."""

import csv
import io
import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import calibrant as cb
from calibrant.io.tables import pieces
from simulations import labels as simulation

N, NAMES = 4000, ["edema", "mass", "nodule"]
FIXTURE = Path(__file__).parents[1] / "fixtures" / "accumulator_v3_labels.json"
_rng = np.random.default_rng(0)
P = _rng.uniform(0.05, 0.95, (N, 3))
Y = (_rng.random(P.shape) < P).astype(float)
Y[:1500, 2] = np.nan
BROKEN = P ** [1, 3, 1]
SITE = _rng.choice(["a", "b"], N)


def model(probs, rows=slice(None), **options):
    return cb.MultiLabel(Y[rows], probs[rows], classes=NAMES, **options)


def eces(probs):
    return np.array([cb.ece(y[y == y], p[y == y]) for y, p in zip(Y.T, probs.T, strict=True)])


def write(path, probs):
    columns = {f"label_{name}": Y[:, k] for k, name in enumerate(NAMES)}
    pl.DataFrame(columns | {f"prob_{name}": probs[:, k] for k, name in enumerate(NAMES)} | {"site": SITE}).write_csv(
        path
    )
    return path


def test_a_comparison_gives_the_mean_and_each_label():
    turned = cb.MultiLabel(Y[:, ::-1], BROKEN[:, ::-1], classes=NAMES[::-1])
    result, expected = cb.compare({"old": model(P), "new": turned}), eces(BROKEN) - eces(P)
    assert result.differences["new"].ece.value == pytest.approx(expected.mean()) and result.paired
    each = result.label_differences["new"]
    assert [each[name].value for name in NAMES] == pytest.approx(expected)
    assert [each[name].sign for name in NAMES] == [0, 1, 0]
    assert "'mass'" in str(result) and "paired by row" in cb.methods_paragraph(result)


def test_the_first_line_tells_of_a_label_that_a_mean_hides():
    result = cb.compare({"old": model(BROKEN), "new": model(P ** [3, 1, 1])})
    assert result.findings[0].kind == "undecided" and "('edema'), new is worse" in result.findings[0].text


def test_the_gate_fails_one_broken_label_whatever_the_mean():
    assert eces(BROKEN).mean() < 0.12
    result = cb.check(model(BROKEN), max_ece=0.12)
    assert not result and [(c.label, c.status) for c in result.criteria if c.status != "pass"] == [("mass", "fail")]
    assert cb.check(model(P), max_ece=0.12) and cb.check(model(P), baseline=model(P))
    assert cb.check(model(BROKEN), baseline=model(P)).status == "fail"


def test_other_labels_are_refused():
    other, one = cb.MultiLabel(Y, P, classes=["a", "b", "c"]), cb.Predictions(Y[:, 0], P[:, 0])
    for wrong in (other, one):
        total = cb.Accumulator()
        total.update(model(P))
        for call in (lambda m: cb.compare(model(P), m), lambda m: cb.check(model(P), baseline=m), total.update):
            with pytest.raises(cb.InputError, match="label"):
                call(wrong)
        assert total.n == N
    with pytest.raises(cb.InputError, match="'nodule', so they cannot be checked"):
        cb.check(model(P, slice(1000)), max_ece=0.1)


def test_thresholds_are_refused_and_not_ignored():
    with pytest.raises(cb.InputError, match="several labels are not compared at thresholds"):
        cb.compare(model(P), model(BROKEN), referral_thresholds=[0.1])


def test_the_table_has_the_mean_and_every_label_in_each_group():
    report = cb.evaluate(model(BROKEN, by=SITE))
    table = cb.results_table(report)
    rows = list(csv.DictReader(io.StringIO(table.to_csv())))
    assert [(row["group"], row["label"]) for row in rows] == [
        (g, n) for g in ("", "a", "b") for n in ("(mean)", *NAMES)
    ]
    assert [float(row["ece"]) for row in rows[:4]] == pytest.approx([eces(BROKEN).mean(), *eces(BROKEN)])
    assert table.rows[0].p_value == report.p_value and "nodule" in table.to_latex()
    assert "exactly 0 or 1" not in table.methods
    assert "4,000 cases for each of 3 labels, after excluding 1,500 (missing label)" in table.methods


def summary(report):
    each = [
        (n, r["n"], r["left_out"], round(r["ece"]["value"], 9), round(r["brier"], 9))
        for n, r in report["labels"].items()
    ]
    return (
        report["n"],
        report["notes"],
        each,
        {name: round(own["ece"]["high"], 7) for name, own in report["groups"].items()},
    )


def test_running_totals_give_the_report_on_all_the_rows(tmp_path):
    parts = [cb.Accumulator(), cb.Accumulator()]
    for start in range(0, N, 500):  # The first batches do not give the last label.
        parts[start >= 1000].update(model(BROKEN, slice(start, start + 500), by=SITE[start : start + 500]))
    parts[0].save(tmp_path / "part.json")
    total = cb.Accumulator.load(tmp_path / "part.json") + pickle.loads(pickle.dumps(parts[1]))
    assert summary(total.report().to_dict()) == summary(cb.evaluate(model(BROKEN, by=SITE)).to_dict())
    assert total.point_values()["ece"] == pytest.approx(eces(BROKEN).mean())
    assert "nodule" in parts[0].report().notes[0] and (total + total).n == 2 * N


def test_saved_totals_of_version_3_open():
    """Of the labels [[1, 0], [1, 1], [0, nan]] and the probabilities [[0.9, 0.2], [0.8, 0.6], [0.3, 0.5]]."""
    report = cb.Accumulator.load(FIXTURE).report()
    assert {name: own.ece.value for name, own in report.labels.items()} == pytest.approx({"cough": 0.2, "fever": 0.3})


def test_damaged_totals_are_refused(tmp_path):
    saved = json.loads(FIXTURE.read_text())
    saved["labels"]["n"] = 1
    (tmp_path / "a.json").write_text(json.dumps(saved))
    with pytest.raises(cb.InputError, match="damaged"):
        cb.Accumulator.load(tmp_path / "a.json")


def test_a_large_file_is_streamed(tmp_path, monkeypatch, run_json):
    whole = run_json("report", path := write(tmp_path / "a.csv", BROKEN), "--by", "site")
    for name, size in (("MOST_IN_MEMORY", 20_000), ("PIECE_BYTES", 50_000), ("_MOST_PIECE_ROWS", 512)):
        monkeypatch.setattr(pieces, name, size)
    streamed = run_json("report", path, "--by", "site")
    assert streamed["settings"]["accumulated"] and summary(streamed) == summary(whole)


def test_the_commands_take_several_labels(tmp_path, run):
    old, new = write(tmp_path / "old.csv", P), write(tmp_path / "new.csv", BROKEN)
    assert run("check", new, "--baseline", old, "--html", tmp_path / "check.html")[0] == 1
    assert (
        run("compare", old, new, "--by", "site", "--table", tmp_path / "both.md", "--html", tmp_path / "c.html")[0] == 0
    )
    assert run("report", new, "--table", tmp_path / "one.md", "--methods", tmp_path / "m.txt")[0] == 0
    assert [(tmp_path / name).read_text().count("nodule") for name in ("both.md", "one.md")] == [6, 1]


def test_intervals_and_the_gate_keep_their_rates():
    covered, each_covered, wrongly_failed = simulation.rates("slight", 0.7, 3, 400, replicates=30)
    assert min(covered, each_covered) >= 0.87 and wrongly_failed <= 0.13
