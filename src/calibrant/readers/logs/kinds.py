"""A log's rows into one `Predictions` for each kind of confidence that they hold."""

from collections import Counter
from typing import Any

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.predictions import InputError, Predictions
from calibrant.predictions.errors import plural, quoted
from calibrant.predictions.text import percent
from calibrant.readers.logs.choices import choice_matrix
from calibrant.readers.logs.ledger import keys
from calibrant.readers.logs.logprobs import NO_TOKENS
from calibrant.readers.logs.questions import Questions, Rows, is_none, taken
from calibrant.readers.logs.scales import as_probabilities

NAMES = {
    "token": "token probability",
    "verbalised": "verbalised confidence",
    "agreement": "agreement across samples",
    "judge": "confidence as the judge recorded it",
}
_ABSENT = {
    "token": NO_TOKENS,
    "verbalised": "no confidence stated",
    "agreement": "no second sample or no answer",
    "judge": "no confidence from the judge",
}
_OFF_SCALE = "confidence off the scale, or on no clear one (see --scale)"
_OWN = ("token", "verbalised", "agreement")  # In order of preference.
_FAIR_SHARE = 0.25  # A kind that covers fewer answers than this, beside the best covered, is a stray.


class Kinds:
    """`held` are the kinds that are worth measuring, the default first."""

    def __init__(self, questions: Questions) -> None:
        self.questions, self.ledger, self.settings = questions, questions.ledger, questions.settings
        # A judge's figures are measured only on request, since they fill in what a reply never said.
        self.tables = {kind: self._table(kind) for kind in ([self.settings.source] if self.settings.source else _OWN)}
        self.usable = {kind: ~np.isnan(rows[kind] + rows["correct"]) for kind, rows in self.tables.items()}
        shares = {kind: np.count_nonzero(usable) / max(len(usable), 1) for kind, usable in self.usable.items()}
        if not (best := max(shares.values())):
            raise self._nothing()
        self.held = [kind for kind, share in shares.items() if share >= _FAIR_SHARE * best]
        for kind, share in shares.items():
            if share and kind not in self.held:
                self.ledger.note(f"Only {percent(share)} of the answers have {NAMES[kind]}: see --source {kind}.")

    def _table(self, kind: str) -> Rows:
        rows = self.questions.rows
        if kind == "agreement" and kind in rows:
            return rows | {"correct": rows["majority_correct"]}
        if kind == "agreement" and self.questions.repeats and "normal" in rows:
            return self.questions.voted()
        if kind == "verbalised" and "is_bare" in rows:
            return rows | {kind: as_probabilities(rows[kind], rows["is_bare"] == 1, self.ledger)}
        return rows if kind in rows else rows | {kind: np.broadcast_to(np.nan, self.ledger.size)}

    def _left_out(self, kind: str) -> Counter[str]:
        rows, reasons = self.tables[kind], self.ledger.left_out.copy()
        is_missing = np.isnan(rows[kind])
        reasons["not scored"] += int(np.count_nonzero(~is_missing & ~self.usable[kind]))
        known: Counter[str] = Counter()
        if kind == "token" and "how" in rows:
            known.update(filter(None, rows["how"][is_missing]))
        elif kind == "verbalised" and "is_bare" in rows:
            known[_OFF_SCALE] = int(np.count_nonzero(is_missing & (rows["is_bare"] == 1)))
        known[_ABSENT[kind]] += int(np.count_nonzero(is_missing)) - known.total()
        return reasons + known

    def _nothing(self) -> InputError:
        reasons: Counter[str] = Counter()
        for kind in self.tables:
            reasons |= self._left_out(kind)
        counts = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.items()) or "no records"
        wanted = "confidence" if self.settings.source is None else NAMES[self.settings.source]
        remedy = self.ledger.remedy if self.ledger.size else ""
        if self.settings.source is not None:
            remedy = f"Leave out --source to use what it has. {remedy}"
        return InputError(f"it holds no usable {wanted} ({counts})", remedy, argument=self.ledger.name)

    def measured(self, kind: str) -> Predictions:
        table, usable = self.tables[kind], self.usable[kind]
        per_sample = self.questions.repeats and (kind != "agreement" or "agreement" in self.questions.rows)
        rows = table | {"id": self.questions.sample_ids() if per_sample else table["question"]}
        rows = rows if usable.all() else taken(rows, usable)
        scores: dict[str, Any] = {"y": rows["correct"] == 1, "confidence": rows[kind]}
        if kind == "token":
            scores = choice_matrix(self.ledger) or scores
        roles, is_missing = _filled({role: rows[role] for role in ("by", "cluster", "weight") if role in rows})
        clustered = per_sample and "cluster" not in roles
        return Predictions(
            **scores,
            sample_weight=self._weights(roles["weight"]) if "weight" in roles else None,
            ids=rows["id"],
            by=roles.get("by"),
            cluster=rows["question"] if clustered else roles.get("cluster"),
            name=self.ledger.name,
            left_out=self._left_out(kind),
            source=_source(kind, rows),
            notes=self._notes(kind, rows, clustered),
            _leave_out=[] if is_missing is None else [("missing value", is_missing)],
        )

    def _weights(self, column: Array) -> Array:
        try:
            return column.astype(np.float64)
        except ValueError:
            raise InputError(f"{quoted(self.settings.fields['weight'])} is not a number in every record") from None

    def _notes(self, kind: str, rows: Rows, clustered: bool) -> list[str]:
        notes = [sentence for sentence, own in self.ledger.notes.items() if own in (None, kind)]
        if kind == "token" and "outside" in rows and (outside := _present(rows["outside"])).size:
            notes.append(
                f"On average {percent(float(outside.mean(dtype=float)))} of the probability lay outside the answer "
                f"options (at most {percent(float(outside.max()))}). Confidences are shares of the rest."
            )
        if clustered:
            notes.append(f"The samples of each of {plural(len(set(rows['question'])), 'question')} form a cluster.")
        scored, size = _present(self.questions.rows["correct"]), len(rows[kind])
        if scored.size and (kind == "agreement" or scored.size > size):
            which = "the majority answer's" if kind == "agreement" else "over the rows that are measured"
            notes.append(
                f"The accuracy here is {which}. Over all {plural(scored.size, 'scored answer')} in the log "
                f"it is {percent(float(scored.mean(dtype=float)), 2)}."
            )
        if kind == "agreement" and (apart := (rows["agreement"] * rows["n_samples"] < 1.5).sum()) * 2 > size:
            notes.append(
                f"In {apart:,} of these questions no two samples agree. If they differ only in wording, "
                "ask for a line 'Answer: ...' in the prompt, or pass --equivalent."
            )
        return notes


def _present(column: Array) -> Array:
    return np.asarray(column[~np.isnan(column)])


def _filled(roles: Rows) -> tuple[Rows, Array | None]:
    """The columns, each of one type, and the rows that lack a value. Those borrow one, and are never measured."""
    gaps = {role: is_none(column) for role, column in roles.items()}
    filled = {role: np.where(gap, roles[role][gap.argmin()] or 0, roles[role]) for role, gap in gaps.items()}
    is_missing = np.logical_or.reduce(list(gaps.values())) if gaps else None
    return {role: keys(column.tolist()) for role, column in filled.items()}, is_missing


def _source(kind: str, rows: Rows) -> str:
    if kind == "token":
        return f"{NAMES[kind]} {' or '.join(sorted(set(rows['how'].tolist())))}"
    if kind == "agreement":
        least, most = int(rows["n_samples"].min()), int(rows["n_samples"].max())
        return f"agreement across {least}{'' if least == most else f' to {most}'} samples"
    return NAMES[kind]
