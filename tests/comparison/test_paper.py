"""Markdown, the results table and the methods paragraph."""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pytest import approx

import calibrant as cb
from calibrant.output.document import Bullets, Document, Section, Table
from calibrant.output.markup import latex_escaped, markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_[]()<>|~$&#!-+=.:@ 1a", "<b>", "&amp;", "---", "1.", "<1@a.b>", "http://a.b"]


def texts(source):
    """Each run of text as a Markdown parser reads it. Markup fails."""
    runs = [token.children for token in PARSER.parse(source) if token.type == "inline"]
    assert {child.type for run in runs for child in run} <= {"text"}
    return ["".join(child.content for child in run) for run in runs]


def sample(n=600):
    rng = np.random.default_rng(0)
    p = rng.random(n)
    return rng.random(n) < p**1.5, p


@pytest.fixture(scope="module")
def report():
    return cb.evaluate(*sample())


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join).map(str.strip).filter(bool))
@example("<1@a.b>")
@example("a\\|b")
@example("1. a")
@example("_a_ a_a")
def test_any_text_stays_text_in_markdown(text):
    document = Document(text, text, [Section(text, [text, Bullets([text]), Table([text], [[text]])])])
    assert texts(markdown(document)) == [text] * 7


def test_markdown_has_no_formula_mention_or_line_break():
    assert markdown(Document("$x$ @a #1 :b:\nc", "", [])) == r"## \$x\$ \@a \#1 \:b\:\\nc"


def test_a_report_as_markdown_holds_its_findings_and_figures(report, tmp_path):
    read = texts(report.to_markdown(tmp_path / "report.md"))
    assert {finding.text for finding in report.findings} < set(read)
    assert read[read.index("ECE") + 1] == f"{cb.ece(*sample()):.4f}"
    assert (tmp_path / "report.md").read_text() == report.to_markdown() + "\n"


def test_latex_commands_are_spelled_out():
    assert latex_escaped(r"\input{a_b} 5% $x$ ^^ [1]--") == (
        r"\textbackslash{}input\{a\_b\} 5\% \$x\$ \textasciicircum{}\textasciicircum{} {[}1{]}-{}-"
    )


def test_the_table_has_a_row_for_each_group_with_that_groups_figures():
    y, p = sample()
    site = np.where(np.arange(600) < 200, "north", "south")
    table = cb.results_table(cb.evaluate(y, p, by=site))
    rows = list(csv.DictReader(io.StringIO(table.to_csv())))
    assert [(row["group"], row["n"]) for row in rows] == [("", "600"), ("north", "200"), ("south", "400")]
    assert float(rows[1]["ece"]) == approx(cb.ece(y[:200], p[:200]), abs=1e-12)
    assert float(rows[2]["brier"]) == approx(np.mean((p - y)[200:] ** 2), abs=1e-12)
    assert re.search(rf"north & 200 & {np.mean((p > 0.5)[:200] == y[:200]):.3f} &", table.to_latex())
    assert "each of 2 groups" in table.methods


def test_a_comparison_gives_a_row_for_each_model():
    y, p = sample()
    table = cb.results_table(cb.compare({"a": cb.Predictions(y, p), "b": cb.Predictions(y, p**1.5)}))
    assert [(row.model, row.ece.value) for row in table.rows] == [
        ("a", approx(cb.ece(y, p))),
        ("b", approx(cb.ece(y, p**1.5))),
    ]
    assert "For a" not in table.methods and "paired by row" in table.methods


def test_names_stay_text_in_every_format(report, tmp_path):
    names = ["=1+1", "@a, b", '[x] | "y" & $z$', "-3"]
    table = cb.results_table(dict.fromkeys(names, report))
    assert [row["model"] for row in csv.DictReader(io.StringIO(table.to_csv()))] == ["'=1+1", "'@a, b", *names[2:]]
    assert set(names) < set(texts(table.to_markdown()))
    lines = [line for line in table.to_latex().splitlines() if line.endswith(r"\\")]
    assert {len(re.findall(r"(?<!\\)&", line)) for line in lines} == {len(names), 13}, (
        "the risk table's, and the other's"
    )
    assert [label.get_text() for label in table.plot(tmp_path / "ece.png").axes[0].get_yticklabels()] == names


