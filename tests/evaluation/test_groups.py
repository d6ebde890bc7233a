"""Reports by group, the worst group and the trend."""

import numpy as np
import polars as pl
import pytest
import reference
from pytest import approx

import calibrant as cb
from calibrant.stats.contrasts import holm
from simulations import decisions, false_alarms


def shifted(gaps, sizes, seed=0):
    """Confidences that overstate accuracy by each group's gap."""
    rng, by = np.random.default_rng(seed), np.repeat(np.arange(len(gaps)), sizes)
    confidence = rng.uniform(0.5, 1, len(by))
    return rng.random(len(by)) < confidence - np.array(gaps)[by], confidence, by


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_group_is_reported_as_its_rows_alone_would_be(weighted, clustered):
    y, logits = reference.classifier(1_500, 3, temperature=1.3)
    rng = np.random.default_rng(1)
    by = rng.choice(["site 10", "site 2", "other"], 1_500)
    extras = {"sample_weight": rng.random(1_500) + 0.5} if weighted else {}
    extras |= {"cluster": rng.integers(0, 60, 1_500)} if clustered else {}
    report = cb.evaluate(y, logits=logits, by=by, **extras)
    assert list(report.groups) == list(report.to_dict()["groups"]) == ["other", "site 2", "site 10"]
    for name, group in report.groups.items():
        rows = by == name
        alone = cb.evaluate(y[rows], logits=logits[rows], **{key: column[rows] for key, column in extras.items()})
        for field in ("n", "n_clusters", "accuracy", "auroc", "brier", "nll", "mce"):
            assert getattr(group, field) == approx(getattr(alone, field))
        assert vars(group.ece) | {"p_value": 0} == approx(vars(alone.ece) | {"p_value": 0})
        assert group.ece.p_value == approx(alone.ece.p_value, abs=0.04 * clustered + 1e-9)
        assert vars(group.rms_error) == approx(vars(alone.rms_error))


def test_equal_mass_groups_share_their_edges():
    y, confidence, by = shifted([0, 0.1], [500, 500])
    report = cb.evaluate(y, confidence=confidence, by=by, strategy="quantile", n_bins=4)
    expected = [*reference.inner_edges(confidence, 4, "quantile"), 1]
    assert [[b.high for b in group.bins] for group in report.groups.values()] == [expected] * 2


def test_a_tiny_group_is_not_ranked_worst():
    y, confidence, by = shifted([0, 0.1, 0.5], [3_000, 3_000, 8])
    report = cb.evaluate(y, confidence=confidence, by=np.array(["fine", "off", "tiny"])[by])
    summary = report.group_summary
    assert report.groups["tiny"].ece.value > report.groups["off"].ece.value
    assert (summary.worst, summary.trend) == ("off", None)
    assert [verdict.too_small for verdict in summary.verdicts.values()] == [False, False, True]
    assert "too small" in str(report) and "worst group is off" in str(report)


def test_one_bad_group_is_found_among_a_thousand():
    y, confidence, by = shifted([0] * 700 + [0.3] + [0] * 299, [200] * 1_000)
    report = cb.evaluate(y, confidence=confidence, by=by)
    assert report.group_summary.worst == "700"
    assert len(str(report).splitlines()) < 45


def test_holm():
    # R: p.adjust(c(0.01, 0.04, 0.03, 0.5), "holm")
    assert holm(np.array([0.01, 0.04, 0.03, 0.5])) == approx([0.04, 0.09, 0.09, 0.5])


@pytest.mark.parametrize(
    ("names", "order"),
    [
        ([1, 2, 3], None),
        (np.array(["2026-01-01", "2026-01-11", "2026-01-21"], "datetime64[D]"), None),
        (["2026-07", "2026-08", "2026-09"], None),
        (["mild", "heavy", "severe"], ["mild", "heavy", "severe"]),
    ],
)
def test_trend(names, order):
    y, confidence, by = shifted([0.05, 0.1, 0.15], [5_000] * 3)
    report = cb.evaluate(y, confidence=confidence, by=np.array(names)[by], group_order=order)
    trend = report.group_summary.trend
    assert (trend.first, trend.last) == (str(names[0]), str(names[-1]))
    assert 0 < trend.low < 0.1 < trend.high
    assert "rising" in [finding.kind for finding in report.findings]


@pytest.mark.parametrize(
    ("event", "arguments"), [m for m in decisions.MISTAKES if "group" in m[0].__name__ and m[1] != (50,)]
)
def test_false_findings_are_rare(event, arguments):
    assert decisions.rate(event, arguments, 100) <= false_alarms.most_alarms(100)


def test_a_bare_metric_does_not_ignore_groups():
    with pytest.raises(cb.InputError, match="evaluate"):
        cb.ece([0, 1], [0.2, 0.8], by=["a", "b"])


def test_command_line(run, tmp_path):
    y, confidence, by = shifted([0, 0.2, 0], [300, 300, 3])
    table = {
        "correct": y,
        "confidence": confidence,
        "site": np.array(["<b>a", r"$\b$", "_c"])[by],
        "patient": np.arange(603) // 3,
    }
    pl.DataFrame(table).write_csv(tmp_path / "in.csv")
    outputs = "--html", tmp_path / "r.html", "--plot-groups", tmp_path / "g.png"
    code, out, _ = run("report", tmp_path / "in.csv", "--by", "site", "--cluster", "patient", *outputs)
    assert code == 0 and "201 clusters" in out and r"worst group is $\b$" in out
    assert "<b>" not in (tmp_path / "r.html").read_text() and (tmp_path / "g.png").exists()
