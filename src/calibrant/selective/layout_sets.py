"""Conformal sets, as documents and a figure."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from calibrant._base.errors import option, spelled
from calibrant._base.wording import level, listed, number, percent, plural, quoted, rows_in_clusters, shortened, titled
from calibrant.evaluation.phrases import left_out_words
from calibrant.output.canvas import AS_TEXT, BLUE, GREY, INK, tidy
from calibrant.output.document import Block, Bullets, Chart, Document, Notes, Section, Table
from calibrant.selective.conformal import rank_needed
from calibrant.selective.set_coverage import CONFIDENCE_LEVEL, TAIL, Covered, SetCoverage

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.selective.sets import PredictionSets

_MOST_SHOWN, _MOST_ON_A_PAGE, _MOST_DRAWN = 5, 200, 15
_CI = f"{level(CONFIDENCE_LEVEL)} CI"


def summary(sets: PredictionSets) -> Document:
    return _document(sets, _MOST_SHOWN)


def page(sets: PredictionSets) -> Document:
    return _document(sets, _MOST_ON_A_PAGE)


def _document(sets: PredictionSets, most: int) -> Document:
    fitted, seen = sets.fitted, sets.test or sets.fitted
    sized = sum(seen.sizes)
    notes = [*sets.notes, *[f"The sizes are those of {plural(sized, 'row')} drawn at random."] * (sized < seen.n)]
    opening: list[Block] = [Bullets(list(_findings(sets))), Notes(notes), chart(sets), _overall(sets)]
    sections = [Section(None, opening)]
    for noun, parts in (("Class", seen.classes), ("Group", seen.groups)):
        if parts:
            heading = f"Each {noun.lower()}" if len(parts) <= most else f"The {most} least covered of {len(parts):,}"
            sections.append(Section(f"{heading}, on {_rows(sets)}", [_table(noun, _lowest(parts, most))]))
    calibrated = "" if sets.reader.method == "none" else f", after {sets.reader.describe()}"
    subtitle = f"{_size(fitted)}{left_out_words(fitted.left_out)}; {sets.reader.n_classes:,} classes; "
    title = titled("Prediction sets", "for", fitted.name)
    return Document(title, subtitle + sets.score.method.upper() + calibrated, sections, sets.columns)


def _size(part: Covered) -> str:
    return rows_in_clusters(part.n, part.n_clusters)


def _rows(sets: PredictionSets) -> str:
    return "the rows that chose the sets" if sets.test is None else "the test rows"


def _lowest(parts: Sequence[Covered], most: int) -> Sequence[Covered]:
    return parts if len(parts) <= most else sorted(parts, key=lambda part: (part.high, part.coverage))[:most]


def _usual_range(sets: PredictionSets) -> tuple[float, float] | None:
    """Of the coverage that one threshold from this many independent rows turns out to have. Ties can only raise it."""
    from scipy.special import betaincinv

    units = sets.fitted.n_clusters or sets.fitted.n
    if (rank := rank_needed(units, sets.coverage)) > units:
        return None
    return float(betaincinv(rank, units + 1 - rank, TAIL)), float(betaincinv(rank, units + 1 - rank, 1 - TAIL))


def is_contradicted(sets: PredictionSets) -> bool:
    """Whether the test rows fall short by more than their own noise and that of the threshold."""
    usual = _usual_range(sets)
    return sets.test is not None and sets.test.high < min(sets.coverage, 1 if usual is None else usual[0])


def _findings(sets: PredictionSets) -> Iterator[str]:
    fitted, seen, target = sets.fitted, sets.test or sets.fitted, level(sets.coverage)
    unit = "row" if fitted.n_clusters is None else "cluster"
    if is_contradicted(sets):
        yield (
            f"The test rows contradict the guarantee: {percent(seen.coverage)} are covered, not {target}. "
            "They probably differ in kind from the rows that chose the sets."
        )
    if sets.threshold == math.inf:
        has = plural(fitted.n_clusters or fitted.n, unit)
        yield f"Every set holds every class: {target} takes at least {plural(sets.needed, unit)}, and there are {has}."
    elif short := [name for name, threshold in sets.thresholds.items() if threshold is None]:
        result = "Every set holds those classes" if sets.per == "class" else "Their sets hold every class"
        yield f"{target} takes {plural(sets.needed, unit)} in each {sets.per}, which {listed(short, 4)} lack. {result}."
    which = "new rows" if fitted.n_clusters is None else "a random row of each new cluster"
    yield f"{sets.describe()[:-1]}, on average over {which} like these."
    unpromised = {None: "any one row, class or group", "class": "any one row or group", "group": "any one row or class"}
    yield f"That promises nothing for {unpromised[sets.per]}, nor for data of another kind."
    for noun, parts in (("class", seen.classes), ("group", seen.groups)):
        worst = min(parts, key=lambda part: part.high, default=None)
        if sets.per != noun and worst is not None and _is_short(worst, sets.coverage, len(parts)):
            remedy = spelled(option(f"per_{noun}", True), "command line")
            yield f"In {noun} {quoted(worst.name)}, only {percent(worst.coverage)} are covered. See {remedy}."
    if seen.sizes[0]:
        yield f"{percent(seen.empty_share)} of sets are empty: no class is likely enough. These count as misses."


def _is_short(part: Covered, coverage: float, count: int) -> bool:
    """Beyond noise, though it is the worst of `count`."""
    from scipy.special import betainc

    units = part.n_clusters or part.n
    return bool(betainc(units * (1 - part.coverage), units * part.coverage + 1, 1 - coverage) < TAIL / count)


def _overall(sets: PredictionSets) -> Table:
    seen, rows = sets.test or sets.fitted, []
    worst = seen.worst_class
    if sets.threshold is not None:
        is_lac = sets.score.method == "lac" and sets.threshold <= 1
        meaning = f"a set holds the classes from probability {number(1 - sets.threshold)} up" if is_lac else ""
        rows.append(("Threshold", number(sets.threshold), meaning))
    if sets.test is not None:
        rows.append(("Coverage", percent(seen.coverage), f"{_CI} {_span(seen.low, seen.high)}, on {_size(seen)}"))
    elif sets.per is None and (usual := _usual_range(sets)) is not None and seen.n_clusters is None:
        has_ties = round(seen.coverage * seen.n) > rank_needed(seen.n, sets.coverage)
        expected = f"at least {percent(usual[0])}" if has_ties else _span(*usual)
        rows.append(
            ("Coverage", percent(seen.coverage), f"expect {expected} on new rows ({level(CONFIDENCE_LEVEL)} sure)")
        )
    else:
        rows.append(("Coverage", percent(seen.coverage), f"on {_rows(sets)}"))
    single = percent(sum(seen.sizes[1:2]) / sum(seen.sizes))
    rows.append(
        ("Mean size", number(seen.mean_size, 2), f"{single} of sets hold one class; at most {len(seen.sizes) - 1:,}")
    )
    rows.append(("Empty sets", percent(seen.empty_share), ""))
    rows.append(("Worst class", percent(worst.coverage), f"{shortened(str(worst.name), 30)}, with {_size(worst)}"))
    return Table(None, rows, "lrl")


def _span(low: float, high: float) -> str:
    return f"{percent(low)} to {percent(high)}"


def _table(noun: str, parts: Sequence[Covered]) -> Table:
    rows = [
        (shortened(str(p.name), 24), f"{p.n:,}", percent(p.coverage), _span(p.low, p.high), number(p.mean_size, 2))
        for p in parts
    ]
    return Table((noun, "Rows", "Coverage", _CI, "Mean size"), rows)


def chart(sets: PredictionSets) -> Chart:
    seen = sets.test or sets.fitted
    panels = [partial(_draw_sizes, seen=seen, rows=_rows(sets))]
    for noun, parts in (("class", seen.classes), ("group", seen.groups)):
        panels += [partial(_draw_coverage, noun=noun, parts=parts, target=sets.coverage)] * bool(parts)
    return Chart(panels, f"The sizes of the sets, and their coverage, on {_rows(sets)}.", (3.8, 3.6), len(panels))


def _draw_sizes(ax: Axes, seen: SetCoverage, rows: str) -> None:
    from matplotlib.ticker import MaxNLocator

    tidy(ax, 10)
    width = math.ceil(len(seen.sizes) / 40)
    starts = np.arange(0, len(seen.sizes), width)
    shares = 100 * np.add.reduceat(seen.sizes, starts) / sum(seen.sizes)
    ax.bar(starts + (width - 1) / 2, shares, 0.85 * width, color=[GREY if width == 1 else BLUE] + [BLUE] * len(starts))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("Classes in the set", fontsize=10)
    ax.set_ylabel("Rows (%)", fontsize=10)
    ax.set_title(f"Mean size {number(seen.mean_size, 2)}, on {rows}", loc="left", fontsize=9, color=INK)


def _draw_coverage(ax: Axes, noun: str, parts: Sequence[Covered], target: float) -> None:
    tidy(ax, 10)
    shown = _lowest(parts, _MOST_DRAWN)
    middle, low, high = (100 * np.array([getattr(p, name) for p in shown]) for name in ("coverage", "low", "high"))
    reach = np.maximum([middle - low, high - middle], 0)
    ax.errorbar(middle, range(len(shown)), xerr=reach, fmt="o", color=BLUE, markersize=4, linewidth=1.2)
    ax.axvline(100 * target, color=INK, linestyle="--", linewidth=0.9)
    ax.set_yticks(range(len(shown)), [shortened(str(part.name), 16) for part in shown], **AS_TEXT)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.set_xlabel(f"Coverage (%), with {_CI}", fontsize=10)
    title = f"By {noun}" + ("" if len(shown) == len(parts) else f": the lowest {len(shown)} of {len(parts):,}")
    ax.set_title(f"{title}; target {level(target)}", loc="left", fontsize=9, color=INK)
