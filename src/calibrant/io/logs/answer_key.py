"""The true answers, or verdicts, that a log of bare replies is joined to."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from calibrant._base.errors import InputError, option
from calibrant._base.wording import listed, quoted
from calibrant.data.names import folded, usual_names
from calibrant.io.files import File
from calibrant.io.formats import open_table
from calibrant.io.join import IdIndex
from calibrant.io.json_records import record_blocks
from calibrant.io.logs.grading import as_truths
from calibrant.io.logs.ledger import Columns, Ledger, picked
from calibrant.io.tables.cells import as_ids
from calibrant.io.tables.json_tables import json_series


class AnswerKey:
    """A table, or a JSON object of id to answer.

    Attributes:
        columns: By role: "label" or "correct", and those of the user's groups, clusters and weights that it has.
    """

    def __init__(self, path: Path, ledger: Ledger) -> None:
        self.file, self.ledger = File(path.expanduser(), path.expanduser()), ledger
        is_json = self.file.ending in (".json", ".jsonl", ".ndjson") and self.file.is_stored
        self.columns = self._load_json() if is_json else self._load_table()
        ids = _as_ids(self.columns.pop("id"))
        if ids.is_empty():
            raise self.file.error("it has no rows")
        if "label" in self.columns:
            self.columns["label"] = as_truths(self.columns["label"])
            ledger.grader.learn_options(self.columns["label"])
        self._index, answers = IdIndex(ids), self.columns.get("label") or self.columns["correct"]
        for row, earlier in zip(*self._index.twins(), strict=True):
            if answers[row] != answers[earlier]:
                raise self.file.error(f"it gives {quoted(ids[int(row)])} two different answers", "Keep one.")
        self._strangers: Sequence[Any] = ()

    def _load_table(self) -> Columns:
        source = open_table(self.file.path)
        names = self._names(source.names)
        loaded = source.load(list(names.values())).columns
        return {
            role: loaded[name] if role == "id" else _listed(pl.Series(loaded[name])) for role, name in names.items()
        }

    def _load_json(self) -> Columns:
        options = self.ledger.settings.options
        first: dict[str, Any] = next(
            (record for block in record_blocks(self.file) for record in block.decode(dict)), {}
        )
        if self.file.ending == ".json" and options.id not in first and not usual_names(first, "id"):
            return {"id": list(first), "label" if options.correct is None else "correct": list(first.values())}
        names = self._names(list(first))
        columns: Columns = {role: [] for role in names}
        for block in record_blocks(self.file):
            found = block.fields(dict.fromkeys(names.values(), Any))
            for role, name in names.items():
                columns[role] += found[name]
        return columns

    def _names(self, present: Sequence[str]) -> dict[str, str]:
        options = self.ledger.settings.options
        spellings = {folded(name): name for name in present}

        def column(keyword: str, usual: list[str]) -> str:
            given = getattr(options, keyword)
            found = (
                next(iter(usual), None)
                if given is None
                else given
                if given in present
                else spellings.get(folded(given))
            )
            if found is None:
                problem = (
                    f"it has no column {quoted(given)}"
                    if given
                    else f"no column is clearly the one for {option(keyword)}"
                )
                raise self.file.error(problem, f"Pass {option(keyword)} with one of {listed(present)}.")
            return found

        verdicts = usual_names(present, "correct")
        truths = [*usual_names(present, "true answer"), *filter(None, [spellings.get("answer")])]
        role, usual = (
            ("correct", verdicts) if options.correct or (verdicts and not options.label) else ("label", truths)
        )
        names = {other: name for other, name in self.ledger.settings.fields.items() if name in present}
        return names | {"id": column("id", usual_names(present, "id")), role: column(role, usual)}

    def __contains__(self, question: str) -> bool:
        return bool(self._index.find(_as_ids([question]))[0] >= 0)

    def find(self, questions: Sequence[Any]) -> list[int | None]:
        """Each question's row, or None if it has none."""
        self._strangers = self._strangers or questions[:3]
        return [None if row < 0 else row for row in self._index.find(_as_ids(list(questions))).tolist()]

    def at(self, rows: Sequence[Any]) -> Columns:
        return {role: picked(column, rows) for role, column in self.columns.items()}

    def finish(self) -> None:
        """Count the questions that got no reply, which a batch's output file would hide."""
        if not self._index.n_used:
            problem = (
                f"its ids, such as {listed(self._strangers)}, are not the answer key's, {listed(self._index.ids, 3)}"
            )
            raise InputError(problem, f"Pass {option('id')} with the field that holds them.", place=self.ledger.name)
        self.ledger.lose("in the answer key but not in the log", self._index.n_unused)


def _as_ids(ids: Any) -> pl.Series:
    return as_ids(json_series(ids) if isinstance(ids, list) else ids, "id")


def _listed(column: pl.Series) -> list[Any]:
    """Its values, in which equal texts are one object."""
    values = column.to_list()
    return list(map(sys.intern, values)) if column.dtype == pl.String and not column.has_nulls() else values
