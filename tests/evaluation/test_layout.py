"""Text, figures and the page."""

import base64
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import reference
from matplotlib import pyplot
from pytest import approx

import calibrant as cb

NAMES = ["<b>bold</b>", "[red]x[/red]", r"$\nope$", "\x1b[2Jclear"]


@pytest.fixture(scope="module")
def report():
    y, logits = reference.classifier(2_000, 4, temperature=2)
    return cb.evaluate(cb.Predictions(y, logits=logits, classes=NAMES, name="<script>alert(1)</script>\x1b[31m$a$.csv"))


def test_the_summary_fits_one_screen(report):
    lines = str(report).splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert f"{report.ece.value:.4f}  95% CI {report.ece.low:.4f} to {report.ece.high:.4f}" in str(report)


def test_names_stay_text_in_a_terminal(report):
    assert "\x1b" not in str(report)
    assert r"<script>alert(1)</script>\x1b[31m$a$.csv" in str(report)


def test_the_page_is_self_contained_and_names_stay_text(report, tmp_path):
    page = report.to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().strip() == page
    assert not re.search(r"<script|<b>|<link|\x1b|https?:", page)
    assert "&lt;b&gt;bold&lt;/b&gt;" in page
    images = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'src="data:[^,]*,([^"]*)"', page)]
    assert len(images) == page.count("<img") >= 6
    drawn = "".join(text for image in images for text in image.itertext())
    assert all(f"Class {name}" in drawn for name in NAMES[:3])


def test_a_notebook_gets_a_fragment(report):
    assert "<img" in report._repr_html_() and "<body" not in report._repr_html_()


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_figures_are_written_and_leave_no_trace(report, tmp_path, suffix, start):
    style, figures = dict(matplotlib.rcParams), pyplot.get_fignums()
    for plot in (report.plot, report.plot_classes, report.plot_sweep):
        plot(tmp_path / f"figure.{suffix}")
        written = (tmp_path / f"figure.{suffix}").read_bytes()
        assert written.startswith(start) and b"/Type3" not in written
    assert (dict(matplotlib.rcParams), pyplot.get_fignums()) == (style, figures)
    assert [path.name for path in tmp_path.iterdir()] == [f"figure.{suffix}"]


def test_the_diagram_shows_the_table_on_the_given_axes():
    y, p = np.r_[np.arange(20) < 5, np.arange(40) < 30], np.repeat([0.1, 0.9], [20, 40])
    figure, (other, ax) = pyplot.subplots(1, 2)
    assert cb.evaluate(y, p, n_bins=10).plot(ax=ax) is figure
    assert not other.has_data() and len(figure.axes) == 2
    (points,) = [line for line in ax.lines if line.get_label() == "Bin mean"]
    assert points.get_xydata() == approx(np.array([[0.1, 0.25], [0.9, 0.75]]))
    heights = np.ptp(ax.patches[0].get_xy()[:8, 1].reshape(2, 4), axis=1)
    assert heights / heights[1] == approx([0.5, 1])
    assert re.search(r"ECE 0.150 \(95% CI .*n = 60; 10 equal-width bins", ax.get_title("left"), re.DOTALL)
    assert "95% range if calibrated" in [text.get_text() for text in ax.get_legend().get_texts()]
    pyplot.close(figure)


def test_chosen_classes(report, tmp_path):
    (ax,) = report.plot_classes(tmp_path / "one.svg", classes=[NAMES[1]]).axes
    assert ax.get_title("left").startswith("Class [red]x[/red]")
    with pytest.raises(cb.InputError, match="'nope' is not one of"):
        report.plot_classes(classes=["nope"])


def test_a_target_that_cannot_be_written(report, tmp_path):
    with pytest.raises(cb.InputError, match=r"\.png, \.svg, \.pdf or \.tiff"):
        report.plot(tmp_path / "figure.docx")
    with pytest.raises(cb.InputError, match="cannot be written"):
        report.to_json(tmp_path / "absent" / "report.json")


@pytest.mark.parametrize("n_groups", [1, 3, 5])
def test_nothing_is_cut_off_at_the_edge_of_a_figure(n_groups, tmp_path):
    y, logits = reference.classifier(600, 2)
    report = cb.evaluate(y, logits=logits, pos_label=1, by=np.arange(600) % n_groups)
    for plot in (report.plot, report.plot_groups, report.plot_trend):
        plot(tmp_path / "figure.png")
        pixels = pyplot.imread(tmp_path / "figure.png")
        assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 1
