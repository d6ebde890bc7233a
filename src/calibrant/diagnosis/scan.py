"""Search other columns for segments in which a model is miscalibrated."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from calibrant._base.errors import InputError, by_route, check_count, check_fraction, option, takes
from calibrant._base.types import ColumnRoles, View
from calibrant._base.wording import joined, listed, number, p_value, plural, quoted
from calibrant.data.arrays import check_row_order
from calibrant.data.multilabel import given_rows, single_label
from calibrant.data.names import comma_list
from calibrant.data.predictions import Inputs, Predictions
from calibrant.diagnosis import layout_scan
from calibrant.diagnosis.features import columns_of
from calibrant.diagnosis.search import Found, Passes, Search, Segment, feature_columns, group_name
from calibrant.evaluation.parts import Finding
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result

MOST_SEGMENTS = 20
_ECE_BINS = 15


@dataclass(frozen=True, repr=False)
class Scan(Result):
    """The segments in which a model is off, beyond any error that all its rows share.

    Attributes:
        p_value: The chance that any segment would stand out as much as the most striking one, if none were off.
        segments: Those that pass the test, the most striking first. Each leaves out the rows of those before it.
        features: The columns that were searched.
        skipped: The other columns, each with the reason.
        n_tried: How many segments were tried.
        predicted, observed: The mean probability and the outcome's rate, over all rows.
    """

    SCHEMA = "calibrant.scan/1"

    name: str | None
    view: View
    n: int
    is_weighted: bool
    is_clustered: bool
    left_out: dict[str, int]
    columns: ColumnRoles
    confidence_level: float
    p_value: float
    findings: tuple[Finding, ...]
    segments: tuple[Segment, ...]
    features: tuple[str, ...]
    skipped: dict[str, str]
    n_tried: int
    predicted: float
    observed: float
    notes: tuple[str, ...]

    def _summary(self) -> Document:
        return layout_scan.summary(self)

    def _page(self) -> Document:
        return layout_scan.page(self)

    def _chart(self) -> Chart:
        return layout_scan.chart(self)


@takes(Inputs)
def scan(
    y: Any,
    probs: Any = None,
    *,
    features: Any = None,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    by: Any = None,
    cluster: Any = None,
    keep: str | Collection[str] = (),
    max_segments: int = 5,
    confidence_level: float = 0.95,
    **inputs: Unpack[Inputs],
) -> Scan:
    """Search for segments in which the model is off: categories, ranges of numbers or dates, and pairs of them.

    Args:
        y: Labels; whether each answer was right, with `confidence=`; or a `Predictions`.
        features: A data frame, or a dict of arrays, with a row for each prediction. Ids, and columns that give the
            outcome away, are skipped. By default, the columns that `read(..., features=)` kept.
        probs, logits, confidence, sample_weight, cluster: As in `evaluate`.
        by: Groups, which are searched as one more column.
        keep: Columns to search even if they look like ids, or seem to give the outcome away.
        max_segments: The most segments to report.
        confidence_level: One less the chance of a false finding; also the level of the intervals.
        **inputs: `classes`, `pos_label`, `ignore_index`, `class_axis`, `mask` and `ids`, as in `Predictions`.

    Returns:
        A `Scan`, with a `p_value` and its `segments`.

    >>> y, site = [1, 0] * 300 + [1, 0, 0, 0, 0] * 40, ["north", "north", "south", "south"] * 150 + ["east"] * 200
    >>> [segment.text for segment in scan(y, [0.5] * 800, features={"site": site}).segments]
    ['site is east']
    """
    check_settings(max_segments, confidence_level)
    check_row_order(y=y, probs=probs, logits=logits, confidence=confidence, features=features)
    given = None if features is None else columns_of(features)
    rows = given_rows(
        y, probs, logits=logits, confidence=confidence, sample_weight=sample_weight, by=by, cluster=cluster, **inputs
    )
    rows = single_label(rows)
    search = prepared(rows, given, len(rows), [keep] if isinstance(keep, str) else comma_list(keep))
    return scanned(search, search.over_held, rows, rows.left_out, max_segments, confidence_level)


def check_settings(max_segments: int, confidence_level: float) -> None:
    check_count("max_segments", max_segments, MOST_SEGMENTS)
    check_fraction("confidence_level", confidence_level)


def prepared(sample: Predictions, given: Mapping[str, Any] | None, n_rows: int, keep: Collection[str]) -> Search:
    """A search of `n_rows`, of which these are all or a random sample."""
    if sample.design.outcome is not None:
        raise InputError("a scan needs one plain label per row, not votes, times or members", "Report them by group.")
    if not (columns := feature_columns(sample, given)):
        remedy = by_route(f"Pass a data frame as {option('features')}.", "It needs columns beside labels and scores.")
        raise InputError("there are no other columns to search", remedy)
    if unknown := [name for name in keep if name not in columns]:
        raise InputError(
            f"there is no column {quoted(unknown[0])}", f"There are {listed(columns, 30)}.", argument="keep"
        )
    search = Search(sample, columns, n_rows, {*keep, *sample.design.named_features, group_name(sample)})
    if not search.searched:
        reasons = "; ".join(f"{quoted(name)}: {why}" for name, why in list(search.skipped.items())[:8])
        raise InputError(f"no column can be searched ({reasons})", f"Give others, or insist with {_INSIST}.")
    return search


_INSIST = by_route("keep=", "keep=", option("features"))


def scanned(
    search: Search, passes: Passes, sample: Predictions, left_out: Mapping[str, int], most: int, level: float
) -> Scan:
    found = search.run(passes, 1 - level, most)
    census, names = found.census, tuple(search.features[k].name for k in search.searched)
    weight = census["weight"].sum()
    notes = list(sample.notes)
    if found.n_pairs < (n_pairs := len(names) * (len(names) - 1) // 2):
        notes.append(f"Only {found.n_pairs:,} of the {n_pairs:,} pairs of columns were tried. Name fewer to try all.")
    return Scan(
        name=sample.name,
        view=sample.view,
        n=round(census["rows"].sum()),
        is_weighted=sample.weights is not None,
        is_clustered=sample.cluster is not None,
        left_out=dict(left_out),
        columns=sample.columns,
        confidence_level=float(level),
        p_value=found.p_value,
        findings=tuple(_findings(search, found, sample, most)),
        segments=tuple(found.segments),
        features=names,
        skipped=search.skipped,
        n_tried=found.n_tried,
        predicted=float(census["predicted"].sum() / weight),
        observed=float(census["weight"][1::2].sum() / weight),
        notes=tuple(notes),
    )


def _findings(search: Search, found: Found, sample: Predictions, most: int) -> list[Finding]:
    tried = f"{p_value(found.p_value)}, allowing for the {plural(found.n_tried, 'segment')} tried"
    if found.segments:
        count = ("at least " if len(found.segments) == most else "") + plural(len(found.segments), "segment")
        findings = [
            Finding("segments", f"The model is off in {count}, beyond any error that all rows share ({tried}).")
        ]
        findings += [Finding("segment", layout_scan.sentence(segment, sample.view)) for segment in found.segments]
    else:
        text = (
            f"No segment is off more than the rest ({tried}). That leaves an error that all rows share, "
            f"which a report measures: here the ECE is about {number(_ece(found), 3)}."
        )
        reach = f"A gap under about {number(found.detectable, 3)} in a tenth of the rows would probably be missed."
        findings = [Finding("no-segment", text), Finding("reach", reach)]
    for is_skipped in (True, False):
        if names := [name for name in search.telling if (name in search.skipped) == is_skipped]:
            subject = f"{joined(list(map(quoted, names)))} {'seems' if len(names) == 1 else 'seem'}"
            text = f"{subject} to give the outcome away: {search.telling[names[0]]}. "
            if is_skipped:
                text += "Such a column is skipped. If it was known beforehand, it marks a fault: name it to search it."
            else:
                text += "If a column was not known beforehand, its segments are no fault of the model."
            findings.append(Finding("gives-away", text))
    return findings


def _ece(found: Found) -> float:
    """From the search's own fine bins, each of which goes whole to the equal-width bin of its mean."""
    weight, predicted, residual = (found.census[name] for name in ("weight", "predicted", "residual"))
    bins = np.ceil(predicted[weight > 0] / weight[weight > 0] * _ECE_BINS - 1e-9).clip(1, _ECE_BINS).astype(np.intp)
    return float(np.abs(np.bincount(bins, residual[weight > 0])).sum() / weight.sum())
