"""The true answers, or verdicts, that a log of bare replies is joined to."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from calibrant.predictions import InputError
from calibrant.predictions.errors import listed, quoted
from calibrant.readers.formats import open_source
from calibrant.readers.logs.grading import as_truths
from calibrant.readers.logs.ledger import Columns, Ledger, picked
from calibrant.readers.logs.log_file import LogFile
from calibrant.readers.logs.records import blocks

ID_NAMES = ("custom_id", "id", "question_id", "item_id", "doc_id", "qid", "sample_id")
TRUTH_NAMES = ("target", "gold", "gold_answer", "label", "correct_answer", "ground_truth", "reference", "expected")
VERDICT_NAMES = ("correct", "is_correct")


class AnswerKey:
    """A table, or a JSON object of id to answer.

    Attributes:
        columns: By role: "label" or "correct", and those of the user's groups, clusters and weights that it has.
    """

    def __init__(self, path: Path, ledger: Ledger) -> None:
        self.file, self.ledger = LogFile(path.expanduser(), path.expanduser()), ledger
        is_json = self.file.name.suffix.lower() in (".json", ".jsonl", ".ndjson") and self.file.is_stored
        self.columns = self._load_json() if is_json else self._load_table()
        ids = _as_text(self.columns.pop("id"))
        if not ids:
            raise self.file.error("it has no rows")
        if "label" in self.columns:
            self.columns["label"] = as_truths(self.columns["label"])
            ledger.grader.learn_options(self.columns["label"])
        self._rows = dict(zip(ids, range(len(ids)), strict=True))
        self._rows.pop(None, None)
        if len(self._rows) < len(ids):
            answers = self.columns.get("label") or self.columns["correct"]
            for row, name in enumerate(ids):
                if answers[row] != answers[self._rows.get(name, row)]:
                    raise self.file.error(f"it gives {quoted(name)} two different answers", "Keep one.")
        self._is_seen = np.zeros(len(ids), bool)
        self._strangers: Sequence[Any] = ()

    def _load_table(self) -> Columns:
        source = open_source(self.file.path)
        names = self._names(source.names)
        loaded = source.load(list(names.values())).columns
        return {role: _listed(pl.Series(loaded[name]), share=role != "id") for role, name in names.items()}

    def _load_json(self) -> Columns:
        options = self.ledger.settings.options
        first: dict[str, Any] = next((record for block in blocks(self.file) for record in block.decode(dict)), {})
        if self.file.name.suffix.lower() == ".json" and not {options.id, *ID_NAMES} & first.keys():
            return {"id": list(first), "label" if options.correct is None else "correct": list(first.values())}
        names = self._names(list(first))
        columns: Columns = {role: [] for role in names}
        for block in blocks(self.file):
            found = block.fields(dict.fromkeys(names.values(), Any))
            for role, name in names.items():
                columns[role] += found[name]
        return columns

    def _names(self, present: Sequence[str]) -> dict[str, str]:
        options = self.ledger.settings.options
        spelled = {name.strip().lower().replace(" ", "_"): name for name in present} | {name: name for name in present}

        def column(flag: str, usual: tuple[str, ...]) -> str:
            given = getattr(options, flag)
            found = next((spelled[name] for name in ([given] if given else usual) if name in spelled), None)
            if found is None:
                problem = f"it has no column {quoted(given)}" if given else f"no column is clearly the one for --{flag}"
                raise self.file.error(problem, f"Pass --{flag} with one of {listed(present)}.")
            return found

        has_verdicts = options.correct or (not options.label and spelled.keys() & VERDICT_NAMES)
        role, usual = ("correct", VERDICT_NAMES) if has_verdicts else ("label", (*TRUTH_NAMES, "answer"))
        names = {other: name for other, name in self.ledger.settings.fields.items() if name in present}
        return names | {"id": column("id", ID_NAMES), role: column(role, usual)}

    def __contains__(self, question: str) -> bool:
        return question in self._rows

    def find(self, questions: Sequence[Any]) -> list[int | None]:
        """Each question's row, or None if it has none."""
        rows = list(map(self._rows.get, _as_text(questions)))
        self._is_seen[[row for row in rows if row is not None]] = True
        self._strangers = self._strangers or questions[:3]
        return rows

    def at(self, rows: Sequence[Any]) -> Columns:
        return {role: picked(column, rows) for role, column in self.columns.items()}

    def finish(self) -> None:
        """Count the questions that got no reply, which a batch's output file would hide."""
        if not self._is_seen.any():
            problem = f"its ids, such as {listed(self._strangers)}, are not the answer key's, {listed(self._rows, 3)}"
            raise InputError(problem, "Pass --id with the field that holds them.", argument=self.ledger.name)
        self.ledger.left_out["in the answer key but not in the log"] += len(self._rows) - int(self._is_seen.sum())


def _as_text(ids: Sequence[Any]) -> list[str | None]:
    if set(map(type, ids)) == {str}:
        return list(map(str.strip, ids))
    return [None if name is None else str(name).strip() for name in ids]


def _listed(column: pl.Series, share: bool) -> list[Any]:
    """With `share`, equal texts are one object."""
    values = column.to_list()
    return list(map(sys.intern, values)) if share and column.dtype == pl.String and not column.has_nulls() else values
