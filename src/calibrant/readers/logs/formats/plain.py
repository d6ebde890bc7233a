"""JSON Lines with named fields: a reply, its token log-probabilities, or several samples."""

from collections.abc import Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from calibrant.llm.answers import extract_answer
from calibrant.llm.spelling import canonical
from calibrant.predictions import InputError
from calibrant.predictions.errors import quoted
from calibrant.readers.logs.answer_key import AnswerKey
from calibrant.readers.logs.formats.plain_fields import field_names
from calibrant.readers.logs.formats.plain_logprobs import NUMBERS, form_of, measure, spelled, tokens_of
from calibrant.readers.logs.grading import as_truths
from calibrant.readers.logs.ledger import Columns, Ledger, picked
from calibrant.readers.logs.log_file import LogFile
from calibrant.readers.logs.logprobs import token_columns
from calibrant.readers.logs.peeking import first_record, typical_record
from calibrant.readers.logs.records import Block, blocks, dig
from calibrant.readers.logs.replies import Replies, as_texts
from calibrant.readers.logs.voting import vote

NAME = "JSON Lines of replies"
_FIELDS = ("reply", "samples", "logprobs", "label", "correct", "predicted")
OPTIONS = (*_FIELDS, "label_file", "tokens", "choices", "equivalent")

_REMEDY = (
    "Log each reply's token log-probabilities (--logprobs), a reply that ends 'Confidence: N%' (--reply), "
    "or several samples per question (--samples)."
)
_SAMPLES = list[str | float | int | bool | None] | None


def read(files: Sequence[LogFile], ledger: Ledger) -> None:
    ledger.remedy = _REMEDY
    reader = _Reader(files[0], ledger)
    for file in files:
        for block in blocks(file):
            reader.add(block)
    reader.finish()


class _Reader:
    def __init__(self, file: LogFile, ledger: Ledger) -> None:
        self.ledger, self.settings, self.count = ledger, ledger.settings, 0
        options, record = self.settings.options, typical_record(file, first_record(file))
        self.names = field_names(file, record, options)
        self.key = None if options.label_file is None else AnswerKey(Path(options.label_file), ledger)
        if self.key is not None and "id" not in self.names:
            raise file.error("its records have no id to join the answer key on", "Pass --id.")
        self.has_replies = "samples" not in self.names or bool(self.names.keys() & {"reply", "predicted", "logprobs"})
        self.form = form_of(dig(record, self.names["logprobs"])) if "logprobs" in self.names else None

    def _fields(self, block: Block) -> Columns:
        """By role."""
        keyed = self.key.columns if self.key else {}
        names = {role: name for role, name in self.settings.fields.items() if role not in keyed} | self.names
        if "logprobs" in names and self.form is None:
            self.form = form_of(next(filter(None, block.fields({names["logprobs"]: Any})[names["logprobs"]]), None))
        shapes = {"samples": _SAMPLES, "logprobs": self.form or NUMBERS}
        found = block.fields({name: shapes.get(role, Any) for role, name in names.items()})
        return {role: found[name] for role, name in names.items()}

    def add(self, block: Block) -> None:
        ledger, given = self.ledger, self._fields(block)
        size = len(next(iter(given.values())))
        questions = given.get("id") or list(range(self.count, self.count + size))
        if None in questions:
            problem = f"{quoted(self.names['id'])} is missing from some records"
            raise block.file.error(problem, "Give --id a field that every record has.")
        self.count += size
        if self.key is not None:
            rows = {place: row for place, row in enumerate(self.key.find(questions)) if row is not None}
            ledger.left_out["not in the answer key"] += size - len(rows)
            given = {role: picked(column, list(rows)) for role, column in given.items()}
            given |= self.key.at(list(rows.values()))
            questions = given["id"]
        elif "label" in given:
            given["label"] = as_truths(given["label"])
            ledger.grader.learn_options(given["label"])
        if questions:
            ledger.expect_votes(questions)
            named = {role: given[role] for role in self.settings.fields}
            ledger.add(questions, self._columns(given, questions) | named | {"file": str(block.file)})

    def _columns(self, given: Columns, questions: list[Any]) -> Columns:
        ledger, columns = self.ledger, {}
        if "correct" in given:
            metric = f"field {quoted(self.names.get('correct', 'correct'))}"
            columns["correct"] = ledger.grader.verdicts(given["correct"], questions, metric)
        texts = as_texts(given.get("reply") or given.get("predicted") or [""] * len(questions))
        options, logprobs = ledger.grader.options, given.get("logprobs", ())
        if logprobs:
            texts = [text or spelled(own, options) for text, own in zip(texts, logprobs, strict=True)]
        answers, said = None, texts
        if "reply" in given and "predicted" in given:
            answers = [None if answer is None else str(answer) for answer in given["predicted"]]
            said = [text if answer is None else answer for text, answer in zip(texts, answers, strict=True)]
        if "samples" in given and self.settings.wants("agreement"):
            columns |= self._votes(given, said, columns.get("correct"), questions)
        if self.has_replies:
            truths = None if "correct" in given else given["label"]
            columns |= Replies(texts, truths, answers, tokens_of(logprobs, self.form)).columns(ledger)
        if self.form is NUMBERS and self.settings.wants("token"):
            columns |= token_columns(map(measure, logprobs, said, repeat(options), repeat(self.settings.tokens)))
        return columns

    def _votes(self, given: Columns, said: list[str], verdicts: Any, questions: list[Any]) -> Columns:
        grader, votes = self.ledger.grader, vote(given["samples"], self.ledger)
        if "label" in given:
            grade = grader.compared if self.has_replies else grader.grades
            return votes.columns(grade(votes.answers, given["label"]))
        for row in np.flatnonzero(~np.isnan(votes.shares)).tolist():
            if canonical(extract_answer(said[row]), grader.options) != votes.normal[row]:
                raise InputError(
                    f"the verdict on question {quoted(questions[row])} is not about its majority answer",
                    "Pass --label with the true answers, or log one record per sample with the question's id.",
                    argument=self.ledger.name,
                )
        return votes.columns(verdicts)

    def finish(self) -> None:
        if self.key is not None:
            self.key.finish()
        self.ledger.note(f"Read with {' '.join(f'--{role} {name}' for role, name in self.names.items())}.")
