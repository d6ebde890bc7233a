"""Every scored answer in a log, kept compactly while the log streams past."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant.io.files import File
from calibrant.io.json_records import Block
from calibrant.io.logs.grading import Grader
from calibrant.io.logs.settings import FACTOR, ROLES, Settings
from calibrant.io.logs.statements import StatementReader
from calibrant.llm.answers import Options

Columns = dict[str, Any]  # Each a list or an array with one entry per row, or one value for them all.

OTHER_IDS = "second id", "third id", "fourth id"  # Further usual id fields, which may repeat where the first does not.

STRAY_SHARE = 0.01  # Up to this share of a log's replies may be unclear, and left out, before the log is in doubt.

# A missing number is NaN, and anything else None.
_TYPES: dict[str, Any] = {
    "correct": np.float32,
    "omitted": object,  # Why no kind of confidence in this reply is measured.
    "task": object,
    "file": object,  # Where a file may be a run of its own.
    "token": np.float64,
    "how": object,  # How the token probability was taken, or why there is none.
    "outside": np.float32,  # The probability outside the options.
    "verbalised": np.float64,
    "is_bare": np.float32,  # Whether that number has yet to be put on a scale.
    "judge": np.float64,
    "agreement": np.float64,  # With the next five, for a record that holds all its samples.
    "majority_correct": np.float32,
    "n_samples": np.float32,
    "no_vote": object,  # Why there is none.
    "is_regraded": np.float32,  # Whether the log did not score the majority answer, so that the grade is ours.
    "is_disputed": np.float32,  # Whether our grade of the answer that it did score differs from its own.
    "answer": object,  # With the next three, for a log that holds one record per sample.
    "normal": object,
    "truth": object,
    "epoch": np.float64,
    "unnamed": np.float32,  # Whether the record had no id.
    "features": object,  # The record's other fields, where they are to be searched.
    **dict.fromkeys((*ROLES, *OTHER_IDS), object),
}

_MOST_CELLS = 1 << 27  # Rows times choices.


class Ledger:
    """What a reader has found so far.

    Attributes:
        left_out: Records that have no row, by reason.
        n_lost: How many of those are replies that the run should have had, such as failed requests.
        choices: For multiple choice, blocks of (log-likelihoods, true choices), in the order of their rows.
        keep_answers: Whether readers are to record answers, because questions repeat.
        asked_scale: The top of the scale that the log's kind of prompt always asks for, if there is one.
        options: The sets of answer options, where each question has its own.
        id_names: The field behind each column of ids.
        fields: By role, the fields that were read, where the log's kind does not fix them.
        n_replies, n_unclear: How many replies were read, and how many of them give conflicting statements.
        remedy: What to do if the log turns out to hold no confidence.
    """

    def __init__(self, settings: Settings, name: str, grader: Grader, keep_answers: bool = False) -> None:
        self.settings, self.name, self.grader, self.keep_answers = settings, name, grader, keep_answers
        self.keep_answers |= not settings.is_graded
        self.size = self.n_replies = self.n_unclear = 0
        self.unclear_example = ""
        self.statements = StatementReader(settings.statement or "last")
        self.left_out: Counter[str] = Counter()
        self.n_lost = 0
        self.notes: dict[str, str | None] = {}
        self.choices: list[tuple[Array, Array | None]] = []
        self.asked_scale: float | None = None
        self.options: set[Options] = set()
        self.remedy = ""
        self.id_names = {"question": "id"}
        self.fields: dict[str, str] = {role: name for role, name in settings.fields.items() if role != "features"}
        self._questions: list[Array] = []
        self._pieces: dict[str, list[tuple[slice, Array]]] = {"correct": []}

    def note(self, sentence: str, kind: str | None = None) -> None:
        """A sentence for the reports of every kind of confidence, or of one."""
        self.notes[sentence] = kind

    def lose(self, reason: str, count: int = 1) -> None:
        """Count replies that are left out although nobody asked for that."""
        self.left_out[reason] += count
        self.n_lost += count

    def count_unclear(self, n_replies: int, unclear: Sequence[str]) -> None:
        self.n_replies += n_replies
        self.n_unclear += len(unclear)
        self.unclear_example = self.unclear_example or next(iter(unclear), "")

    def expect_votes(self, questions: Sequence[Any]) -> None:
        """Keep answers from the start if the first questions already repeat, which saves a second pass."""
        if not self.size and self.settings.wants("agreement"):
            self.keep_answers |= len({*map(str, questions)}) < len(questions)

    def check_one_run(self, files: Sequence[tuple[str, object, File]]) -> None:
        """Refuse to pool runs, given each file's (task, model or None, file)."""
        by_task: dict[str, File] = {}
        by_model: dict[object, File] = {}
        for task, model, file in files:
            other = by_task.setdefault(task, file)
            if model is not None and other == file:
                by_model.setdefault(model, file)
                other = next(iter(by_model.values())) if len(by_model) > 1 else file
            if other != file:
                remedy = "Pass one run's files or folder; `calibrant compare` takes several runs."
                raise InputError(f"it holds more than one run: {other} and {file}", remedy, place=self.name)

    def named_fields(self, block: Block, rows: Sequence[int] | None = None) -> Columns:
        """The fields that the user named for ids, groups, clusters and weights, of some records of a block."""
        found = block.fields(dict.fromkeys(self.settings.fields.values(), Any))
        return {role: picked(found[name], rows) for role, name in self.settings.fields.items()}

    def add(self, questions: Sequence[Any], columns: Columns) -> None:
        if not questions:
            return
        rows = slice(self.size, self.size + len(questions))
        self.size = rows.stop
        self._questions.append(keys(questions))
        for name, values in columns.items():
            if name in (*ROLES, *OTHER_IDS) or name.startswith(FACTOR):
                values = [value if value is None or type(value) is int else sys.intern(str(value)) for value in values]
            is_list = isinstance(values, (list, tuple)) and _TYPES.get(name, object) is object
            column = np.fromiter(values, object, len(values)) if is_list else np.asarray(values, _TYPES[name])
            self._pieces.setdefault(name, []).append((rows, column))

    def take_columns(self) -> dict[str, Array]:
        """Whole columns, which the ledger then no longer holds."""
        questions = np.concatenate(self._questions or [np.empty(0, np.int64)])
        is_mixed = len({piece.dtype for piece in self._questions}) > 1
        columns, self._questions = {"question": keys(questions.tolist()) if is_mixed else questions}, []
        for name in list(self._pieces):
            dtype = _TYPES.get(name, object)
            columns[name] = np.full(self.size, None if dtype is object else np.nan, dtype)
            for rows, piece in self._pieces.pop(name):
                columns[name][rows] = piece
        return columns


