"""Censored follow-up as rows at one horizon, weighted by the inverse probability of still being followed."""

import math
import numbers
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from calibrant._base.errors import FILL_OR_DROP, InputError, by_route, option
from calibrant._base.types import Array
from calibrant._base.wording import listed, quoted
from calibrant.data.arrays import check_row_order, missing, numbered, one_per_row, rows_of_each, to_array, to_numbers
from calibrant.data.labels import to_labels
from calibrant.data.names import YES_OR_NO, comma_list, folded, label_value
from calibrant.data.predictions import Predictions
from calibrant.data.scores import declared_scores, shaped_scores

CENSORED, EVENT, COMPETING, EVENT_FREE = range(4)  # How things stand at the horizon.
_WORDS = YES_OR_NO | {"censored": CENSORED, "censor": CENSORED, "alive": CENSORED, "event": EVENT}


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Everyone's `state` at the `horizon`, and `time` up to it; with their predicted `risk` and their design."""

    horizon: float
    longest: float
    state: Array
    time: Array
    weights: Array | None
    groups: Array | None
    cluster: Array | None
    risk: Array

    def take(self, rows: Array) -> "FollowUp":
        taken: dict[str, Any] = {name: own[rows] for name, own in vars(self).items() if isinstance(own, np.ndarray)}
        return replace(self, **taken)

    def strata(self) -> Iterator[tuple[Hashable, Array]]:
        """Each group's name and rows. Sites differ in their follow-up, so each has a censoring curve of its own."""
        if self.groups is None:
            yield None, np.arange(len(self.time))
            return
        names, places = numbered(self.groups, "by")
        yield from zip(names.tolist(), rows_of_each(places), strict=True)


class RiskSets(NamedTuple):
    """Each row's `place` among the distinct times, and whether it is `censored` there."""

    place: Array
    censored: Array

    @classmethod
    def of(cls, follow_up: FollowUp, rows: Array) -> "RiskSets":
        return cls(np.unique(follow_up.time[rows], return_inverse=True)[1], follow_up.state[rows] == CENSORED)

    def sums(self, values: Array) -> tuple[Array, Array]:
        """At each time: over the rows censored then, and over all that could have been. Tied events come first."""
        lost, at = np.bincount(self.place, values * self.censored), np.bincount(self.place, values)
        return lost, lost + np.append(np.cumsum(at[:0:-1])[::-1], 0)


def from_survival(
    status: Any,
    risk: Any = None,
    *,
    time: Any,
    horizon: float,
    logits: Any = None,
    pos_label: Any = None,
    neg_label: Any = None,
    **inputs: Any,
) -> Predictions:
    """`Predictions.from_survival` describes this."""
    if isinstance(horizon, bool) or not isinstance(horizon, numbers.Real) or not 0 < float(horizon) < math.inf:
        raise InputError(f"{quoted(horizon)} is not a time above 0", "Give it in the times' units.", argument="horizon")
    for name in ("confidence", "classes", "view", "class_axis", "ignore_index"):
        if inputs.get(name) is not None:
            raise InputError("it does not go with censored outcomes", "Leave it out.", argument=name)
    risk = inputs.pop("probs", None) if risk is None else risk
    kind, given = declared_scores(risk, logits, None)
    check_row_order(status=status, time=time, **{kind: given}, **inputs)
    n, *columns = shaped_scores(given, kind).values.shape
    if columns:
        remedy = "Give one risk per row: that of the event by the horizon."
        raise InputError(f"there are {columns[0]:,} for each row", remedy, argument=kind)
    if to_array(time, "time").dtype.kind in "mM":
        raise InputError("it holds dates or durations", "Give numbers, in the horizon's units.", argument="time")
    statuses, times = one_per_row(to_labels(status), n, "status"), one_per_row(to_numbers(time, "time"), n, "time")
    people = Predictions(np.zeros(n, np.int8), risk, logits=logits, **inputs)
    _refuse(
        people, missing(statuses), "status", lambda _: "the status is missing", by_route("Fill it in.", FILL_OR_DROP)
    )
    _refuse(people, missing(times), "time", lambda _: "the time is missing", by_route("Fill it in.", FILL_OR_DROP))
    remedy = "Give the time from the prediction to the event, or to the end of follow-up."
    _refuse(people, times < 0, "time", lambda row: f"{times[row]:g} is not a follow-up time", remedy)

    times, state = times[people.design.measured], _states(statuses[people.design.measured], pos_label, neg_label)
    end = float(times.dtype.type(horizon) if times.dtype.kind == "f" else horizon)  # As the times were rounded.
    # Follow-up that stops exactly at the horizon, as it often does by design, shows that no event came by then.
    state[(times > end) | ((times == end) & (state == CENSORED))] = EVENT_FREE
    longest, times = float(times.max()), np.minimum(times, end, dtype=np.float64)
    follow_up = FollowUp(
        float(horizon), longest, state, times, people.weights, people.by, people.cluster, people.pairs.values
    )
    known = np.flatnonzero(state != CENSORED)
    weights = _inverse_probabilities(follow_up)[known]
    rows = people.resampled(known, state[known] == EVENT, None if len(known) == len(state) else weights)
    rows.design.outcome = follow_up
    return rows


