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
from calibrant.readers.logs.ledger import Ledger, keys
from calibrant.readers.logs.records import blocks, first_record
from calibrant.readers.options import ReadOptions

ID_NAMES = ("custom_id", "id", "question_id", "item_id", "doc_id", "qid", "sample_id")
TRUTH_NAMES = ("target", "gold", "gold_answer", "label", "correct_answer", "ground_truth", "reference", "expected")
VERDICT_NAMES = ("correct", "is_correct")


class AnswerKey:
    """A table, or a JSON object of id to answer.

    Attributes:
        columns: By role: "label" or "correct", and those of the user's groups, clusters and weights that it has.
    """

    def __init__(self, path: Path, ledger: Ledger) -> None:
        self.path, self.ledger = path.expanduser(), ledger
        self.columns = self._load(ledger.settings.options)
        ids = _as_text(self.columns.pop("id"))
        rows = pl.DataFrame({"id": ids}).with_row_index("row").drop_nulls().sort("id")
        answers = self.columns.get("label") or self.columns.get("correct")
        if not answers:
            raise InputError("it has no rows", argument=str(self.path))
        for name, same in rows.filter(pl.col("id").is_duplicated()).group_by("id").agg("row").iter_rows():
            if any(answers[row] != answers[same[0]] for row in same):
                raise InputError(f"it gives {quoted(name)} two different answers", "Keep one.", argument=str(self.path))
        self._ids, self._rows = rows.filter(pl.col("id").is_first_distinct()).rechunk().select("id", "row")
        self._is_seen = np.zeros(len(self._ids), bool)
        self._strangers: Sequence[Any] = ()

    def _load(self, options: ReadOptions) -> dict[str, Any]:
        path = self.path
        if path.suffix.lower() not in (".json", ".jsonl", ".ndjson") or not path.is_file():
            source = open_source(path)
            names = self._names(source.names, options)
            loaded = {name: pl.Series(column) for name, column in source.load(list(names.values())).items()}
            return {role: loaded[name] if role == "id" else _listed(loaded[name]) for role, name in names.items()}
        first = first_record(path)
        if path.suffix.lower() == ".json" and not {options.id, *ID_NAMES} & first.keys():
            return {"id": list(first), "label" if options.correct is None else "correct": list(first.values())}
        names = self._names(list(first), options)
        columns: dict[str, list[Any]] = {role: [] for role in names}
        for block in blocks(path):
            found = block.fields(names.values())
            for role, name in names.items():
                columns[role] += found[name]
        return columns

    def _names(self, present: Sequence[str], options: ReadOptions) -> dict[str, str]:
        spelled = {name.strip().lower(): name for name in present} | {name: name for name in present}

        def column(flag: str, usual: tuple[str, ...]) -> str:
            given = getattr(options, flag)
            found = next((spelled[name] for name in ([given] if given else usual) if name in spelled), None)
            if found is None:
                problem = f"it has no column {quoted(given)}" if given else f"no column is clearly the one for --{flag}"
                raise InputError(problem, f"Pass --{flag} with one of {listed(present)}.", argument=str(self.path))
            return found

        has_verdicts = options.correct or (not options.label and spelled.keys() & VERDICT_NAMES)
        role, usual = ("correct", VERDICT_NAMES) if has_verdicts else ("label", (*TRUTH_NAMES, "answer"))
        names = {other: name for other, name in self.ledger.settings.fields.items() if name in present}
        return names | {"id": column("id", ID_NAMES), role: column(role, usual)}

    def __contains__(self, question: str) -> bool:
        place = int(self._ids.search_sorted(question))
        return place < len(self._ids) and self._ids[place] == question

    def find(self, questions: Sequence[Any]) -> list[int | None]:
        """Each question's row, or None if it has none."""
        wanted = _as_text(questions)
        places = self._ids.search_sorted(wanted).clip(upper_bound=len(self._ids) - 1)
        is_known = self._ids.gather(places).eq_missing(wanted)
        self._is_seen[places.filter(is_known).to_numpy()] = True
        self._strangers = self._strangers or questions[:3]
        return self._rows.gather(places).set(~is_known, None).to_list()

    def finish(self) -> None:
        """Count the questions that got no reply, which a batch's output file would hide."""
        if not self._is_seen.any():
            problem = f"its ids, such as {listed(self._strangers)}, are not the answer key's, {listed(self._ids, 3)}"
            raise InputError(problem, "Pass --id with the field that holds them.", argument=self.ledger.name)
        self.ledger.left_out["in the answer key but not in the log"] += int(np.count_nonzero(~self._is_seen))


def _as_text(ids: Any) -> pl.Series:
    return (ids if isinstance(ids, pl.Series) else keys("id", ids)).cast(pl.String).str.strip_chars()


def _listed(column: pl.Series) -> list[Any]:
    """With equal texts as one object."""
    return [sys.intern(value) if isinstance(value, str) else value for value in column.to_list()]
