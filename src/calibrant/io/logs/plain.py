"""JSON Lines with named fields: a reply, its token log-probabilities, or several samples."""

import re
from collections.abc import Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.wording import listed, quoted
from calibrant.data.names import EXPERIMENT_KEYS, cluster_candidates, folded, usual_names
from calibrant.io.files import File
from calibrant.io.formats import LOGPROB_FIELDS, REPLY_FIELDS, SAMPLE_FIELDS, has_scores
from calibrant.io.json_records import Block, dig, record_blocks, typical_record
from calibrant.io.log_options import is_for_logs
from calibrant.io.logs.answer_key import AnswerKey
from calibrant.io.logs.grading import as_truths
from calibrant.io.logs.ledger import OTHER_IDS, Columns, Ledger, picked
from calibrant.io.logs.logprobs import NUMBERS, form_of, measure_numbers, spelled_reply, token_columns, tokens_of
from calibrant.io.logs.replies import Replies, as_texts, vote
from calibrant.io.options import ReadOptions
from calibrant.llm.answers import canonical
from calibrant.llm.replies import extract_answer

NAME = "JSON Lines of replies"
_FIELDS = ("reply", "samples", "logprobs", "label", "correct", "predicted")
OPTIONS = (*_FIELDS, "label_file", "tokens", "choices", "equivalent")

_REMEDY = (
    f"Log each reply's token log-probabilities ({option('logprobs')}), "
    f"a reply that ends 'Confidence: N%' ({option('reply')}), "
    f"or several samples per question ({option('samples')})."
)
_SAMPLE_LIST = list[str | float | int | bool | None] | None

_PREDICTED = ("predicted", "prediction", "pred", "model_answer", "extracted_answer")
_ENDING = ("finish_reason", "stop_reason", "done_reason")
_TRUTH = re.compile(
    r"(?:expected|gold|golden|true|correct|reference|ground_truth|target|ideal)(?:_(?:answer|output|response|completion|text|label|choice|option|letter)s?)?|answer_key"
)
_HARMLESS = {"question", "prompt", "input", "model"}  # Fields that cannot be the true answer.
_QUESTIONS_FOLLOWED = 1000
_ECHO_SHARE, _ECHO_ROWS = 0.95, 20  # A field that equals so many of the model's answers may just be those answers.


def read(files: Sequence[File], ledger: Ledger) -> None:
    ledger.remedy = _REMEDY
    reader = _Reader(files[0], ledger)
    for file in files:
        for block in record_blocks(file):
            reader.add(block)
    reader.finish()


