"""Diagrams and tables on a log or logit scale, and the options of figures."""

import re

import numpy as np
import polars as pl
import pytest
import reference
from matplotlib.figure import Figure
from PIL import Image
from pytest import approx
from scipy.special import expit

import calibrant as cb
from calibrant.evaluation.scales import reliability_of
from calibrant.output.document import AUTO
from simulations import scaled_bands

RNG = np.random.default_rng(0)
LOG_ODDS = RNG.normal(-6, 1.5, 20_000)
P = expit(LOG_ODDS)
Y = RNG.random(len(P)) < expit(0.7 * LOG_ODDS - 1)


@pytest.fixture(scope="module")
def rare():
    return cb.evaluate(Y, P)


def drawn(result, **options):
    ax = Figure().add_subplot()
    result.plot(ax=ax, **options)
    return ax


def test_a_rare_outcome_gets_log_bins_and_keeps_its_ece(rare):
    scale, bins, _ = reliability_of(rare, AUTO)
    assert scale == "log" and max(b.share for b in bins) < 0.3 and sum(b.n for b in bins) == len(P)
    for b in bins:
        rows = (b.low < P) & (b.high >= P)
        assert (b.n, b.confidence, b.accuracy) == approx((rows.sum(), P[rows].mean(), Y[rows].mean()))
    assert rare.ece.value == approx(reference.ece(Y, P)) and rare.bins[0].share > 0.95
    ax = drawn(rare)
    assert ax.get_xscale() == ax.get_yscale() == "log" and "log scale" in ax.get_xlabel()
    assert "Log bin says" in str(rare)


@pytest.mark.parametrize(
    ("p", "scale"),
    [
        (1 - P, "logit"),
        (np.r_[P[::2], 1 - P[1::2]], "logit"),
        (RNG.random(len(P)), "linear"),
        (np.zeros(len(P)), "linear"),
    ],
    ids=["near 1", "both ends", "spread", "exactly 0"],
)
def test_the_scale_suits_the_rows(p, scale):
    assert drawn(cb.evaluate(Y, p)).get_xscale() == scale


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stream_gets_the_same_bins_for_rounded_scores(dtype):
    p, accumulator = P.round(4).astype(dtype), cb.Accumulator()
    for part in np.array_split(np.arange(len(p)), 3):
        accumulator.update(Y[part], p[part])
    streamed, whole = (reliability_of(r, AUTO).bins for r in (accumulator.report(), cb.evaluate(Y, p)))
    assert [(b.high, b.n) for b in streamed] == [(b.high, b.n) for b in whole]
    assert [b.accuracy for b in streamed] == approx([b.accuracy for b in whole])


def test_limits_get_bins_of_their_own(rare):
    ax = drawn(rare, limits=(0, 0.05))
    (points,) = [line.get_xydata() for line in ax.lines if line.get_label() == "Bin mean"]
    assert ax.get_xscale() == "linear" and ax.get_xlim() == approx((0, 0.05))
    assert points[0] == approx([P[P <= 0.005].mean(), Y[P <= 0.005].mean()]) and len(points) > 5
    low, high = drawn(rare, scale="log", limits=(0, 0.05)).get_xlim()
    assert 0 < low < 0.001 and high == approx(0.05)


@pytest.mark.parametrize("figure", ["reliability", "curve", "isotonic", "decision"])
@pytest.mark.parametrize("p", [[0.0, 1.0], [0.0, 0.0], [0.3, 0.3], [1e-300, 1 - 1e-16]], ids=str)
def test_any_scores_can_be_drawn_on_any_scale(figure, p):
    report = cb.evaluate([0, 1, 0, 0], p * 2)
    for options in ({"scale": "log"}, {"scale": "logit"}, {"limits": (0.6, 0.7)}):
        ax = drawn(report, figure=figure, **options)
        assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()


