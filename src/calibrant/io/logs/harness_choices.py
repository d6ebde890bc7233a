"""Multiple-choice records of lm-evaluation-harness.

A record's target may be an index, a choice's text, or neither. Each way of reading it is checked against the
logged metric over the whole task, and the true choices are used only if they reproduce that metric.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from calibrant._base.errors import option
from calibrant._base.types import Array
from calibrant.data.names import label_value
from calibrant.io.files import File
from calibrant.io.json_records import dig
from calibrant.io.logs.ledger import Columns, Ledger, check_choice_count
from calibrant.io.logs.logprobs import OVER_OPTIONS

METRICS = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info")
PAIRED = ("mcc", "f1", "brier_score", "likelihood")  # Each is logged as a pair that starts with the true choice.
_HOW = np.array(["log-likelihood missing or NaN", OVER_OPTIONS], object)
_SEVERAL_TRUE = (
    "Where the logged acc is the probability on several true choices, the top choice is right if it is one of them."
)
_SCALED = {
    "acc_norm": "per character",
    "acc_bytes": "per byte",
    "acc_mutual_info": "less their values without the question",
}


class Likelihood(Struct, array_like=True, gc=False):
    value: float | None


class Request(Struct, gc=False):
    arg_1: Any = ""


Requests = dict[str, Request] | list[Any]


class Choices:
    def __init__(
        self, first: dict[str, Any], requests: Requests, metric: str, delimiter: str | None, file: File, ledger: Ledger
    ) -> None:
        self.metric, self.file, self.ledger = metric, file, ledger
        self.is_doubled = "acc_mutual_info" in first  # Each choice is then scored without the question too.
        self.needs_lengths = metric in ("acc_norm", "acc_bytes")
        texts = self._texts(requests)
        spaces = min((text[: len(text) - len(text.lstrip())] for text in texts), key=len, default="")
        self.delimiter = spaces if delimiter is None else delimiter
        self.truth_path = _truth_path(first) if metric == "acc" else None
        self.may_be_text = len(set(texts)) > 1 and str(first.get("target")).strip() in map(str.strip, texts)
        self.needs_texts = self.needs_lengths or self.may_be_text
        if self.needs_lengths and len(set(texts)) < 2:
            problem = f"it does not hold the choices' texts, whose lengths {metric} needs"
            raise file.error(problem, f"Use {option('metric', 'acc')}, or leave the task out with {option('task')}.")
        self.logits: list[Array] = []
        self.readings: list[Array] = []  # Per row: the target as an index, as a text, and what the verdict implies.
        self.correct: list[Array] = []

    def _texts(self, arguments: Requests) -> list[str]:
        if isinstance(arguments, dict):
            texts = [str(arguments[key].arg_1) for key in sorted(sorted(arguments), key=len)]
        else:
            texts = [str(pair[-1]) for pair in arguments if isinstance(pair, list) and pair]
        return texts[: len(texts) // 2] if self.is_doubled else texts

    def add(self, rows: Sequence[Any], questions: list[Any], named: Columns, task: str) -> None:
        texts = [self._texts(row.arguments) for row in rows] if self.needs_texts else []
        raw, logits, counts = self._likelihoods(rows, texts)
        best = logits.argmax(axis=1)
        scores, has_several = self._scores(rows, best)
        verdicts = self.ledger.grader.verdicts(scores, questions, f"{self.metric} of {task}")
        top = logits[np.arange(len(best)), best]
        measured = np.isfinite(top) & (counts > 1)
        with np.errstate(invalid="ignore", over="ignore"):
            confidence = np.where(measured, 1 / np.exp(logits - top[:, None]).sum(axis=1), np.nan)
            columns: Columns = {"correct": verdicts, "task": task, "token": confidence, "how": _HOW.take(measured)}
            if self.metric not in _SCALED:
                columns["outside"] = np.maximum(1 - np.exp(raw).sum(axis=1), 0)
        if not self.ledger.settings.is_graded:
            columns["answer"] = [str(top) if is_own else None for top, is_own in zip(best, measured, strict=True)]
        self.ledger.add(questions, columns | named)

        correct = verdicts == 1
        targets = [str(row.target).strip() for row in rows]
        as_index = [int(target) if target.isdecimal() and len(target) < 9 else -1 for target in targets]
        as_text = list(map(_place, targets, texts)) if self.may_be_text else [-1] * len(rows)
        implied = np.where(correct, best, np.where(counts == 2, 1 - best, -1))
        readings = np.column_stack([as_index, as_text, implied])
        readings[has_several] = -1
        used = measured & ~np.isnan(verdicts)
        self.readings.append(np.where(readings < counts[:, None], readings, -1)[used].astype(np.int32))
        self.logits.append(logits[used])
        self.correct.append(correct[used])

    def _scores(self, rows: Sequence[Any], best: Array) -> tuple[list[Any], list[int]]:
        """What the log says of each top choice, and the rows in which several choices may be true."""
        scores, has_several = [row.score for row in rows], []
        if self.metric in PAIRED:
            pairs = zip(scores, best.tolist(), strict=True)
            return [
                None if (true := dig(pair, "0")) is None else label_value(str(true)) == top for pair, top in pairs
            ], []
        for place, row in enumerate(rows if self.truth_path else ()):
            flags = dig(row.doc, str(self.truth_path))
            if _is_true_mass(row.score, [entry.value for entry in row.filtered_resps], flags):
                scores[place] = flags[best[place]]
                has_several.append(place)
                self.ledger.note(_SEVERAL_TRUE)
        return scores, has_several

    def _likelihoods(self, rows: Sequence[Any], texts: list[list[str]]) -> tuple[Array, Array, Array]:
        """The logged values, those that the metric ranks, and the number of choices."""
        values = np.array([entry.value for row in rows for entry in row.filtered_resps], np.float64)
        logged = np.array([len(row.filtered_resps) for row in rows])
        counts = logged // 2 if self.is_doubled else logged
        places = np.arange(max(counts.max(), 1))
        check_choice_count(len(rows), len(places), self.ledger)
        present = places < counts[:, None]
        own = ((logged.cumsum() - logged)[:, None] + places)[present]
        raw, ranked = np.full((2, *present.shape), -np.inf)
        raw[present] = ranked[present] = values[own]
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.metric == "acc_mutual_info":
                ranked[present] -= values[own + counts.repeat(counts)]
            elif self.needs_lengths:
                if [len(choices) for choices in texts] != counts.tolist():
                    raise self.file.error("its requests and responses differ in number")
                ranked[present] /= [length for choices in texts for length in self._lengths(choices)]
        return raw, ranked, counts

    def _lengths(self, choices: list[str]) -> list[int]:
        """Without the delimiter, which a chat template leaves out."""
        cut = len(self.delimiter) if all(choice.startswith(self.delimiter) for choice in choices) else 0
        return [len(choice[cut:].encode() if self.metric == "acc_bytes" else choice[cut:]) for choice in choices]

    def finish(self) -> None:
        if not self.ledger.settings.is_graded:
            self.ledger.choices += [(logits, np.zeros(len(logits), np.int32)) for logits in self.logits]
            return
        readings, correct = np.concatenate(self.readings), np.concatenate(self.correct)
        best = np.concatenate([logits.argmax(axis=1) for logits in self.logits])
        complete = [reading for reading in readings.T if (reading >= 0).all()]
        faithful = [reading for reading in complete if np.array_equal(reading == best, correct)]
        if self.metric in _SCALED:
            if (readings[:, :2] >= 0).all(axis=0).any() and not faithful:
                problem = f"the logged {self.metric} does not follow from the logged choices"
                raise self.file.error(problem, f"Use {option('metric', 'acc')}.")
            self.ledger.note(
                f"The harness defines no probabilities for {self.metric}. "
                f"These are the softmax of the log-likelihoods {_SCALED[self.metric]}."
            )
        if faithful and all(np.array_equal(reading, faithful[0]) for reading in faithful):
            ends = np.cumsum([len(logits) for logits in self.logits])
            self.ledger.choices += zip(self.logits, np.split(faithful[0], ends[:-1]), strict=False)
        else:
            self.ledger.choices.append((np.empty((0, 0)), None))
            self.ledger.note(
                "The log does not single out each true choice, so Brier and NLL concern only the chosen answer."
            )


def _truth_path(record: dict[str, Any]) -> str | None:
    """The field of the data set that flags the true choices, if the logged acc is the probability on them."""
    values = [dig(response, "0") for response in record["filtered_resps"]]
    return next(
        (path for path, flags in _lists(record.get("doc")) if _is_true_mass(record.get("acc"), values, flags)), None
    )


def _lists(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from [(path + key, inner)] if isinstance(inner, list) else _lists(inner, f"{path}{key}.")


def _is_true_mass(score: Any, likelihoods: list[Any], flags: Any) -> bool:
    if not isinstance(flags, list) or len(flags) != len(likelihoods) or not all(flag in (0, 1) for flag in flags):
        return False
    try:
        values = np.array(likelihoods, np.float64)
        with np.errstate(invalid="ignore"):
            odds = np.exp(values - values.max())
        return bool(abs(odds @ flags / odds.sum() - float(score)) < 1e-6)
    except (TypeError, ValueError):
        return False


def _place(target: str, choices: list[str]) -> int:
    return next((place for place, choice in enumerate(choices) if choice.strip() == target), -1)
