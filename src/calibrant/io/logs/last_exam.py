"""Judged runs of Humanity's Last Exam."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from calibrant._base.errors import option
from calibrant.io.files import File
from calibrant.io.json_records import Block, in_blocks, members
from calibrant.io.logs.ledger import Ledger, picked
from calibrant.io.logs.replies import Replies
from calibrant.io.options import ReadOptions

NAME = "a judged run of Humanity's Last Exam"
OPTIONS = ()

_WRAPPER = b'"judged_predictions"'


class _Verdict(Struct, gc=False):
    correct: str | bool | None = None
    confidence: float | None = None
    model_answer: Any = None


class _Question(Struct, gc=False):
    response: str | None = None
    judge_response: _Verdict | None = None
    error: Any = None


def recognises(file: File, _: ReadOptions) -> bool:
    return file.is_one_object and _telling_key(file) is not None


def _telling_key(file: File) -> bytes | None:
    """The first that only this kind of file has. Many questions that were not judged may come before it."""
    found = (
        re.search(rb'("judge(?:_response|d_predictions)")\s*:\s*\{', file.head(size)) for size in (1 << 16, 1 << 22)
    )
    return next((key[1] for key in found if key), None)


def read(files: Sequence[File], ledger: Ledger) -> None:
    ledger.remedy = (
        f"Ask for a line 'Confidence: N%' in the prompt, or pass {option('source', 'judge')} for the judge's figures."
    )
    ledger.asked_scale = 100
    ledger.check_one_run([("", None, file) for file in files])
    ids: list[bytes] = []
    right = unstated = filled = 0
    for block in in_blocks(files[0], _questions(files[0], ids)):
        records, questions = block.decode(_Question), Block(block.file, ids, block.first).decode(str)
        ids.clear()
        places = [place for place, record in enumerate(records) if record.judge_response]
        for record in records:
            if not record.judge_response:
                ledger.lose("request failed" if record.error else "not judged")
        judged, questions = picked(records, places), picked(questions, places)
        recorded = np.array([record.judge_response.confidence for record in judged], np.float64)
        if (wrong := recorded[(recorded < 0) | (recorded > 100)]).size:
            raise block.file.error(f"the judge recorded a confidence of {wrong[0]:g}%", "Fix it.")
        correct = ledger.grader.verdicts([record.judge_response.correct for record in judged], questions, "verdict")
        texts = [record.response or "" for record in judged]
        columns = Replies(texts, answers=[record.judge_response.model_answer for record in judged]).columns(ledger)
        columns |= {"correct": correct, "judge": recorded / 100}
        ledger.add(questions, columns | ledger.named_fields(block, places))
        silent = recorded[
            np.isnan(columns["verbalised"]) & np.equal(np.array(columns.get("omitted"), object), np.array(None))
        ]
        right, unstated, filled = right + (correct == 1).sum(), unstated + silent.size, filled + (silent == 100).sum()
    if filled:
        fact = f"The judge recorded 100% for {filled:,} of the {unstated:,} replies that state no confidence"
        ledger.note(f"{fact}; {option('source', 'judge')} measures its figures.", "verbalised")
        ledger.note(f"{fact}.", "judge")
    if unjudged := ledger.left_out.total():
        total = unjudged + ledger.size
        ledger.note(f"The benchmark counts unjudged questions as wrong: {right:,} of {total:,} is {right / total:.2%}.")


def _questions(file: File, ids: list[bytes]) -> Iterator[bytes]:
    """Each question's record, with its id put on `ids`."""
    for key, text in members(file, _WRAPPER if _telling_key(file) == _WRAPPER else None):
        if b"{" in text:
            ids.append(key or b'""')
            yield text