def picked(values: list[Any], places: Sequence[int] | None) -> list[Any]:
    return values if places is None else list(map(values.__getitem__, places))


def keys(values: Sequence[Any]) -> Array:
    """Whole numbers if all are, and text otherwise."""
    types = set(map(type, values))
    if types == {int} and (numbers := np.array(values)).dtype == np.int64:
        return numbers
    return np.fromiter(values if types == {str} else map(str, values), object, len(values))


def choice_matrix(ledger: Ledger) -> dict[str, Any] | None:
    """Labels and logits, if every question's true choice is known. Missing choices have no probability."""
    labels = [true for _, true in ledger.choices if true is not None]
    if not labels or len(labels) < len(ledger.choices):
        return None
    y, width = np.concatenate(labels), max(logits.shape[1] for logits, _ in ledger.choices)
    check_choice_count(len(y), width, ledger)
    padded, start = np.full((len(y), width), -np.inf), 0
    for logits, _ in ledger.choices:
        padded[start : (start := start + len(logits)), : logits.shape[1]] = logits
    return {"y": y, "logits": padded, "view": "top-label"}


def check_choice_count(rows: int, width: int, ledger: Ledger) -> None:
    if rows * width > _MOST_CELLS:
        problem = f"{rows:,} questions of up to {width:,} choices are more than {_MOST_CELLS:,} values"
        raise InputError(problem, f"Read one {option('task')} at a time.", place=ledger.name)
