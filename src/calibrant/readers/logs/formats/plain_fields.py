"""Which field of a JSON Lines record holds what."""

import re
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from calibrant.predictions.errors import listed, quoted
from calibrant.readers.log_options import LogOptions
from calibrant.readers.logs.answer_key import ID_NAMES, TRUTH_NAMES, VERDICT_NAMES
from calibrant.readers.logs.log_file import LogFile
from calibrant.readers.logs.records import blocks, dig
from calibrant.readers.options import ReadOptions

_REPLY = ("response", "reply", "completion", "output", "generation", "model_output", "model_response")
_SAMPLES = ("samples", "responses", "replies", "completions", "generations")
_LOGPROBS = ("token_logprobs", "top_logprobs", "logprobs")
_PREDICTED = ("predicted", "prediction", "pred", "model_answer", "extracted_answer")
_SCORE = re.compile(r"(?:^|_)(?:conf|confidence|prob[as]?|probabilit(?:y|ies)|logits?)(?![a-z])", re.I)


def holds_replies(record: dict[str, Any], options: ReadOptions) -> bool:
    """Records that hold their own numbers are a table, unless an option for logs says otherwise."""
    if any(getattr(options, field.name) is not None for field in fields(LogOptions)):
        return bool(record)
    if options.confidence or options.probs or options.logits or options.kind or any(map(_SCORE.search, record)):
        return False
    return (
        _text_field(record, _REPLY) is not None
        or _list_field(record) is not None
        or bool({"token_logprobs", "top_logprobs"} & record.keys())
        or isinstance(record.get("logprobs"), dict)
        or isinstance(dig(record, "logprobs.0"), dict)
    )


def _text_field(record: dict[str, Any], names: Sequence[str]) -> str | None:
    return next((name for name in names if name in record and isinstance(record[name], (str, type(None)))), None)


def _list_field(record: dict[str, Any]) -> str | None:
    return next((name for name in (*_SAMPLES, *_REPLY) if isinstance(record.get(name), list)), None)


def field_names(file: LogFile, record: dict[str, Any], options: ReadOptions) -> dict[str, str]:
    """By role, the name of each field that is to be read, given a typical record."""
    remedy = f"Its fields are {listed(record, 20)}."

    def usual(names: Sequence[str]) -> str | None:
        return next((name for name in names if name in record), None)

    own_truths = () if options.label_file else ("label", "correct")
    for role in ("reply", "samples", "logprobs", "predicted", *own_truths):
        name = getattr(options, role)
        if name is not None and name not in record and dig(record, name) is None and not _anywhere(file, name):
            raise file.error(f"it has no field {quoted(name)} for --{role}", remedy)
    logprobs = options.logprobs or usual(_LOGPROBS)
    if options.logprobs is None and logprobs == "logprobs" and isinstance(dig(record, "logprobs.0"), (int, float)):
        remedy = "Pass --logprobs logprobs if there is one per token, or --logits logprobs if one per option."
        raise file.error("its field 'logprobs' could be read in two ways", remedy)
    label = options.label or usual(TRUTH_NAMES)
    correct = options.correct or (None if options.label else usual(VERDICT_NAMES))
    predicted = options.predicted or usual(_PREDICTED)
    if options.label_file is not None:
        label = correct = None
    elif label is None and correct is None and (label := usual(["answer"])) is None:
        problem = "no field gives the true answer or says whether a reply is right"
        raise file.error(problem, f"Pass --label, --correct or --label-file. {remedy}")
    samples = options.samples or _list_field(record)
    reply = options.reply or _text_field(record, (*_REPLY, "text"))
    if reply is not None and isinstance(dig(record, reply), list):
        reply, samples = None, reply
    if reply is None and predicted is None and label != "answer":
        predicted = usual(["answer"])
    names = {"id": options.id or usual(ID_NAMES), "reply": reply, "samples": samples, "logprobs": logprobs}
    names |= {"predicted": predicted, "label": label, "correct": correct}
    for role in ("samples", "logprobs"):
        if names[role] is not None and [*names.values(), options.by, options.cluster].count(names[role]) > 1:
            raise file.error(f"{quoted(names[role])} cannot hold the {role} and something else too", remedy)
    return {role: name for role, name in names.items() if name is not None}


def _anywhere(file: LogFile, name: str) -> bool:
    return any(value is not None for block in blocks(file) for value in block.fields({name: Any})[name])
