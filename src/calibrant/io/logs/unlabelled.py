"""Replies with no true answers, read by the same rules as a graded log, for a calibrator or a rule to take."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import joined
from calibrant.data.predictions import Origin
from calibrant.io.files import File
from calibrant.io.json_records import typical_record
from calibrant.io.logs import plain
from calibrant.io.logs.kinds import NAMES, Kinds, Questions, Rows
from calibrant.io.logs.ledger import choice_matrix
from calibrant.io.logs.reading import read_questions
from calibrant.io.logs.settings import Settings
from calibrant.io.options import ReadOptions
from calibrant.recalibration.calibrator import KIND_WORDS, Calibrator


@dataclass(frozen=True)
class Unlabelled:
    """A row for each reply or, where a question's samples vote, for each question.

    Attributes:
        confidences: NaN where a row has none that the calibrator takes.
        usable: The places of the other rows.
        scores: Those rows' scores, as `Calibrator.predict_proba` takes them.
        is_by_record: Whether there is a row for each record that was read.
        missing, lost: By reason, the rows with no confidence, and the records that have no row.
    """

    ids: Array
    answers: list[str | None] | None
    confidences: Array
    usable: Array
    scores: dict[str, Any]
    is_by_record: bool
    missing: Counter[str]
    lost: Counter[str] = field(default_factory=Counter)


def counted(reasons: Counter[str]) -> str:
    return "; ".join(f"{reason}: {count:,}" for reason, count in reasons.items())


def kind_of(source: str | None) -> str | None:
    """The value of `source=` that gives confidences of this origin."""
    return next((kind for kind, name in NAMES.items() if str(source).startswith(name.split(" across")[0])), None)


def read_unlabelled(
    reader: ModuleType, files: Sequence[File], options: ReadOptions, fitted: Calibrator, is_lenient: bool = False
) -> Unlabelled:
    """A log with no usable confidence at all is refused, unless `is_lenient`."""
    settings, name = Settings(options, is_graded=False), str(files[0])
    settings.allow(reader.NAME, reader.OPTIONS)
    if reader is plain and not plain.field_names(files[0], typical_record(files[0]), options, False).keys() - {"id"}:
        remedy = f"Name its field with {option('reply')}, {option('samples')} or {option('logprobs')}."
        raise files[0].error("it holds no reply", remedy)
    questions = read_questions(reader, files, settings, name)
    ledger, rows = questions.ledger, questions.rows
    if (matrix := None if fitted.kind == "confidence" else choice_matrix(ledger)) is None:
        rows["correct"] = rows["majority_correct"] = np.zeros(ledger.size)  # A row is usable whatever its grade.
        rows.pop("is_regraded", None)
        if fitted.kind != "confidence":
            problem = f"it holds a confidence for each answer, and the calibrator takes {KIND_WORDS[fitted.kind]}"
            raise InputError(problem, "Fit on a log like this one.", place=name)
    if is_lenient and ledger.asked_scale is None:
        ledger.asked_scale = np.nan  # A number on no clear scale is then no confidence.
    kinds = Kinds(questions, may_be_empty=True)
    if len(kinds.held) > 1 and any(kinds.usable[kind].any() for kind in kinds.held):
        problem = f"it holds {joined([NAMES[kind] for kind in kinds.held])}, and nothing says which was fitted"
        raise InputError(problem, f"Choose with {option('source')}.", place=name)
    kind = kinds.held[0] if len(kinds.held) == 1 else "verbalised"
    table, usable, missing = kinds.tables[kind], kinds.usable[kind], kinds.left_out(kind) - ledger.left_out
    is_unlike, how = _unlike_the_fit(kind, table, usable, fitted)
    usable, missing = usable & ~is_unlike, missing + Counter({f"confidence {how}": int(is_unlike.sum())})
    if kind == "verbalised" and "answer" in table:  # A confidence in nothing.
        is_empty = usable & (table["answer"] == "")
        usable, missing = usable & ~is_empty, missing + Counter({"no answer given": int(is_empty.sum())})
    if not (usable.any() or is_lenient):
        problem = f"no reply has a usable {NAMES[kind]} ({counted(missing + ledger.left_out) or 'no records'})"
        raise InputError(problem, "Give replies like those that were fitted, or fit on ones like these.", place=name)
    is_by_record = table is rows or len(table["question"]) == ledger.size
    has_answers = "answer" in table and (kind != "agreement" or reader is plain or "agreement" not in rows)
    places = np.flatnonzero(usable)
    return Unlabelled(
        ids=_ids(questions, table, is_by_record),
        answers=[answer or None for answer in table["answer"].tolist()] if has_answers else None,
        confidences=np.where(usable, table[kind], np.nan),
        usable=places,
        scores={"confidence": table[kind][places]} if matrix is None else {"logits": matrix["logits"]},
        is_by_record=is_by_record,
        missing=missing,
        lost=+ledger.left_out,
    )


def _ids(questions: Questions, table: Rows, is_by_record: bool) -> Array:
    return questions.sample_ids() if questions.repeats and is_by_record else table["question"]


def _unlike_the_fit(kind: str, table: Rows, usable: Array, fitted: Calibrator) -> tuple[Array, str]:
    """The rows whose confidence was made in another way than the fitted ones, and so is on another scale."""
    origin, is_unlike = Origin.of(fitted.source), np.zeros(len(usable), bool)
    if origin is not None and kind_of(fitted.source) is not None and usable.any():
        if kind != kind_of(fitted.source):
            is_unlike[:] = True
        elif kind == "token":
            ways = origin.method.removeprefix(f"{NAMES[kind]} ").split(" or ")
            is_unlike = np.array([how not in ways for how in table["how"].tolist()])
        elif kind == "agreement" and origin.most_samples is not None:
            is_unlike = (table["n_samples"] < origin.fewest_samples) | (table["n_samples"] > origin.most_samples)
    return is_unlike & usable, f"not the {fitted.source} that was fitted"
