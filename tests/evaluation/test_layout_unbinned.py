"""The unbinned part as users meet it: in the summary, the page, the JSON and figures."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from pytest import approx

import calibrant as cb

# Two risks whose log-odds are twice those observed, so the slope is exactly a half.
Y, P = [1] * 25 + [0] * 75 + [1] * 75 + [0] * 25, [0.1] * 100 + [0.9] * 100


def drawn(plot):
    ax = Figure().add_subplot()
    plot(ax=ax)
    return ax, {line.get_label(): line.get_xydata() for line in ax.lines}


def test_only_a_risk_model_has_a_slope():
    (line,) = (line for line in str(cb.evaluate(Y, P)).splitlines() if "Slope" in line)
    assert "0.5000" in line
    answers = cb.evaluate(Y, confidence=P)
    assert "Slope" not in str(answers) and answers.to_dict()["unbinned"]["risk"] is None
    with pytest.raises(cb.InputError, match="one class"):
        answers.plot_net_benefit()


def test_the_figures_show_the_data():
    report = cb.evaluate(Y, P)
    ax, lines = drawn(report.plot_isotonic)
    assert np.unique(lines["Isotonic fit"], axis=0).ravel() == approx([0.1, 0.25, 0.9, 0.75])
    assert "MCB 0.02" in ax.get_title("left") and "noise floor" in ax.get_title("left")
    assert drawn(report.plot_smooth)[1]["Smoothed"][[0, -1]].ravel() == approx([0.1, 0.25, 0.9, 0.75], abs=1e-3)
    assert dict(drawn(report.plot_net_benefit)[1]["Refer by the model"])[0.5] == approx((75 - 25) / 200)


def test_a_constant_score_is_drawn_as_a_point():
    ax, _ = drawn(cb.evaluate([1, 0, 1, 1] * 10, [0.6] * 40).plot_smooth)
    assert [line.get_xydata().tolist() for line in ax.lines if line.get_marker() == "o"] == [[approx([0.6, 0.75])]]


@pytest.mark.parametrize(
    ("y", "p", "cluster", "phrase"),
    [
        ([1], [1.0], None, "leave out 1 row at exactly 0 or 1"),
        ([0, 0, 1, 1], [0.1, 0.2, 0.8, 0.9], None, "No finite slope fits"),
        (Y, P, np.arange(200) % 5, "An interval needs the worth of 10 rows of each outcome, and 20 clusters"),
    ],
)
def test_the_page_says_what_is_missing(y, p, cluster, phrase):
    assert phrase in cb.evaluate(y, p, cluster=cluster).to_html()


def test_thresholds_from_the_command_line(run_json, tmp_path):
    (tmp_path / "risks.csv").write_text("label,prob\n" + "".join(f"{y},{p}\n" for y, p in zip(Y, P, strict=True)))
    result = run_json("report", tmp_path / "risks.csv", "--probs", "prob", "--referral-thresholds", "0.2,0.95")
    referral = result["unbinned"]["risk"]["referral"]
    assert [(row["threshold"], row["ppv"]) for row in referral] == [(0.2, approx(0.75)), (0.95, None)]
