"""A scan in words, as a table and as a figure."""

from __future__ import annotations

import textwrap
from functools import partial
from typing import TYPE_CHECKING

from calibrant._base.wording import level, listed, near_end, number, percent, plural, printable, shortened, span, titled
from calibrant.evaluation.phrases import left_out_words, p_cell
from calibrant.output.canvas import AS_TEXT, BLUE, GREY, INK, VERMILION, tidy
from calibrant.output.document import Block, Bullets, Chart, Document, Notes, Section, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.diagnosis.scan import Scan
    from calibrant.diagnosis.search import Segment

_EFFECT = "An effect is the observed rate less the predicted, shrunk to allow for the search."
_READING = (
    "A segment is reported only if the model is off in it, and by more than the calibration curve of all the rows "
    "explains. Its rows are then set aside, and the search runs again. The gap is the observed rate less the predicted "
    "one. The most striking of many gaps is partly luck, so the effect is shrunk towards 0, and the interval holds for "
    "every segment that was tried at once. A segment shows where the model is off, and not why."
)


def _rate(value: float) -> str:
    return percent(value) if 0.01 <= value <= 0.99 else f"{near_end(value, 100)}%"


def sentence(segment: Segment, view: str) -> str:
    rows = plural(segment.n, "row") + (" outside the segments above" if segment.n_earlier else "")
    predicted, observed = _rate(segment.predicted), _rate(segment.observed)
    if view == "positive-class":
        fault = f"the probabilities are {segment.direction}: {predicted} predicted, {observed} observed"
    else:
        lean = "over" if segment.direction == "too high" else "under"
        fault = f"it is {lean}confident: {predicted} sure, {observed} right"
    return f"Where {segment.text} ({rows}), {fault}."


def summary(scan: Scan) -> Document:
    return _document(scan, [])


def page(scan: Scan) -> Document:
    return _document(scan, [Section("How to read this", [_READING])])


def _document(scan: Scan, closing: list[Section]) -> Document:
    by_reason: dict[str, list[str]] = {}
    for name, reason in scan.skipped.items():
        by_reason.setdefault(reason, []).append(name)
    skipped = "; ".join(f"{listed(names)} ({reason})" for reason, names in by_reason.items())
    notes = [f"Searched {listed(scan.features, 20)}.", *([f"Skipped {skipped}."] if skipped else [])]
    blocks: list[Block] = [Bullets([finding.text for finding in scan.findings])]
    blocks += [chart(scan), _table(scan), _EFFECT] if scan.segments else []
    kinds = ", weighted" * scan.is_weighted + ", in clusters" * scan.is_clustered
    rates = f"{_rate(scan.predicted)} predicted and {_rate(scan.observed)} observed in all"
    return Document(
        titled("Segments", "of", scan.name),
        f"{plural(scan.n, 'row')}{kinds}{left_out_words(scan.left_out)}; {rates}",
        [Section(None, blocks), Section(None, [Notes([*notes, *scan.notes])]), *closing],
        scan.columns,
    )


def _table(scan: Scan) -> Table:
    rows = [
        (
            shortened(segment.text, 44),
            number(segment.effect, 3),
            span(segment.low, segment.high, 3),
            p_cell(segment.p_value),
        )
        for segment in scan.segments
    ]
    return Table(("Segment", "Effect", f"{level(scan.confidence_level)} CI", "p"), rows)


def chart(scan: Scan) -> Chart:
    description = "Each segment's gap between the observed and the predicted rate, with its interval."
    return Chart([partial(_draw, scan)], description, (6.6, 1.9 + 0.55 * len(scan.segments)))


def _draw(scan: Scan, ax: Axes) -> None:
    tidy(ax, 10)
    ax.axvline(0, color=GREY, linewidth=0.8)
    labels, is_narrow = [], ax.bbox.width < 3.5 * ax.figure.dpi
    others = ", not above" if is_narrow else ", not in those above"
    for place, segment in enumerate(scan.segments):
        colour = VERMILION if segment.direction == "too high" else BLUE
        ax.plot([segment.low, segment.high], [place, place], color=colour, linewidth=2)
        ax.plot(segment.effect, place, "o", color=colour, markersize=7)
        words = textwrap.fill(
            printable(segment.text), 22 if is_narrow else 36, max_lines=3 if is_narrow else 2, placeholder="..."
        )
        labels.append(f"{words}\n{plural(segment.n, 'row')}{others * bool(segment.n_earlier)}")
    gaps = [*(s.observed - s.predicted for s in scan.segments), scan.observed - scan.predicted]
    ax.plot(gaps, range(len(gaps)), "|", color=INK, markersize=13, markeredgewidth=1.3, label="Gap as observed")
    if scan.segments:
        label = f"Allowing for the search, with {level(scan.confidence_level)} interval"
        ax.plot([], [], "o-", color=GREY, label=label)
    reach = 1.1 * max(1e-6, abs(gaps[-1]) * 2, *(max(-s.low, s.high) for s in scan.segments))
    ax.set(xlim=(-reach, reach), ylim=(len(gaps) - 0.4, -0.6))
    ax.set_yticks(range(len(gaps)), [*labels, f"All {plural(scan.n, 'row')}"], **AS_TEXT)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    sides = "Predicted too high", "Predicted too low"
    if is_narrow:
        sides = "Predicted\ntoo high", "Predicted\ntoo low"
    elif scan.view != "positive-class":
        sides = "Overconfident", "Underconfident"
    if scan.segments:
        ax.set_title(sides[0], loc="left", fontsize=9, color=VERMILION)
        ax.set_title(sides[1], loc="right", fontsize=9, color=BLUE)
    else:
        ax.set_title("No segment is off more than the rest", fontsize=10)
    ax.set_xlabel("Observed rate less predicted", fontsize=10)
    columns = 1 if is_narrow else 2
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4.5, frameon=False, fontsize=8, ncols=columns)