class _Reader:
    def __init__(self, file: File, ledger: Ledger) -> None:
        self.ledger, self.settings, self.count = ledger, ledger.settings, 0
        options, record = self.settings.options, typical_record(file)
        self.names = field_names(file, record, options, self.settings.is_graded)
        others = cluster_candidates(usual_names(record, "unit") + ([] if options.id else usual_names(record, "id")))
        self.other_ids = [name for name in others if name != self.names.get("id")]
        ledger.id_names = dict(
            zip(("question", *OTHER_IDS), [self.names.get("id", "id"), *self.other_ids], strict=False)
        )
        self.key = None if options.label_file is None else AnswerKey(Path(options.label_file), ledger)
        if self.key is not None and "id" not in self.names:
            raise file.error("its records have no id to join the answer key on", f"Pass {option('id')}.")
        self.ending = next((name for name in _ENDING if name in record), None)
        self.has_spare_fields = bool(record.keys() - {*self.names.values(), *self.other_ids, self.ending} - _HARMLESS)
        self.has_replies = "samples" not in self.names or bool(self.names.keys() & {"reply", "predicted", "logprobs"})
        self.form = form_of(dig(record, self.names["logprobs"])) if "logprobs" in self.names else None
        # The field of each record's model, unless it is read for another use; and the models of some questions.
        is_free = "id" in self.names and self.settings.is_graded and options.cluster is None
        usual = (name for name in record if folded(name) in EXPERIMENT_KEYS["model"] and isinstance(record[name], str))
        self.model = next((name for name in usual if is_free and name not in self.settings.fields.values()), None)
        self.models: dict[str, set[str]] = {}

    def _fields(self, block: Block) -> Columns:
        """By role."""
        keyed = self.key.columns if self.key else {}
        names = {role: name for role, name in self.settings.fields.items() if role not in keyed} | self.names
        if "logprobs" in names and self.form is None:
            self.form = form_of(next(filter(None, block.fields({names["logprobs"]: Any})[names["logprobs"]]), None))
        names |= dict(zip(OTHER_IDS, self.other_ids, strict=False))
        names |= {"ending": self.ending} if self.ending else {}
        names |= {"model": self.model} if self.model else {}
        shapes = {"samples": _SAMPLE_LIST, "logprobs": self.form or NUMBERS}
        found = block.fields({name: shapes.get(role, Any) for role, name in names.items()})
        return {role: found[name] for role, name in names.items()}

    def add(self, block: Block) -> None:
        ledger, given = self.ledger, self._fields(block)
        size = len(next(iter(given.values())))
        questions = given.get("id") or list(range(self.count, self.count + size))
        if None in questions and (self.key is not None or "id" in self.settings.fields):
            problem = f"{quoted(self.names['id'])} is missing from some records"
            raise block.file.error(problem, f"Give {option('id')} a field that every record has.")
        if "id" in given and (None in questions or "" in questions):
            given["unnamed"] = [question in (None, "") for question in questions]
            numbers = enumerate(zip(questions, given["unnamed"], strict=True), self.count + 1)
            questions = [f"record {number}" if is_unnamed else question for number, (question, is_unnamed) in numbers]
        self.count += size
        if self.model:
            self._follow_models(questions, given.pop("model"))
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
            named = {role: given[role] for role in given if role in (*self.settings.fields, *OTHER_IDS, "unnamed")}
            ledger.add(questions, self._columns(given, questions) | named | {"file": str(block.file)})

    def _follow_models(self, questions: list[Any], models: list[Any]) -> None:
        if not self.models:
            self.models = {str(question): set() for question in questions[:_QUESTIONS_FOLLOWED]}
        elif models.count(models[0]) == len(models) and all(str(models[0]) in own for own in self.models.values()):
            return
        for question, model in zip(map(str, questions), models, strict=True):
            if model is not None and question in self.models:
                self.models[question].add(str(model))

    def _columns(self, given: Columns, questions: list[Any]) -> Columns:
        ledger, columns = self.ledger, {}
        if "correct" in given:
            metric = f"field {quoted(self.names.get('correct', 'correct'))}"
            columns["correct"] = ledger.grader.verdicts(given["correct"], questions, metric)
        texts = as_texts(given.get("reply") or given.get("predicted") or [""] * len(questions))
        options, logprobs = ledger.grader.options, given.get("logprobs", ())
        if logprobs:
            texts = [text or spelled_reply(own, options) for text, own in zip(texts, logprobs, strict=True)]
        answers, said = None, texts
        if "reply" in given and "predicted" in given:
            answers = [None if answer is None else str(answer) for answer in given["predicted"]]
            said = [text if answer is None else answer for text, answer in zip(texts, answers, strict=True)]
        if "samples" in given and self.settings.wants("agreement"):
            columns |= self._votes(given, said, columns.get("correct"), questions)
        if self.has_replies and "answer" not in columns:
            truths = None if "correct" in given else given.get("label")
            columns |= Replies(
                texts, truths, answers, tokens_of(logprobs, self.form), None, given.get("ending", ())
            ).columns(ledger)
        if self.form is NUMBERS and self.settings.wants("token"):
            columns |= token_columns(
                map(measure_numbers, logprobs, said, repeat(options), repeat(self.settings.tokens))
            )
        return columns

    def _votes(self, given: Columns, said: list[str], verdicts: Any, questions: list[Any]) -> Columns:
        grader, votes = self.ledger.grader, vote(given["samples"], self.ledger)
        if not self.settings.is_graded:
            return votes.columns(np.zeros(len(said))) | ({"answer": votes.answers} if self.settings.source else {})
        if "label" in given and verdicts is not None and self.has_replies:
            return votes.judged(list(self.ledger.statements.read(said).answers), verdicts, given["label"], self.ledger)
        if "label" in given:
            grade = grader.compared if self.has_replies else grader.grades
            return votes.columns(grade(votes.answers, given["label"]))
        for row in np.flatnonzero(~np.isnan(votes.shares)).tolist():
            if canonical(extract_answer(said[row]), grader.options) != votes.normal[row]:
                raise InputError(
                    f"the verdict on question {quoted(questions[row])} is not about its majority answer",
                    f"Pass {option('label')} with the true answers, "
                    f"or log one record per sample with the question's id.",
                    place=self.ledger.name,
                )
        return votes.columns(verdicts)

    def finish(self) -> None:
        if self.key is not None:
            self.key.finish()
        if self.model and 2 * sum(len(own) > 1 for own in self.models.values()) > len(self.models):
            from calibrant.io.tables.long import several_models

            raise several_models(
                self.model, len(set().union(*self.models.values())), self.names["id"], self.ledger.name
            )
        grader = self.ledger.grader
        is_guess = self.names.get("label") == "answer" and not self.settings.options.label
        is_echo = grader.n_graded and grader.n_right >= _ECHO_SHARE * grader.n_graded
        if is_guess and is_echo and (self.has_spare_fields or grader.n_graded >= _ECHO_ROWS):
            problem = f"its field 'answer' matches {grader.n_right:,} of {grader.n_graded:,} replies"
            problem += ", and may be the model's own answer"
            remedy = f"Pass {option('label')} with the field of true answers, even if that is 'answer'."
            raise InputError(problem, remedy, place=self.ledger.name)
        self.ledger.fields |= self.names