def test_settings_that_differ_are_stated_for_each_model(report):
    table = cb.results_table({"wide": report, "mass": cb.evaluate(*sample(), n_bins=10, strategy="quantile")})
    assert {"Bins", "15 equal-width bins", "10 equal-mass bins"} < set(texts(table.to_markdown()))
    assert re.search(r"For wide, [^.]* 15 equal-width bins[^.]*\. For mass, [^.]* 10 equal-mass bins", table.methods)


def test_the_paragraph_states_what_was_done_and_no_more(report):
    text = cb.methods_paragraph(report)
    for words in (
        "600 predictions",
        "positive class",
        "15 equal-width",
        "95%",
        "Stein",
        "as independent",
        cb.__version__,
    ):
        assert words in text
    assert not re.search("cluster|sampling weights|group", text)


def test_the_paragraph_is_true_of_weights_and_clusters():
    weights = np.tile([0, 1, 3], 200)
    text = cb.methods_paragraph(cb.evaluate(*sample(), sample_weight=weights, cluster=np.arange(600) // 6))
    for words in ("400 predictions in 100 clusters", "excluding 200 (weight 0)", "sampling weights", "jackknife"):
        assert words in text
    assert "as independent" not in text
    assert "jackknife" not in cb.methods_paragraph(cb.evaluate(*sample(), cluster=np.arange(600)))


def test_no_method_is_claimed_for_an_interval_that_was_not_given():
    table = cb.results_table(cb.evaluate(*sample(), cluster=np.arange(600) % 5))
    assert "No confidence interval" in table.methods and "jackknife" not in table.methods
    assert "n/a" in texts(table.to_markdown())
    assert next(csv.DictReader(io.StringIO(table.to_csv())))["ece_low"] == ""


@pytest.mark.parametrize("results", [{}, [], {"a": 0.1}, 0.1])
def test_only_reports_make_a_table(results):
    with pytest.raises(cb.InputError, match="does not hold reports"):
        cb.results_table(results)


def test_the_command_writes_the_table_and_the_paragraph(run, tmp_path):
    table, methods = tmp_path / "table.tex", tmp_path / "methods.tex"
    assert run("report", "examples/digits.csv", "--table", table, "--methods", methods)[0] == 0
    assert table.read_text() == cb.results_table(cb.evaluate(cb.read("examples/digits.csv"))).to_latex() + "\n"
    assert "1,597 predictions" in methods.read_text() and r"95\% confidence" in methods.read_text()


def test_the_command_never_writes_over_its_input_or_guesses_a_format(run, tmp_path):
    (source := tmp_path / "in.csv").write_text(rows := "correct,confidence\n1,0.9\n")
    for flags in (["--table", source], ["--table", tmp_path / "t.doc"], ["--methods", tmp_path / "m.csv"]):
        assert run("report", source, *flags)[:2] == (2, "")
    assert list(tmp_path.iterdir()) == [source] and source.read_text() == rows


def test_a_risk_model_gets_its_slope_and_observed_over_expected():
    # Two risks whose log-odds, -ln 4 and ln 4, are twice the observed ones; 300 events where 300 are expected.
    y, risk = np.r_[np.arange(300) < 100, np.arange(300) < 200], np.repeat([0.2, 0.8], 300)
    table = cb.results_table(cb.evaluate(y, risk))
    assert "| 0.50 (" in table.to_markdown() and "| 1.00 (" in table.to_markdown()
    assert "slope,slope_low,slope_high" in table.to_csv() and "calibration slope" in table.methods


def test_the_methods_say_when_ranks_came_from_a_grid():
    risk, total = np.random.default_rng(0).random(20_000), cb.Accumulator()
    total.update(np.arange(20_000) % 2, risk)
    assert "fine grid" in cb.methods_paragraph(total.report())
    assert "fine grid" not in cb.methods_paragraph(cb.evaluate(np.arange(20_000) % 2, risk))
