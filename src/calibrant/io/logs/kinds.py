"""A ledger's rows, by question, into one `Predictions` for each kind of confidence that they hold."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, option, spelled
from calibrant._base.types import Array
from calibrant._base.wording import percent, plural, quoted
from calibrant.data.design import id_clusters, repeated_id_note, tally_of
from calibrant.data.grouping import Grouping
from calibrant.data.names import cluster_candidates
from calibrant.data.predictions import Origin, Predictions
from calibrant.io.logs.features import keep_features
from calibrant.io.logs.ledger import OTHER_IDS, STRAY_SHARE, Ledger, choice_matrix, keys
from calibrant.io.logs.logprobs import NO_TOKENS
from calibrant.io.logs.replies import as_probabilities, majorities
from calibrant.io.logs.settings import FACTOR
from calibrant.io.options import FeatureOptions

Rows = dict[str, Array]  # The ledger's columns.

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
_OFF_SCALE = f"confidence off the scale, or on no clear one (see {option('scale')})"
_REGRADED = "A majority answer that the log did not score is compared with the true answer."
_DISPUTED = "majority answer not scored by the log, whose verdicts we cannot reproduce"
_OWN = ("token", "verbalised", "agreement")  # In order of preference.
_FAIR_SHARE = 0.25  # A kind that covers fewer answers than this, beside the best covered, is a stray.


class Questions:
    """In `rows`, the column "question" is unique to a question. `repeats` says whether any has several rows."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.settings = ledger, ledger.settings
        self.rows = rows = ledger.take_columns()
        self.grouping = self._make_groups() if "by" in self.settings.fields else None
        self._check_roles()
        if "id" in rows:
            rows["question"] = keys(rows.pop("id").tolist())
        count = _count(rows["question"])
        if "task" in rows and _count(rows["task"]) > 1:
            rows.setdefault("by", rows["task"])
            if count < ledger.size:
                qualified = keys(list(map("{}/{}".format, rows["task"], rows["question"].tolist())))
                if (more := _count(qualified)) > count:
                    rows["question"], count = qualified, more
        self.repeats = count < ledger.size
        if self.repeats:
            self._group_samples()

    @property
    def lack_answers(self) -> bool:
        """Whether questions repeat in a log that was read without its answers."""
        has_votes = self.ledger.keep_answers or "agreement" in self.rows
        return self.repeats and self.settings.wants("agreement") and not has_votes

    def _make_groups(self) -> Grouping:
        """Replace the fields that are crossed, banded or put in periods by the groups that they make."""
        rows, spec = self.rows, self.settings.fields["by"]
        named = {name: rows.pop(role, None) for role, name in self.settings.fields.items() if role.startswith(FACTOR)}
        found = {n: v for n, v in (named | {spec: rows.get("by")}).items() if v is not None and not is_none(v).all()}
        found = {name: rows[name] for name in {"task"} & rows.keys()} | found
        grouping = Grouping.parse(spec, lambda name: name if name in found else None)
        if grouping.is_plain or not self.ledger.size:
            return grouping
        if unknown := [name for name in grouping.columns if name not in found]:
            remedy = f"Check {option('by')}; a dotted path such as doc.subject reaches inside."
            raise InputError(f"no record has {quoted(unknown[0])}", remedy, place=self.ledger.name)
        import polars as pl

        from calibrant.io.tables.groups import groups_of

        cells = {n: [None if v is None else str(v) for v in found[n].tolist()] for n in grouping.columns}
        columns = {name: pl.Series(own, dtype=pl.String) for name, own in cells.items()}
        rows["by"], _, grouping = groups_of(grouping, columns)
        for sentence in grouping.notes(columns):
            self.ledger.note(sentence)
        return grouping

    def _check_roles(self) -> None:
        rows, size = self.rows, self.ledger.size
        for role, name in self.settings.fields.items():
            if role.startswith(FACTOR):
                continue
            missing = int(is_none(rows[role]).sum()) if role in rows else size
            if missing == size and name == "task" and name in rows:
                rows[role], missing = rows[name], 0
            can_drop = role != "id" and missing < size
            if missing and not (can_drop and self.settings.options.drop_missing):
                raise InputError(
                    f"{quoted(name)} is missing from {missing:,} of {plural(size, 'record')}",
                    f"Give {option(role)} a field that every record has; "
                    f"a dotted path such as doc.subject reaches inside."
                    + f" Or pass {option('drop_missing', True)}."
                    * can_drop,
                    place=self.ledger.name,
                )

    def _group_samples(self) -> None:
        rows, questions = self.rows, self.rows["question"].tolist()
        seen: dict[object, int] = {}
        firsts = np.fromiter(map(seen.setdefault, questions, range(len(questions))), np.int64, len(questions))
        self._order = np.lexsort([rows["epoch"], firsts] if "epoch" in rows else [firsts])
        self._counts = np.bincount(firsts)[list(seen.values())]
        if "id" not in self.settings.fields and self.settings.source != "agreement":
            remedy = (
                f"`calibrant compare` takes several runs. If these are samples of one question, "
                f"name its {option('id')}."
            )
            self._check_alike("file", firsts, "is in more than one file", remedy)
        self._check_alike(
            "truth", firsts, "has more than one true answer", f"Give {option('id')} a field unique to a question."
        )

    def _check_alike(self, column: str, firsts: Array, problem: str, remedy: str) -> None:
        """Rows that share an id are taken as samples of one question, which they may plainly not be."""
        if column in self.rows and (differs := self.rows[column] != self.rows[column][firsts]).any():
            row = int(differs.argmax())
            both = " and ".join(quoted(self.rows[column][place]) for place in (firsts[row], row))
            question = quoted(self.rows["question"][row])
            raise InputError(f"the question {question} {problem} ({both})", remedy, place=self.ledger.name)

    def sample_ids(self) -> Array:
        """A question's first sample takes its id, so that it pairs with a run of one sample."""
        numbers = np.empty(self.ledger.size, np.int64)
        numbers[self._order] = np.arange(len(numbers)) - (self._counts.cumsum() - self._counts).repeat(self._counts) + 1
        pairs = zip(self.rows["question"].tolist(), self.rows.get("epoch", numbers).tolist(), strict=True)
        return keys([str(question) if number == 1 else f"{question}#{number:.0f}" for question, number in pairs])

    def voted(self) -> Rows:
        """One row per question: its first sample that gives the majority answer."""
        answers, normal = ([text or "" for text in self.rows[name][self._order]] for name in ("answer", "normal"))
        counts = self._counts
        if "omitted" in self.rows:  # Such a sample is not in the vote at all.
            is_kept = is_none(self.rows["omitted"])[self._order]
            normal = np.where(is_kept, np.array(normal, object), "").tolist()
            counts = np.add.reduceat(is_kept.astype(np.int64), counts.cumsum() - counts)
        winners, shares = majorities(self._counts, answers, normal, self.settings.equivalent)
        if counts is not self._counts:
            shares = np.where(counts > 1, np.round(shares * self._counts) / np.maximum(counts, 1), np.nan)
            self.ledger.note(
                f"{plural(int((~is_kept).sum()), 'sample')} cut off or unclear took no part in the votes.", "agreement"
            )
        rows = taken(self.rows, self._order[winners]) | {"agreement": shares, "n_samples": counts}
        return rows | {"question": keys(list(map(str, rows["question"].tolist())))}