@pytest.mark.parametrize("figure", ["reliability", "curve", "decision", "sweep"])
def test_at_a_column_s_width_the_legend_is_clear_and_nothing_is_cut(rare, tmp_path, figure):
    made = rare.plot(tmp_path / "figure.svg", figure=figure, size=(3.4, 3.4))
    made.draw_without_rendering()
    (ax,), whole = made.axes, made.get_tightbbox()
    assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())
    assert min(whole.x0, whole.y0) >= 0 and max(whole.x1, whole.y1) <= 3.4


def test_discrete_scores_get_a_bar_each_and_one_smooth_band():
    p = np.repeat([0.1, 0.5, 0.9], 300)
    report = cb.evaluate(np.arange(900) % 10 < 10 * p, p)
    (bars,) = [c for c in drawn(report).collections if "range" in c.get_label()]
    assert [segment[0, 0] for segment in bars.get_segments()] == approx([0.1, 0.5, 0.9])
    (band,) = [c for c in drawn(report, figure="smooth").collections if "range" in c.get_label()]
    assert len(band.get_paths()) == 1


def test_forty_groups_keep_their_names():
    names = [f"merchant {k}" for k in range(40)]
    ax = drawn(cb.evaluate(Y[:4000], P[:4000], by=names * 100), figure="trend")
    assert [label.get_text() for label in ax.get_yticklabels()] == names


def test_a_group_s_row_has_its_ratio_and_direction():
    y = np.concatenate([np.arange(1000) < events for events in (50, 101, 200)])
    text = str(cb.evaluate(y, np.full(3000, 0.1), by=np.repeat(["a", "b", "c"], 1000)))
    for row in (r"a .* 0\.50 +too high", r"b .* 1\.01 +\(low\)", r"c .* 2\.00 +too low"):
        assert re.search(f"^{row}$", text, re.MULTILINE)


@pytest.mark.parametrize(
    "options",
    [{"scale": "sqrt"}, {"limits": (0.5, 0.1)}, {"limits": 0.5}, {"figure": "pie"}, {"size": (0, 3)}],
    ids=str,
)
def test_a_bad_option_is_named(rare, tmp_path, options):
    with pytest.raises(cb.InputError, match=next(iter(options))):
        rare.plot(tmp_path / "figure.png", **options)


def test_the_command_line_writes_any_figure_as_a_tiff(run, tmp_path):
    pl.DataFrame({"label": Y, "prob": P}).write_parquet(file := tmp_path / "rare.parquet")
    flags = "--figure", "decision", "--axis", "log", "--limits", "0,0.05", "--size", "3.4,3"
    assert run("report", file, "--plot", tmp_path / "decision.tiff", *flags)[0] == 0
    with Image.open(tmp_path / "decision.tiff") as image:
        assert (image.format, image.size) == ("TIFF", (1020, 900))
    code, _, err = run("report", file, "--figure", "sweep")
    assert code == 2 and "--plot" in err


def test_a_paper_says_what_the_slope_excludes():
    table = cb.results_table(cb.evaluate(Y, np.where(np.arange(len(P)) < 444, 0, P)))
    assert "slope excludes 444 predictions of exactly 0 or 1" in table.methods
    assert re.search(r"Not in slope \|\n.*\n.* 444 \|", table.to_markdown())


@pytest.mark.parametrize("design", scaled_bands.DESIGNS)
def test_the_band_covers_a_calibrated_model(design):
    assert scaled_bands.coverage("rare", design, 40) >= 0.92


def test_the_verdict_and_the_whole_vector_are_shown():
    labels, logits = reference.classifier(600, 4, temperature=3)
    report = cb.evaluate(labels, logits=logits)
    table = cb.results_table(report)
    assert re.search(r"p < 0.001.*Whole vector .*; p < 0.001", str(report), re.DOTALL)
    assert "| Vector p | Joint p |" in table.to_markdown()
    assert "Widmann" in table.methods and re.search("combines the [^.;]*whole-vector", table.methods)
