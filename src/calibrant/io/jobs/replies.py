"""A calibrator or a rule on a language model's new replies, which need no true answers: a log of them, or one."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, option, spelled, takes
from calibrant._base.wording import quoted
from calibrant.io.files import File
from calibrant.io.formats import LogFormat, format_of, may_hold_replies, named_files, open_tables, possible_logs
from calibrant.io.jobs.apply import refuse_idle_options
from calibrant.io.jobs.decide import (
    RAW,
    Decided,
    Decider,
    Tally,
    as_decider,
    decided,
    free_name,
    is_per_group,
    new_columns,
)
from calibrant.io.log_options import LogOptions, names_scores
from calibrant.io.options import ReadOptions
from calibrant.io.tables.source import Source
from calibrant.recalibration.calibrator import Calibrator


class OpenLog(NamedTuple):
    """`table` is there if the replies stand in one."""

    reader: ModuleType
    files: list[File]
    table: Source | None = None


def open_replies(path: Path, options: ReadOptions, fitted: Calibrator) -> OpenLog | None:
    """None for a table of scores. Standard input and pipes, which can be read only once, must hold such a table."""
    if names_scores(options) or not (path.is_file() or path.is_dir() or "*" in str(path)):
        return None
    named = named_files(path)
    files = [inner for file in named for inner in (possible_logs(file.path, options) if file.path.is_dir() else [file])]
    logs = {file: known for file in files if isinstance(known := format_of(file, options), LogFormat)}
    if len(kinds := set(logs.values())) > 1:
        raise InputError("it holds logs of several kinds", "Pass one kind at a time.", place=str(path))
    if kinds:
        return OpenLog(kinds.pop().reader, list(logs))
    if fitted.kind != "confidence":  # Replies in a table give nothing else, so it need not be opened twice.
        return None
    if (source := open_tables(named, options)).is_array or not may_hold_replies(source.names, options):
        return None
    from calibrant.io.logs import plain, reply_table

    return None if (lines := reply_table.as_log(source, options)) is None else OpenLog(plain, [lines], source)


def read_as_fitted(fitted: Calibrator, options: ReadOptions, reader: ModuleType) -> ReadOptions:
    """The options, with those of the fit wherever none is given and this kind of log takes one."""
    from calibrant.io.logs.unlabelled import kind_of

    own: dict[str, Any] = {"source": kind_of(fitted.source), **fitted.reading}
    usable = {"source", "statement", *reader.OPTIONS, *["scale"] * (not options.percent)}
    return replace(options, **{name: own[name] for name in usable & own.keys() if getattr(options, name) is None})


def decide_on_log(decider: Decider, log: OpenLog, out: Path, options: ReadOptions) -> Decided:
    """Records of replies are copied with more fields. Any other log gives a table of its ids and answers."""
    from calibrant.io.logs import plain
    from calibrant.io.logs.unlabelled import counted, read_unlabelled
    from calibrant.io.write import table_ending, write_table

    if table_ending(out) == ".npy":
        raise InputError("decisions are columns of a table", "Write a table or .npz.", argument="output")
    refuse_idle_options(decider.reader, options, None)
    if is_per_group(decider):
        raise InputError("each group has its own rule, which a log's rows cannot be given", "Give a table.")
    found = read_unlabelled(log.reader, log.files, read_as_fitted(decider.reader, options, log.reader), decider.reader)
    records = _records(log, options) if log.reader is plain and found.is_by_record else None
    taken = set().union(*records) if records else {"id"}
    said = {"answer": found.answers, RAW: found.confidences}
    columns = [
        pl.Series(free_name(name, taken), cells, nan_to_null=True) for name, cells in said.items() if cells is not None
    ]
    columns += new_columns(decider, found.scores, found.usable, len(found.confidences), taken)
    if records is None:
        content: Any = pl.DataFrame([pl.Series("id", found.ids.tolist()), *columns])
    else:
        content = [old | new for old, new in zip(records, pl.DataFrame(columns).iter_rows(named=True), strict=True)]
    result = decided(decider, out, [Tally.of(columns, len(found.usable))], [], write_table([content], out))
    notes = [
        f"{what} ({counted(own)})."
        for what, own in (("No confidence", found.missing), ("Not written", found.lost))
        if own
    ]
    return replace(result, notes=tuple(spelled(note, "command line") for note in notes))


def _records(log: OpenLog, options: ReadOptions) -> list[dict[str, Any]]:
    from calibrant.io.jobs.originals import original_records
    from calibrant.io.json_records import record_blocks

    if log.table is None:
        return [record for file in log.files for block in record_blocks(file) for record in block.decode(dict)]
    batch = log.table.load(log.table.names)
    return original_records(log.table, batch, options) or pl.DataFrame(dict(batch.columns)).to_dicts()


@dataclass(frozen=True)
class Decision:
    """What becomes of one reply.

    Attributes:
        answer: As the reply wrote it; of several samples, the majority's.
        raw_confidence: The model's own, or None if it cannot be read.
        confidence: That through the calibrator, if there is one.
        accept: Whether the rule gives the answer. It never does without a confidence. None for a calibrator alone.
        reason: Why there is no confidence.
    """

    answer: str | None
    raw_confidence: float | None
    confidence: float | None
    accept: bool | None
    reason: str | None

    def __bool__(self) -> bool:
        """So that `if decide(...)` cannot pass every reply."""
        return bool(self.accept)


@takes(LogOptions)
def decide(rule: Any, reply: Any, **options: Any) -> Decision:
    """Decide on one reply of a language model, which is read as the replies that made the rule were.

    Args:
        rule: A rule or a calibrator, such as `load` gives.
        reply: The reply's text; a list of samples; or the API's whole response, as a dict or as its SDK's object.
        **options: As in `read`, such as `scale` or `equivalent`, where the rule does not hold them.

    Returns:
        A `Decision`, with the `answer`, its calibrated `confidence` and `accept`.

    >>> from calibrant import select_threshold
    >>> rule = select_threshold([1] * 500 + [0] * 500, confidence=[0.9] * 500 + [0.6] * 500, max_risk=0.05)
    >>> decision = decide(rule, "Answer: Paris. Confidence: 95%")
    >>> decision.answer, decision.accept
    ('Paris', True)
    """
    from calibrant.io.logs import openai_api, plain
    from calibrant.io.logs.unlabelled import read_unlabelled

    rule = getattr(rule, "_rule", rule)
    if not isinstance(rule, (Calibrator, Decider)):
        raise InputError("it is not a rule or a calibrator", "Give what load returns.", argument="rule")
    if kind := getattr(rule, "score_kind", None):
        raise InputError(f"it takes the {kind} of a reply, and not its text", f"Give it that with {option(kind)}.")
    decider, file = as_decider(rule), File(Path("reply"), _as_line(reply))
    reader = openai_api if openai_api.recognises(file, ReadOptions()) else plain
    reading = read_as_fitted(decider.reader, ReadOptions(**options), reader)
    found = read_unlabelled(reader, [file], reading, decider.reader, is_lenient=True)
    if len(found.confidences) > 1:
        raise InputError("it holds several replies", "Pass one at a time.", argument="reply")
    answer = found.answers[0] if found.answers else None
    if not found.usable.size:
        reason = spelled(next(iter(found.missing + found.lost), "no reply"), "arrays")
        return Decision(answer, None, None, decider.when_missing.get("accept"), reason)
    cells = {name: np.asarray(column).item() for name, column in decider.decide(**found.scores).items()}
    return Decision(answer, float(found.confidences[0]), cells.get("confidence"), cells.get("accept"), None)


def _as_line(reply: Any) -> bytes:
    """As a log would hold it."""
    if hasattr(reply, "model_dump"):  # The SDKs' objects are Pydantic's.
        reply = reply.model_dump(mode="json")
    if reply is None or isinstance(reply, str):
        reply = {"reply": reply or ""}
    elif isinstance(reply, Sequence) and all(sample is None or isinstance(sample, str) for sample in reply):
        reply = {"samples": list(reply)}
    if not isinstance(reply, Mapping):
        remedy = "Pass its text, a list of samples' texts, or the API's response. Scores go to the rule's accept."
        raise InputError(f"{quoted(reply)} is not a reply", remedy, argument="reply")
    return json.dumps(dict(reply), default=str).encode() + b"\n"
