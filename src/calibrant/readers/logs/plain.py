"""JSON Lines with named fields: a reply, its token log-probabilities, or several samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calibrant.llm.answers import extract_answer
from calibrant.llm.spelling import Options, canonical
from calibrant.llm.tokens import Spellings, spellings_of, token_spelling
from calibrant.predictions import InputError
from calibrant.predictions.errors import quoted
from calibrant.readers.logs.answer_key import AnswerKey
from calibrant.readers.logs.grading import as_truths
from calibrant.readers.logs.ledger import Columns, Ledger, picked
from calibrant.readers.logs.log_file import LogFile
from calibrant.readers.logs.logprobs import (
    ABSENT,
    Logprobs,
    Measured,
    Token,
    of_tokens,
    share,
    token_columns,
    unmeasured,
)
from calibrant.readers.logs.plain_fields import field_names
from calibrant.readers.logs.records import Block, blocks, dig, first_record, typical_record
from calibrant.readers.logs.replies import Replies, as_texts
from calibrant.readers.logs.voting import vote

NAME = "JSON Lines of replies"
OPTIONS = (
    "reply",
    "samples",
    "logprobs",
    "label",
    "correct",
    "predicted",
    "label_file",
    "tokens",
    "choices",
    "equivalent",
)

_REMEDY = (
    "Log each reply's token log-probabilities (--logprobs), a reply that ends 'Confidence: N%' (--reply), "
    "or several samples per question (--samples)."
)
_SAMPLES = list[str | float | int | bool | None] | None
# The forms that log-probabilities take: an API's object, its entries, or numbers alone.
_OBJECT, _ENTRIES = Logprobs | None, list[Token] | None
_NUMBERS = list[float | None] | dict[str, float | None] | float | None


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
        self.form = _form(dig(record, self.names["logprobs"])) if "logprobs" in self.names else None

    def _fields(self, block: Block) -> Columns:
        """By role."""
        names = {
            role: name for role, name in self.settings.fields.items() if not self.key or role not in self.key.columns
        }
        names |= self.names
        if "logprobs" in names and self.form is None:
            self.form = _form(next(filter(None, block.fields({names["logprobs"]: Any})[names["logprobs"]]), None))
        shapes = {"samples": _SAMPLES, "logprobs": self.form or _NUMBERS}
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
            given = {role: picked(column, list(rows)) for role, column in given.items()} | self.key.at(
                list(rows.values())
            )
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
        logprobs, tokens = given.get("logprobs", ()), None
        if self.form is _NUMBERS:
            texts = [text or self._likeliest(own) for text, own in zip(texts, logprobs, strict=True)]
        elif any(logprobs):
            tokens = [own and own.entries() for own in logprobs] if self.form is _OBJECT else logprobs
            texts = [text or "".join(t.token for t in own or ()) for text, own in zip(texts, tokens, strict=True)]
        logged = given.get("predicted") if "reply" in given else None
        answers = None if logged is None else [None if answer is None else str(answer) for answer in logged]
        said = (
            texts
            if answers is None
            else [text if own is None else own for text, own in zip(texts, answers, strict=True)]
        )
        if "samples" in given and self.settings.wants("agreement"):
            columns |= self._votes(given, said, columns.get("correct"), questions)
        if self.has_replies:
            truths = None if "correct" in given else given["label"]
            columns |= Replies(texts, truths, answers, tokens).columns(ledger)
        if self.form is _NUMBERS and self.settings.wants("token"):
            columns |= token_columns(map(self._measure, logprobs, said))
        return columns

    def _options(self, logprobs: dict[str, float | None]) -> tuple[Options, Spellings]:
        """The log's options; or else the tokens that a record lists are its options."""
        options = self.ledger.grader.options or tuple(dict.fromkeys(filter(None, map(token_spelling, logprobs))))
        return options, spellings_of(options)

    def _likeliest(self, logprobs: Any) -> str:
        """The answer, where only its probabilities were logged."""
        if not logprobs or not isinstance(logprobs, dict):
            return ""
        options, spellings = self._options(logprobs)
        masses = spellings.masses(logprobs.items())
        return options[masses.index(max(masses))] if any(masses) else ""

    def _measure(self, logprobs: Any, text: str) -> Measured:
        """From numbers alone: one per token of the reply, or one per candidate for a one-token answer."""
        mode, is_by_option = self.settings.tokens, isinstance(logprobs, dict)
        if not logprobs and logprobs != 0:
            return ABSENT
        if mode is not None and is_by_option != (mode == "options"):
            return unmeasured(f"log-probabilities do not suit --tokens {mode}")
        if not is_by_option:
            return of_tokens(logprobs if isinstance(logprobs, list) else [logprobs], mode, "reply")
        options, spellings = self._options(logprobs)
        return share(spellings.masses(logprobs.items()), spellings.places.get(canonical(extract_answer(text), options)))

    def _votes(self, given: Columns, said: list[str], verdicts: Any, questions: list[Any]) -> Columns:
        grader, votes = self.ledger.grader, vote(given["samples"], self.ledger)
        if "label" in given:
            return votes.columns(
                (grader.compared if self.has_replies else grader.grades)(votes.answers, given["label"])
            )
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


def _form(logprobs: Any) -> Any:
    """None if this record's do not show."""
    if isinstance(logprobs, dict) and any(
        isinstance(logprobs.get(key, 0), list | None) for key in ("content", "tokens")
    ):
        return _OBJECT
    if isinstance(dig(logprobs, "0"), dict):
        return _ENTRIES
    return _NUMBERS if logprobs else None
