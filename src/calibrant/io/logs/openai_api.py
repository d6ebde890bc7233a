"""Replies from OpenAI-compatible servers: chat, Responses, legacy completions, llama.cpp's own, and batches."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from calibrant._base.errors import InputError, option
from calibrant._base.wording import plural, quoted
from calibrant.io.files import File
from calibrant.io.json_records import Block, dig, record_blocks
from calibrant.io.logs.answer_key import AnswerKey
from calibrant.io.logs.grading import as_truths
from calibrant.io.logs.ledger import Columns, Ledger, picked
from calibrant.io.logs.logprobs import Logprobs, Token
from calibrant.io.logs.replies import Replies
from calibrant.io.options import ReadOptions

NAME = "replies from an OpenAI-compatible API"
OPTIONS = ("label_file", "label", "correct", "tokens", "choices", "equivalent")

_REMEDY = (
    'Request "logprobs": true with "top_logprobs": 20 (for Responses, "include": ["message.output_text.logprobs"]), '
    "ask for a line 'Confidence: N%' in the prompt, or set \"n\" above 1."
)


class _Message(Struct, gc=False):
    content: str | None = None


class _Choice(Struct, gc=False):
    message: _Message | None = None
    text: str | None = None
    logprobs: Logprobs | None = None


class _Part(Struct, gc=False):
    type: str = ""
    text: str = ""
    logprobs: list[Token] | None = None


class _Item(Struct, gc=False):
    type: str = ""
    content: list[_Part] | None = None


class _Record(Struct, gc=False):
    """A response's body, or what wraps one."""

    id: str | int | None = None
    custom_id: str | int | None = None
    response: "_Record | None" = None
    body: "_Record | None" = None
    status_code: int = 200
    error: Any = None
    choices: list[_Choice] | None = None
    output: list[_Item] | None = None
    content: str | None = None
    completion_probabilities: list[Token] | None = None

    def other_choices(self) -> list[_Choice]:
        """The reply of the Responses API or of llama.cpp's own, as legacy completions would give it."""
        if self.output is not None:
            messages = [item.content or [] for item in self.output if item.type == "message"]
            parts = [part for part in (messages or [[]])[-1] if part.type == "output_text"]
            tokens = [token for part in parts for token in part.logprobs or ()]
            return [_Choice(None, "".join([part.text for part in parts]), Logprobs(tokens))]
        return [] if self.content is None else [_Choice(None, self.content, Logprobs(self.completion_probabilities))]


def recognises(file: File, options: ReadOptions) -> bool:
    record = {} if options.reply or options.logprobs or options.samples else file.first_record
    if "custom_id" in record and "response" in record and not isinstance(record["response"], str):
        return True
    return any(isinstance(body, dict) and _is_body(body) for body in (record, record.get("response")))


def _is_body(body: dict[str, Any]) -> bool:
    choice = dig(body, "choices.0")
    return (
        (isinstance(choice, dict) and bool({"message", "finish_reason", "logprobs"} & choice.keys()))
        or body.get("object") == "response"
        or dig(body, "output.0.type") in ("message", "reasoning")
        or "completion_probabilities" in body
    )


def read(files: Sequence[File], ledger: Ledger) -> None:
    ledger.remedy = _REMEDY
    reader = _Reader(ledger)
    for file in files:
        for block in record_blocks(file):
            reader.add(block)
    reader.finish()


class _Reader:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.settings = ledger, ledger.settings
        options = self.settings.options
        self.key = None if options.label_file is None else AnswerKey(Path(options.label_file), ledger)
        # The fields that the records themselves must hold, by role.
        self.own = {role: name for role, name in self.settings.fields.items() if role != "id"}
        if self.key is not None:
            self.own = {role: name for role, name in self.own.items() if role not in self.key.columns}
        elif options.correct or options.label:
            self.own["correct" if options.correct else "label"] = str(options.correct or options.label)
        self.has_truths = bool(self.key or options.correct or options.label)
        self.answered = 0

    def add(self, block: Block) -> None:
        ledger, records = self.ledger, block.decode(_Record)
        ids = self._ids(block, records)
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
        texts = [(choice.text if choice.message is None else choice.message.content) or "" for choice in choices]
        tokens = [None if choice.logprobs is None else choice.logprobs.entries() for choice in choices]
        ledger.add(questions, Replies(texts, truths, tokens=tokens).columns(ledger) | given | {"file": str(block.file)})

    def _choices(self, records: list[_Record], key_rows: list[Any]) -> tuple[list[int], list[_Choice]]:
        """Every reply that can be judged, and the place of its record."""
        places: list[int] = []
        choices: list[_Choice] = []
        for place, record in enumerate(records):
            response = record.response or record
            body = response.body or response
            own = body.choices or body.other_choices()
            if record.error or body.error or response.status_code >= 300 or not own:
                self.ledger.left_out["request failed"] += 1
            elif key_rows[place] is None:
                self.ledger.left_out["not in the answer key"] += 1
            else:
                choices += own
                places += [place] * len(own)
        return places, choices

    def _ids(self, block: Block, records: list[_Record]) -> list[Any]:
        """The file's name where there is one file per question, the field that --id names, or the request's id."""
        stem = block.file.name.stem
        if (block.first, len(records)) == (1, 1) and self.key is not None and stem in self.key:
            return [stem]
        name = self.settings.fields.get("id")
        if name is not None and None not in (named := block.fields({name: Any})[name]):
            return named
        if name is not None and self.key is None:
            raise block.file.error(f"some records have no {quoted(name)}", f"Fix {option('id')}.")
        ids = [record.id if record.custom_id is None else record.custom_id for record in records]
        return [f"{stem}:{line}" if own is None else own for line, own in enumerate(ids, block.first)]

    def finish(self) -> None:
        ledger = self.ledger
        if self.key is not None:
            self.key.finish()
        if not ledger.size:
            failed = plural(ledger.left_out["request failed"], "failed request")
            found = f"it holds {plural(self.answered, 'answer')} and {failed}"
            if not self.answered:
                raise InputError(found, "Pass the batch's output file too.", place=ledger.name)
            remedy = f"Pass {option('label_file')} with a table of each request's id and its true answer."
            raise InputError(f"{found}, but not the true answers", remedy, place=ledger.name)
