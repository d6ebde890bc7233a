"""Running totals of several labels: each has those of a binary problem."""

import copy
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from calibrant._base.errors import InputError, NoRowsError
from calibrant._base.wording import listed
from calibrant.data.multilabel import MultiLabel, unknown_note
from calibrant.evaluation.builder import Context, Request, build_report
from calibrant.evaluation.multilabel import MultiLabelReport, joined_report
from calibrant.evaluation.report import Report
from calibrant.stats.binning import Binning
from calibrant.streaming.evidence import TotalsEvidence, point_values
from calibrant.streaming.state import RowType, State, joined_context


@dataclass
class LabelTotals:
    """The totals of `n` rows. Every label has a context, and a state once it has had a row to measure."""

    contexts: dict[str, Context]
    states: dict[str, State] = field(default_factory=dict)
    n: int = 0

    def _shared_type(self, names: list[str], others: list[RowType]) -> RowType:
        if set(names) != set(self.contexts):
            problem = f"the rows differ in their labels: {listed(self.contexts)}, then {listed(names)}"
            raise InputError(problem, "Give every batch and every part in the same way.")
        return reduce(RowType.joined, [*(state.row_type for state in self.states.values()), *others])

    def _note(self, contexts: dict[str, Context]) -> None:
        self.contexts = {name: joined_context(own, contexts[name]) for name, own in self.contexts.items()}

    def add_rows(self, rows: MultiLabel, binning: Binning) -> None:
        row_type = self._shared_type(rows.names, [RowType.of(own) for own in rows.labels.values()])
        for name, own in rows.labels.items():
            state = self.states.get(name) or State(binning, row_type)
            state.add_rows(own, row_type, classwise=False)
            self.states[name] = state
        unmeasured = {name: Context(name, left_out=dict(counts)) for name, counts in rows.unmeasured.items()}
        self._note({name: Context.of(own) for name, own in rows.labels.items()} | unmeasured)
        self.n += len(rows)

    def add(self, other: "LabelTotals") -> None:
        row_type = self._shared_type(list(other.contexts), [state.row_type for state in other.states.values()])
        for name, state in other.states.items():
            if name in self.states:
                self.states[name].add(state, row_type)
            else:
                self.states[name] = copy.deepcopy(state)
        self._note(other.contexts)
        self.n += other.n

    def point_values(self, binning: Binning) -> dict[str, float]:
        """Means over the labels."""
        each = [point_values(state, binning) for state in self.states.values()]
        return {key: float(np.mean([own[key] for own in each])) for key in each[0]}

    def report(self, context: Context, request: Request) -> MultiLabelReport:
        """`context` counts the rows of batches that had none to measure, which every label lacks."""
        if not self.states:
            raise NoRowsError.after(context.left_out)

        def of_label(name: str, request: Request) -> Report:
            own = joined_context(self.contexts[name], Context(left_out=context.left_out))
            return build_report(TotalsEvidence(self.states[name], own, request))

        makers = {name: partial(of_label, name) for name in self.contexts if name in self.states}
        notes = (*context.notes, *unknown_note([name for name in self.contexts if name not in self.states]))
        return joined_report(makers, replace(context, notes=notes), self.n + sum(context.left_out.values()), request)