def _refuse(people: Predictions, bad: Array, argument: str, problem: Callable[[int], str], remedy: str) -> None:
    if (rows := np.flatnonzero(bad if people.design.skipped is None else bad & ~people.design.skipped)).size:
        raise InputError(problem(rows[0]), remedy, argument=argument, row=int(rows[0]), count=rows.size)


def _meaning(status: object) -> Hashable:
    value = label_value(str(status))
    return _WORDS.get(folded(value), folded(value)) if isinstance(value, str) else value


def _states(statuses: Array, pos_label: Any, neg_label: Any) -> Array:
    """CENSORED, EVENT or COMPETING for each status. A coding that could be misread must be spelt out."""
    names, places = numbered(statuses, "status")
    meanings, written = [_meaning(name) for name in names.tolist()], [label_value(str(name)) for name in names.tolist()]
    events = {EVENT} if pos_label is None else set(map(_meaning, comma_list(pos_label)))
    censored = {CENSORED} if neg_label is None else set(map(_meaning, comma_list(neg_label)))
    others = [meaning for meaning in meanings if meaning not in events | censored]
    remedy = (
        f"Name the event's status with {option('pos_label')}, and the one that means censored with "
        f"{option('neg_label')}. Any other is a competing event."
    )
    is_usual = all(isinstance(meaning, int) and meaning > EVENT for meaning in others)
    if events & censored or (pos_label is None and not is_usual):
        problem = f"the statuses {listed(written)} do not show which is the event, and which means censored"
        raise InputError(problem, remedy, argument="status")
    if others and neg_label is None and censored.isdisjoint(meanings):  # R's survival package also takes 1 and 2.
        raise InputError(f"none of the statuses {listed(written)} is 0, for censored", remedy, argument="status")
    for name in (events | censored).difference(meanings) if others else ():
        if isinstance(name, str) or (name == EVENT and pos_label is None):  # A word may be misspelt.
            raise InputError(f"none of the statuses {listed(written)} is {quoted(name)}", remedy, argument="status")
    states = [EVENT if meaning in events else CENSORED if meaning in censored else COMPETING for meaning in meanings]
    return np.asarray(np.array(states, np.int8)[places])


def _inverse_probabilities(follow_up: FollowUp) -> Array:
    """1 / G(T-), where G is the Kaplan-Meier curve of censoring and T is cut at the horizon."""
    weights = np.empty(len(follow_up.time))
    for group, rows in follow_up.strata():
        sets = RiskSets.of(follow_up, rows)
        lost, at_risk = sets.sums(np.ones(len(rows)) if follow_up.weights is None else follow_up.weights[rows])
        if lost[-1] > 0:
            raise _beyond_follow_up(follow_up.horizon, float(follow_up.time[rows].max()), group)
        weights[rows] = 1 / np.cumprod(np.append(1, 1 - lost[:-1] / at_risk[:-1]))[sets.place]
    return weights


def _beyond_follow_up(horizon: float, longest: float, group: Hashable) -> InputError:
    who, remedy = "nobody", "Give a horizon within the follow-up, in the times' own units"
    if group is not None:
        who, remedy = f"nobody in the group {quoted(group)}", f"{remedy}, or merge or leave out such groups"
    problem = f"{who} is followed to {horizon:g}: follow-up ends at {longest:g}"
    return InputError(problem, f"{remedy}.", argument="horizon")
