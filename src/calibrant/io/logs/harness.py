"""Sample logs of lm-evaluation-harness."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from calibrant._base.errors import option
from calibrant._base.wording import listed, quoted
from calibrant.io.files import File
from calibrant.io.json_records import Block, dig, record_blocks, struct_of
from calibrant.io.logs.harness_choices import METRICS, PAIRED, Choices, Likelihood, Requests
from calibrant.io.logs.harness_filters import Filter, FilterVotes
from calibrant.io.logs.ledger import Columns, Ledger, picked
from calibrant.io.logs.replies import Replies
from calibrant.io.options import ReadOptions

NAME = "a log of lm-evaluation-harness"
OPTIONS = ("metric", "filter", "task", "tokens", "equivalent")

_FILE = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.-]+)")
_NOT_METRICS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}
_REMEDY = (
    "The harness logs no probabilities for generated text. Use a task with output_type: multiple_choice, "
    "ask for a line 'Confidence: N%' in the prompt, or set repeats above 1 with sampling on."
)


class _Config(Struct):
    target_delimiter: str | None = None
    filter_list: list[Filter] | None = None


class _Results(Struct):
    configs: dict[str, _Config]
    model_name: Any = None
    config: dict[str, Any] = {}

    @property
    def model(self) -> str | None:
        return None if not self.configs else f"{self.model_name} {self.config.get('model_args')}"


class _Outline(Struct):
    """What the first record must look like, as it decides how the rest are read."""

    filtered_resps: list[Any]
    arguments: Requests = []
    filter: str | None = None
    metrics: list[str] = []


def recognises(file: File, _: ReadOptions) -> bool:
    return {"filtered_resps", "doc_id"} <= file.first_record.keys() or _is_summary(file)


def _is_summary(file: File) -> bool:
    return {"results", "configs"} <= file.first_record.keys()


def read(files: Sequence[File], ledger: Ledger) -> None:
    ledger.remedy = _REMEDY
    if not (tasks := [_Task.of(file) for file in files if not _is_summary(file)]):
        remedy = "Run lm_eval with --log_samples, and pass the folder or its samples_*.jsonl files."
        raise files[0].error("it holds only totals, not each answer", remedy)
    chosen = ledger.settings.chosen_tasks(task.name for task in tasks)
    tasks = [task for task in tasks if task.name in chosen]
    results = cache(_results)
    runs = [results(task.file.path.parent, task.stamp) for task in tasks]
    ledger.check_one_run([(task.name, task.stamp and task.file.path.parent, task.file) for task in tasks])
    ledger.check_one_run([(task.name, run.model, task.file) for task, run in zip(tasks, runs, strict=True)])
    for task, run in zip(tasks, runs, strict=True):
        _TaskReader(task, run.configs.get(task.name, _Config()), ledger).read()


class _Task(NamedTuple):
    file: File
    name: str
    stamp: str | None  # The time of the run, if the file still has the name that the harness gave it.

    @classmethod
    def of(cls, file: File) -> "_Task":
        if (named := _FILE.fullmatch(file.name.stem)) is None:
            return cls(file, file.name.stem, None)
        return cls(file, named[1], named[2])


def _results(folder: Path, stamp: str | None) -> _Results:
    """A run's totals and settings, which are in NAME_TIME.json. The name is the user's, or else "results"."""
    saved = [File(path, path) for path in sorted(folder.glob(f"*_{stamp}.json*"))] if stamp else []
    summaries = (file for file in saved if file.ending == ".json" and not file.path.name.startswith("samples_"))
    found = (run for file in summaries for block in record_blocks(file) for run in block.decode(_Results))
    return next(found, _Results({}))


class _TaskReader:
    def __init__(self, task: _Task, config: _Config, ledger: Ledger) -> None:
        self.task, self.config, self.ledger, self.settings = task, config, ledger, ledger.settings
        self.first = task.file.first_record
        (self.outline,) = Block(task.file, [json.dumps(self.first).encode()]).decode(_Outline)
        self.filter = self.settings.options.filter or self.outline.filter
        responses = self.outline.filtered_resps
        self.is_likelihood = bool(responses) and all(_is_likelihood(response) for response in responses)
        self.is_choice = self.is_likelihood and len(responses) > 1
        self.metric = self._metric()

    def _metric(self) -> str | None:
        logged = self.outline.metrics or [
            key for key in self.first if key not in _NOT_METRICS and not key.endswith("_hash")
        ]
        usable = [name for name in logged if _is_score(self.first.get(name), name)]
        if self.is_choice:
            paired = [name for name in logged if name in PAIRED and isinstance(self.first.get(name), list)]
            usable = [name for name in METRICS if name in usable] + paired
        asked = self.settings.options.metric
        if asked is not None and asked not in usable:
            remedy = f"Use one of {listed(usable)}, or leave the task out with {option('task')}." if usable else ""
            raise self.task.file.error(f"it has no {quoted(asked)} for each answer", remedy)
        unscored = None if self.settings.is_graded else "acc"  # As after --predict_only.
        return asked or next((name for name in ("acc", "exact_match", *usable) if name in usable), unscored)

    def read(self) -> None:
        scores_truth = self.is_likelihood and not self.is_choice
        if self.metric is None or scores_truth or not (self.is_choice or isinstance(dig(self.first, "resps.0.0"), str)):
            reason = "scores only the true answer" if scores_truth else "has no right or wrong"
            self.ledger.left_out[f"task {self.task.name} {reason}"] += sum(len(rows) for rows, _, _ in self._rows([]))
            return
        self.ledger.note(
            f"Right and wrong {'follow from' if self.metric in PAIRED else 'are'} the logged {self.metric}."
        )
        if self.is_choice:
            self._read_choices(self.metric)
        else:
            self._read_replies(self.metric)

    def _rows(self, fields: list[Any]) -> Iterator[tuple[list[Any], list[Any], Columns]]:
        """Blocks of the chosen filter's records, with their questions' ids and the user's fields."""
        common = [("doc_id", int | str), ("doc_hash", str, ""), ("filter", str | None, None), ("target", Any, None)]
        shape = struct_of(*common, *fields, ("score", Any, None), score=self.metric or "")
        filters: dict[str | None, None] = {}
        for block in record_blocks(self.task.file):
            rows, places = block.decode(shape), None
            present = dict.fromkeys([row.filter for row in rows])
            filters |= present
            if list(present) != [self.filter]:
                places = [place for place, row in enumerate(rows) if row.filter == self.filter]
                rows = picked(rows, places)
            if rows:
                # With the hash, runs pair only on the very same question, whatever their files are called.
                questions = [f"{row.doc_id}-{row.doc_hash[:8]}" if row.doc_hash else row.doc_id for row in rows]
                yield rows, questions, self.ledger.named_fields(block, places)
        if self.filter not in filters:
            remedy = f"Use one of {listed(filters)}, or leave the task out with {option('task')}."
            raise self.task.file.error(f"it has no filter {quoted(self.filter)}", remedy)
        if len(filters) > 1:
            others = listed([name for name in filters if name != self.filter])
            self.ledger.note(f"The filter is {quoted(self.filter)}; {option('filter')} can choose {others}.")

    def _read_choices(self, metric: str) -> None:
        if self.settings.tokens not in (None, "options"):
            remedy = f"For length-normalised choices, pass {option('metric', 'acc_norm')}."
            raise self.task.file.error(
                f"{option('tokens', self.settings.tokens)} does not apply to multiple choice", remedy
            )
        delimiter = self.config.target_delimiter
        choices = Choices(self.first, self.outline.arguments, metric, delimiter, self.task.file, self.ledger)
        fields: list[Any] = [("filtered_resps", list[Likelihood])]
        if choices.needs_texts:
            fields.append(("arguments", Requests))
        if choices.truth_path:
            fields.append(("doc", Any, None))
        for rows, questions, named in self._rows(fields):
            choices.add(rows, questions, named, self.task.name)
        choices.finish()

    def _read_replies(self, metric: str) -> None:
        ledger = self.ledger
        configured = (own for own in self.config.filter_list or () if own.name == self.filter)
        votes = FilterVotes(next(configured, Filter(self.filter or "")), ledger)
        is_sampled = len(self.first["resps"][0]) > 1 and self.settings.wants("agreement")
        fields: list[Any] = [("resps", list[list[str | None]]), ("filtered_resps", list[Any])]
        for rows, questions, named in self._rows(fields):
            verdicts = ledger.grader.verdicts([row.score for row in rows], questions, f"{metric} of {self.task.name}")
            columns = {"correct": verdicts, "task": self.task.name} | named
            if not votes.is_by_majority:  # Otherwise the verdict is not about the first reply.
                texts = [row.resps[0][0] or "" if row.resps and row.resps[0] else "" for row in rows]
                scored = [row.filtered_resps[0] if row.filtered_resps else None for row in rows]
                columns |= Replies(texts, answers=scored).columns(ledger)
            if is_sampled:
                columns |= votes.columns(rows, verdicts)
            ledger.add(questions, columns)


def _is_score(value: Any, name: str) -> bool:
    return isinstance(value, int | float | None) or (isinstance(value, str) and name in (*METRICS, "exact_match"))


def _is_likelihood(response: Any) -> bool:
    return isinstance(response, list) and len(response) == 2 and str(response[1]) in ("True", "False")
