"""A risk-coverage curve as a summary, a page and a figure."""

from functools import partial

from calibrant.predictions.errors import plural
from calibrant.predictions.text import digits_apart, number, percent
from calibrant.render import risk_curve
from calibrant.render.document import Bullets, Chart, Document, Section, Table
from calibrant.render.words import left_out_words
from calibrant.report.threshold import RiskCoverage, Rule

_THRESHOLDED = {
    "top-label": "confidence is the top class's probability",
    "positive-class": "the answer is positive where p > 0.5, with confidence max(p, 1 - p)",
    "confidence": "confidence in each answer",
}
READING_NOTE = (
    "Coverage is the share of answers accepted, and risk is the error rate among them. AURC is the area under "
    "the curve: lower is better, and a random ranking gives the overall error rate. The curve is as observed, "
    "so a threshold read off it will often exceed its risk on new data."
)


def summary(curve: RiskCoverage) -> Document:
    return _document(curve, [])


def page(curve: RiskCoverage) -> Document:
    return _document(curve, [Section("How to read this", [READING_NOTE])])


def _document(curve: RiskCoverage, closing: list[Section]) -> Document:
    notes = ["These rates are as observed. For a threshold with a guarantee, give a maximum risk.", *curve.notes]
    opening = Section(None, [Bullets(notes), chart(curve), areas(curve), deciles(curve)])
    return Document(titled("Risk and coverage", curve), subtitle(curve), [opening, *closing])


def titled(title: str, curve: RiskCoverage) -> str:
    return title if curve.name is None else f"{title} for {curve.name}"


def size_words(n: int, n_clusters: int | None, left_out: dict[str, int]) -> str:
    words = plural(n, "row") + ("" if n_clusters is None else f" in {plural(n_clusters, 'cluster')}")
    return words + left_out_words(left_out)


def subtitle(curve: RiskCoverage) -> str:
    counted = {"rows": "", "weights": ", weighted", "clusters": ", each cluster counting equally"}[curve.weighting]
    source = "" if curve.source is None else f", from {curve.source}"
    return f"{size_words(curve.n, curve.n_clusters, curve.left_out)}{counted}; {_THRESHOLDED[curve.view]}{source}"


def areas(curve: RiskCoverage) -> Table:
    rows = [
        ("Error rate", number(curve.error_rate), "with every answer accepted"),
        ("AURC", number(curve.aurc), "area under the risk-coverage curve"),
        ("Excess AURC", number(curve.excess_aurc), "beyond that of a perfect ranking"),
    ]
    return Table(None, rows, "lrl")


def deciles(curve: RiskCoverage) -> Table:
    points = dict.fromkeys(next(p for p in curve.points if p.coverage >= tenth / 10 - 1e-9) for tenth in range(1, 11))
    digits = digits_apart([1.0, *(p.threshold for p in points)])
    rows = [(f"{p.threshold:#.{digits}g}", percent(p.coverage), percent(p.risk, 2)) for p in points]
    return Table(("Lowest confidence", "Coverage", "Observed risk"), rows, "rrr")


def chart(curve: RiskCoverage, rule: Rule | None = None) -> Chart:
    draw = partial(risk_curve.draw_risk_curve, curve=curve, rule=rule)
    return Chart([draw], f"Risk against coverage. {risk_curve.caption(curve)}.", risk_curve.SIZE)
