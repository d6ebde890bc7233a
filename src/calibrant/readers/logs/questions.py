"""A ledger's rows, with the question that each answers and the user's groups, clusters and weights."""

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.predictions import InputError
from calibrant.predictions.errors import plural, quoted
from calibrant.readers.logs.ledger import Ledger, keys
from calibrant.readers.logs.voting import majorities

Rows = dict[str, Array]  # The ledger's columns.


class Questions:
    """In `rows`, the column "question" is unique to a question. `repeats` says whether any has several rows."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.settings = ledger, ledger.settings
        self.rows = rows = ledger.take_columns()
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

    def _check_roles(self) -> None:
        rows, size = self.rows, self.ledger.size
        for role, name in self.settings.fields.items():
            missing = int(is_none(rows[role]).sum()) if role in rows else size
            if missing == size and name == "task" and name in rows:
                rows[role], missing = rows[name], 0
            can_drop = role != "id" and missing < size
            if missing and not (can_drop and self.settings.options.drop_missing):
                raise InputError(
                    f"{quoted(name)} is missing from {missing:,} of {plural(size, 'record')}",
                    f"Give --{role} a field that every record has; a dotted path such as doc.subject reaches inside."
                    + " Or pass --drop-missing." * can_drop,
                    argument=self.ledger.name,
                )

    def _group_samples(self) -> None:
        rows, questions = self.rows, self.rows["question"].tolist()
        seen: dict[object, int] = {}
        firsts = np.fromiter(map(seen.setdefault, questions, range(len(questions))), np.int64, len(questions))
        self._order = np.lexsort([rows["epoch"], firsts] if "epoch" in rows else [firsts])
        self._counts = np.bincount(firsts)[list(seen.values())]
        if "id" not in self.settings.fields and self.settings.source != "agreement":
            remedy = "`calibrant compare` takes several runs. If these are samples of one question, name its --id."
            self._check_alike("file", firsts, "is in more than one file", remedy)
        self._check_alike("truth", firsts, "has more than one true answer", "Give --id a field unique to a question.")

    def _check_alike(self, column: str, firsts: Array, problem: str, remedy: str) -> None:
        """Rows that share an id are taken as samples of one question, which they may plainly not be."""
        if column in self.rows and (differs := self.rows[column] != self.rows[column][firsts]).any():
            row = int(differs.argmax())
            both = " and ".join(quoted(self.rows[column][place]) for place in (firsts[row], row))
            question = quoted(self.rows["question"][row])
            raise InputError(f"the question {question} {problem} ({both})", remedy, argument=self.ledger.name)

    def sample_ids(self) -> Array:
        """A question's first sample takes its id, so that it pairs with a run of one sample."""
        numbers = np.empty(self.ledger.size, np.int64)
        numbers[self._order] = np.arange(len(numbers)) - (self._counts.cumsum() - self._counts).repeat(self._counts) + 1
        pairs = zip(self.rows["question"].tolist(), self.rows.get("epoch", numbers).tolist(), strict=True)
        return keys([str(question) if number == 1 else f"{question}#{number:.0f}" for question, number in pairs])

    def voted(self) -> Rows:
        """One row per question: its first sample that gives the majority answer."""
        answers, normal = ([text or "" for text in self.rows[name][self._order]] for name in ("answer", "normal"))
        winners, shares = majorities(self._counts, answers, normal, self.settings.equivalent)
        rows = taken(self.rows, self._order[winners]) | {"agreement": shares, "n_samples": self._counts}
        return rows | {"question": keys(list(map(str, rows["question"].tolist())))}


def taken(rows: Rows, places: Array) -> Rows:
    return {name: column[places] for name, column in rows.items()}


def is_none(column: Array) -> Array:
    return np.asarray(np.equal(column, np.array(None)))


def _count(column: Array) -> int:
    return len(set(column.tolist())) if column.dtype == object else int(np.count_nonzero(np.diff(np.sort(column)))) + 1