def taken(rows: Rows, places: Array) -> Rows:
    return {name: column[places] for name, column in rows.items()}


def is_none(column: Array) -> Array:
    return np.asarray(np.equal(column, np.array(None)))


def _count(column: Array) -> int:
    return len(set(column.tolist())) if column.dtype == object else int(np.count_nonzero(np.diff(np.sort(column)))) + 1


class Kinds:
    """`held` are the kinds that are worth measuring, the default first."""

    def __init__(self, questions: Questions, may_be_empty: bool = False) -> None:
        self.questions, self.ledger, self.settings = questions, questions.ledger, questions.settings
        # A judge's figures are measured only on request, since they fill in what a reply never said.
        self.tables = {kind: self._table(kind) for kind in ([self.settings.source] if self.settings.source else _OWN)}
        self.usable = {kind: ~np.isnan(rows[kind] + rows["correct"]) for kind, rows in self.tables.items()}
        for kind, rows in self.tables.items():
            if "omitted" in rows and kind != "judge":
                self.usable[kind] &= is_none(rows["omitted"])
        shares = {kind: np.count_nonzero(usable) / max(len(usable), 1) for kind, usable in self.usable.items()}
        if not (best := max(shares.values())) and not may_be_empty:
            raise self._nothing()
        self.held = [kind for kind, share in shares.items() if share >= _FAIR_SHARE * best]
        for kind, share in shares.items():
            if share and kind not in self.held:
                self.ledger.note(
                    f"Only {percent(share)} of the answers have {NAMES[kind]}: see {option('source', kind)}."
                )

    def _table(self, kind: str) -> Rows:
        rows = self.questions.rows
        if kind == "agreement" and kind in rows:
            return self._checked(
                {name: rows[name] for name in rows if name != "omitted"} | {"correct": rows["majority_correct"]}
            )
        if kind == "agreement" and self.questions.repeats and "normal" in rows:
            return self.questions.voted()
        if kind == "verbalised" and "is_bare" in rows:
            return rows | {kind: as_probabilities(rows[kind], rows["is_bare"] == 1, self.ledger)}
        return rows if kind in rows else rows | {kind: np.broadcast_to(np.nan, self.ledger.size)}

    def _checked(self, rows: Rows) -> Rows:
        """Votes, less those that rest on our grading in a task where the log's verdicts dispute it."""
        if "is_regraded" not in rows:
            return rows
        is_disputed = rows["is_disputed"] == 1
        tasks = rows.get("task", np.zeros(len(is_disputed)))
        for task in set(tasks[rows["is_regraded"] == 1].tolist()):
            own = tasks == task
            # With no answer right, nothing shows that we can recognise a right one.
            is_disputed |= own & (is_disputed[own].mean() > STRAY_SHARE or not (rows["correct"][own] == 1).any())
        is_lost = (rows["is_regraded"] == 1) & is_disputed & ~np.isnan(rows["agreement"])
        shares = np.where(is_lost, np.nan, rows["agreement"])
        if ((rows["is_regraded"] == 1) & ~np.isnan(shares)).any():
            self.ledger.note(_REGRADED, "agreement")
        reasons = np.where(is_lost, np.array(_DISPUTED, object), rows.get("no_vote", np.array(None)))
        return rows | {
            "agreement": shares,
            "no_vote": reasons,
            "correct": np.where(np.isnan(shares), np.nan, rows["correct"]),
        }

    def left_out(self, kind: str) -> Counter[str]:
        rows, reasons = self.tables[kind], self.ledger.left_out.copy()
        is_kept = is_none(rows["omitted"]) if "omitted" in rows and kind != "judge" else np.ones(len(rows[kind]), bool)
        reasons.update(rows["omitted"][~is_kept] if not is_kept.all() else ())
        is_missing = np.isnan(rows[kind]) & is_kept
        reasons["not scored"] += int(np.count_nonzero(is_kept & ~is_missing & ~self.usable[kind]))
        known: Counter[str] = Counter()
        if kind == "token" and "how" in rows:
            known.update(filter(None, rows["how"][is_missing]))
        elif kind == "agreement" and "no_vote" in rows:
            known.update(filter(None, rows["no_vote"][is_missing]))
        elif kind == "verbalised" and "is_bare" in rows:
            known[_OFF_SCALE] = int(np.count_nonzero(is_missing & (rows["is_bare"] == 1)))
        known[_ABSENT[kind]] += int(np.count_nonzero(is_missing)) - known.total()
        return reasons + known

    def _nothing(self) -> InputError:
        reasons: Counter[str] = Counter()
        for kind in self.tables:
            reasons |= self.left_out(kind)
        counts = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.items()) or "no records"
        wanted = "confidence" if self.settings.source is None else NAMES[self.settings.source]
        remedy = self.ledger.remedy if self.ledger.size else ""
        if self.settings.source is not None:
            remedy = f"Leave out {option('source')} to use what it has. {remedy}"
        return InputError(f"it holds no usable {wanted} ({counts})", remedy, place=self.ledger.name)

    def measured(self, kind: str) -> Predictions:
        table, usable = self.tables[kind], self.usable[kind]
        per_sample = self.questions.repeats and (kind != "agreement" or "agreement" in self.questions.rows)
        rows = table | {"id": self.questions.sample_ids() if per_sample else table["question"]}
        rows = rows if usable.all() else taken(rows, usable)
        scores: dict[str, Any] = {"y": rows["correct"] == 1, "confidence": rows[kind]}
        if kind == "token":
            scores = choice_matrix(self.ledger) or scores
        roles, is_missing = _filled({role: rows[role] for role in ("by", "cluster", "weight") if role in rows})
        repeated, clusters = (None, roles["cluster"]) if "cluster" in roles else self._id_clusters(table, usable)
        predictions = Predictions(
            **scores,
            sample_weight=self._weights(roles["weight"]) if "weight" in roles else None,
            ids=None if "unnamed" in rows and (rows["unnamed"] == 1).any() else partial(np.asarray, rows["id"]),
            by=roles.get("by"),
            cluster="none" if clusters is None else clusters,
            name=self.ledger.name,
            left_out={spelled(reason, "command line"): count for reason, count in self.left_out(kind).items()},
            source=replace(origin_of(kind, rows), reading=self._reading(kind)),
            columns=self.ledger.fields | ({"cluster": self.ledger.id_names[repeated]} if repeated in OTHER_IDS else {}),
            notes=[spelled(text, "command line") for text in self._notes(kind, rows, repeated)],
            _leave_out=[] if is_missing is None else [("missing value", is_missing)],
        )
        design = predictions.design
        design.grouping = self.questions.grouping
        design.by_is_asked = "by" in self.settings.fields or "by" not in rows
        design.unasked = self.ledger.n_lost + int(np.count_nonzero(~usable))
        design.unasked_correct = _present(table["correct"][~usable]) == 1
        if isinstance(self.settings.options, FeatureOptions):
            keep_features(design, rows["features"], self.settings.options)
        return predictions

    def _reading(self, kind: str) -> dict[str, Any]:
        """The options under which one new reply is read as these were, though it has no true answer or fellows."""
        settings, rows, scale = self.settings, self.questions.rows, self.settings.scale or self.ledger.asked_scale
        if kind == "verbalised" and scale is None and "is_bare" in rows:
            bare = rows[kind][rows["is_bare"] == 1]
            scale = 100 if 2 * np.count_nonzero(bare > 1) > len(bare) else None
        found = {"statement": settings.statement, "tokens": settings.tokens}
        options = next(iter(self.ledger.options)) if len(self.ledger.options) == 1 else self.ledger.grader.options
        own = {"scale": scale} if kind == "verbalised" else {"choices": ",".join(options)}
        return {name: value for name, value in (found | own).items() if value}

    def _id_clusters(self, rows: Rows, usable: Array) -> tuple[str | None, Array | None]:
        """The column of ids that gives the clusters, if one does, and the usable rows' clusters."""
        column_of = {name: column for column, name in self.ledger.id_names.items() if column in rows}
        for column in [] if self.settings.is_independent else map(column_of.__getitem__, cluster_candidates(column_of)):
            if column == "question" and not self.questions.repeats:
                continue
            ids = rows[column]
            if column != "question":
                ids = ids if is_none(ids).any() else keys(ids.tolist())
            elif "unnamed" in rows:
                ids = np.where(rows["unnamed"] == 1, "", ids)
            if tally_of(names := id_clusters(ids)).are_clusters or "epoch" in rows:  # Epochs are declared samples.
                return column, names[usable]
        return None, None

    def _weights(self, column: Array) -> Array:
        try:
            return column.astype(np.float64)
        except ValueError:
            raise InputError(f"{quoted(self.settings.fields['weight'])} is not a number in every record") from None

    def _notes(self, kind: str, rows: Rows, repeated: str | None) -> list[str]:
        notes = [sentence for sentence, own in self.ledger.notes.items() if own in (None, kind)]
        if kind == "token" and "outside" in rows and (outside := _present(rows["outside"])).size:
            notes.append(
                f"On average {percent(float(outside.mean(dtype=float)))} of the probability lay outside the answer "
                f"options (at most {percent(float(outside.max()))}). Confidences are shares of the rest."
            )
        if repeated in OTHER_IDS:
            notes.append(repeated_id_note(self.ledger.id_names[repeated]))
        elif repeated:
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
                f"ask for a line 'Answer: ...' in the prompt, or pass {option('equivalent')}."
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


def origin_of(kind: str, rows: Rows) -> Origin:
    if kind == "token":
        return Origin(f"{NAMES[kind]} {' or '.join(sorted(set(rows['how'].tolist())))}")
    if kind == "agreement":
        return Origin(kind, int(rows["n_samples"].max()), int(rows["n_samples"].min()))
    return Origin(NAMES[kind])