def recognises(file: File, options: ReadOptions) -> bool:
    """Records that hold their own numbers are a table, unless an option for logs says otherwise."""
    if not file.first_record:
        return False
    if is_for_logs(options):
        return True
    record = typical_record(file)
    if has_scores(record, options):
        return False
    return (
        _text_field(record, REPLY_FIELDS) is not None
        or _list_field(record) is not None
        or bool({"token_logprobs", "top_logprobs"} & record.keys())
        or isinstance(record.get("logprobs"), dict)
        or isinstance(dig(record, "logprobs.0"), dict)
    )


def truth_field(record: dict[str, Any]) -> str | None:
    """The field whose name says that it holds the true answer. A bare "answer" does not."""
    others = (name for name in record if _TRUTH.fullmatch(folded(name)) and not usual_names([name], "correct"))
    return next(chain(usual_names(record, "true answer"), others), None)


def _text_field(record: dict[str, Any], names: Sequence[str]) -> str | None:
    return next((name for name in names if name in record and _is_reply(record[name])), None)


def _is_reply(value: Any) -> bool:
    return value is None or isinstance(value, str) or (isinstance(value, dict) and "answer" in value)


def _list_field(record: dict[str, Any]) -> str | None:
    return next((name for name in (*SAMPLE_FIELDS, *REPLY_FIELDS) if isinstance(record.get(name), list)), None)


def field_names(file: File, record: dict[str, Any], options: ReadOptions, is_graded: bool = True) -> dict[str, str]:
    """By role, the name of each field that is to be read, given a typical record."""
    remedy = f"Its fields are {listed(record, 20)}."

    def usual(names: Sequence[str]) -> str | None:
        return next((name for name in names if name in record), None)

    own_truths = () if options.label_file else ("label", "correct")
    for role in ("reply", "samples", "logprobs", "predicted", *own_truths):
        name = getattr(options, role)
        if name is not None and name not in record and dig(record, name) is None and not _anywhere(file, name):
            raise file.error(f"it has no field {quoted(name)} for {option(role)}", remedy)
    logprobs = options.logprobs or usual(LOGPROB_FIELDS)
    if options.logprobs is None and logprobs == "logprobs" and isinstance(dig(record, "logprobs.0"), (int, float)):
        remedy = (
            f"Pass {option('logprobs', 'logprobs')} if there is one per token, "
            f"or {option('logits', 'logprobs')} if one per option."
        )
        raise file.error("its field 'logprobs' could be read in two ways", remedy)
    label = options.label or truth_field(record)
    correct = options.correct or (None if options.label else usual(usual_names(record, "correct")))
    predicted = options.predicted or usual(_PREDICTED)
    if options.label_file is not None or not is_graded:
        label = correct = None
    elif label is None and correct is None and (label := usual(["answer"])) is None:
        problem = "no field gives the true answer or says whether a reply is right"
        raise file.error(problem, f"Pass {option('label')}, {option('correct')} or {option('label_file')}. {remedy}")
    samples = options.samples or _list_field(record)
    reply = options.reply or _text_field(record, (*REPLY_FIELDS, "text"))
    if reply is not None and isinstance(dig(record, reply), list):
        reply, samples = None, reply
    if reply is None and predicted is None and label != "answer" and (is_graded or not samples):
        predicted = usual(["answer"])
    names = {
        "id": options.id or usual(usual_names(record, "id")),
        "reply": reply,
        "samples": samples,
        "logprobs": logprobs,
    }
    names |= {"predicted": predicted, "label": label, "correct": correct}
    for role in ("samples", "logprobs"):
        if names[role] is not None and [*names.values(), options.by, options.cluster].count(names[role]) > 1:
            raise file.error(f"{quoted(names[role])} cannot hold the {role} and something else too", remedy)
    return {role: name for role, name in names.items() if name is not None}


def _anywhere(file: File, name: str) -> bool:
    return any(value is not None for block in record_blocks(file) for value in block.fields({name: Any})[name])
