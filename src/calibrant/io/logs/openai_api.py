"""Replies as an API returned them, one by one or from a batch, joined to their true answers."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from calibrant._base.errors import InputError, option
from calibrant._base.wording import plural, quoted
from calibrant.data.names import usual_names
from calibrant.io.files import File
from calibrant.io.json_records import Block, record_blocks
from calibrant.io.logs.answer_key import AnswerKey
from calibrant.io.logs.grading import as_truths
from calibrant.io.logs.ledger import Columns, Ledger, picked
from calibrant.io.logs.plain import truth_field
from calibrant.io.logs.providers import OpenAI, Record, Reply, provider_of
from calibrant.io.logs.replies import Replies
from calibrant.io.options import ReadOptions

NAME = "replies from a model's API"
OPTIONS = ("label_file", "label", "correct", "tokens", "choices", "equivalent")


def recognises(file: File, options: ReadOptions) -> bool:
    return not (options.reply or options.logprobs or options.samples) and provider_of(file) is not None


def read(files: Sequence[File], ledger: Ledger) -> None:
    reader = _Reader(ledger, files[0].first_record)
    for file in files:
        provider = provider_of(file) or OpenAI
        ledger.remedy = provider.REMEDY
        for block in record_blocks(file):
            reader.add(block, block.decode(provider))
    reader.finish()


class _Reader:
    def __init__(self, ledger: Ledger, first: dict[str, Any]) -> None:
        self.ledger, self.settings = ledger, ledger.settings
        options = self.settings.options
        self.key = None if options.label_file is None else AnswerKey(Path(options.label_file), ledger)
        # The fields that the records themselves must hold, by role.
        self.own = {role: name for role, name in self.settings.fields.items() if role != "id"}
        if self.key is not None:
            self.own = {role: name for role, name in self.own.items() if role not in self.key.columns}
        elif not self.settings.is_graded:
            pass
        elif options.correct or options.label:
            self.own["correct" if options.correct else "label"] = str(options.correct or options.label)
        elif usual := usual_names(first, "correct"):
            self.own["correct"] = usual[0]
        elif truth := truth_field(first):
            self.own["label"] = truth
        self.has_truths = bool(self.key or self.own.keys() & {"correct", "label"} or not self.settings.is_graded)
        self.answered, self.n_records = 0, Counter[File]()

    def add(self, block: Block, records: list[Record]) -> None:
        ledger, ids = self.ledger, self._ids(block, records)
        key_rows: list[Any] = ids if self.key is None else self.key.find(ids)
        places, choices = self._choices(records, key_rows)
        self.answered += len(choices)
        if not choices or not self.has_truths:
            return
        found = block.fields(dict.fromkeys(self.own.values(), Any))
        given: Columns = {role: picked(found[name], places) for role, name in self.own.items()}
        questions, truths = picked(ids, places), None
        if self.key is not None:
            given |= self.key.at(picked(key_rows, places))
            truths = given.pop("label", None)
        elif "label" in given:
            ledger.grader.learn_options(truths := as_truths(given.pop("label")))
        if "correct" in given:
            given["correct"] = ledger.grader.verdicts(given["correct"], questions, "verdict")
        if "id" in self.settings.fields:
            given["id"] = questions
        ledger.expect_votes(questions)
        texts, tokens, endings = zip(*choices, strict=True)
        replies = Replies(list(texts), truths, tokens=tokens, endings=endings)
        ledger.add(questions, replies.columns(ledger) | given | {"file": str(block.file)})

    def _choices(self, records: list[Record], key_rows: list[Any]) -> tuple[list[int], list[Reply]]:
        """Every reply that can be judged, and the place of its record."""
        places: list[int] = []
        choices: list[Reply] = []
        for place, record in enumerate(records):
            if not (own := record.replies()):
                self.ledger.lose("request failed")
            elif key_rows[place] is None:
                self.ledger.left_out["not in the answer key"] += 1
            else:
                choices += own
                places += [place] * len(own)
        return places, choices

    def _ids(self, block: Block, records: list[Record]) -> list[Any]:
        """The file's name where there is one file per question, the field that --id names, or the request's id."""
        stem, before = block.file.name.stem, self.n_records[block.file]
        self.n_records[block.file] += len(records)
        if (before, len(records)) == (0, 1) and self.key is not None and stem in self.key:
            return [stem]
        name = self.settings.fields.get("id")
        if name is not None and None not in (named := block.fields({name: Any})[name]):
            return named
        if name is not None and self.key is None:
            raise block.file.error(f"some records have no {quoted(name)}", f"Fix {option('id')}.")
        ids = [record.id if record.custom_id is None else record.custom_id for record in records]
        return [f"{stem}:{line}" if own is None else own for line, own in enumerate(ids, before + 1)]

    def finish(self) -> None:
        ledger = self.ledger
        if self.key is not None:
            self.key.finish()
        if not ledger.size and self.settings.is_graded:
            failed = plural(ledger.left_out["request failed"], "failed request")
            found = f"it holds {plural(self.answered, 'answer')} and {failed}"
            if not self.answered:
                raise InputError(found, "Pass the batch's output file too.", place=ledger.name)
            remedy = f"Pass {option('label_file')} with a table of each request's id and its true answer."
            raise InputError(f"{found}, but not the true answers", remedy, place=ledger.name)
