"""Logs of Inspect, as .eval or .json."""

import re
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta, Struct

from calibrant._base.errors import InputError, option
from calibrant._base.wording import listed, quoted
from calibrant.io.files import File, opened
from calibrant.io.json_records import UNREADABLE, Block, decode, dig, in_blocks, members
from calibrant.io.logs.ledger import Columns, Ledger, picked
from calibrant.io.logs.logprobs import Logprobs, as_sampled
from calibrant.io.logs.replies import Replies
from calibrant.io.options import ReadOptions
from calibrant.llm.answers import LETTERS

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

NAME = "a log of Inspect"
OPTIONS = ("metric", "task", "tokens", "choices", "equivalent")

_REMEDY = (
    "Run it with --logprobs --top-logprobs 20, ask for a line 'Confidence: N%' in the prompt, "
    "or run several --epochs with a temperature above 0."
)
_HEADERS = ("header.json", "_journal/start.json")  # A run that was cut short has only the second.
_SAMPLE = re.compile(r"samples/.*_epoch_\d+(?:/sample)?\.json", re.S)
_LISTING = re.compile(rb'\{\s*"[^"]*\.(?:eval|json)"\s*:')  # An eval set lists its logs' headers by file name.
_SHUFFLED = "Choices were shuffled"  # Inspect then rewrites the reply as if they were not, but not its tokens.
_LOGS_TOP_TOKEN = "hf/"  # This provider logs the likeliest token at each place, whichever was sampled.

_DAMAGE = (zipfile.BadZipFile, ZstdError, zlib.error, struct.error, EOFError, OSError, RuntimeError, ValueError)
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_PIECE = 1 << 12  # Bytes. So few cannot unpack to very many, whatever size their header claims.
_ARCHIVE_START = b"_journal/"  # The name of the first member that Inspect writes.


class _Config(Struct):
    epochs: int | None = None


class _Run(Struct):
    task: str = ""
    model: str = ""
    config: _Config | None = None


class _Header(Struct):
    eval: _Run
    status: str = "started"


class _Part(Struct, gc=False):
    text: str | None = None


class _Message(Struct, gc=False):
    content: str | list[_Part] | None = None


class _Choice(Struct, gc=False):
    message: _Message | None = None
    logprobs: Logprobs | None = None
    stop_reason: str | None = None


class _Output(Struct, gc=False):
    completion: str = ""
    choices: list[_Choice] = []

    def text(self) -> str:
        if self.completion or not self.choices or self.choices[0].message is None:
            return self.completion
        content = self.choices[0].message.content or ""  # Older logs have no completion.
        return content if isinstance(content, str) else "\n".join(part.text for part in content if part.text)


class _Score(Struct, gc=False):
    value: Any = None
    answer: str | None = None
    explanation: str | None = None


class _Sample(Struct, gc=False):
    id: int | str
    epoch: Annotated[int, Meta(ge=0, le=1 << 32)] = 1
    choices: list[Any] | None = None
    output: _Output | None = None
    scores: dict[str, _Score] | None = None
    error: Any = None
    invalidation: Any = None


def recognises(file: File, _: ReadOptions) -> bool:
    if is_archive(file):
        return True
    start = file.head(1 << 16) if file.is_one_object else b""
    if _LISTING.match(start):
        return False
    return bool(re.search(rb'"eval"\s*:\s*\{', start) and re.search(rb'"(?:run_id|task_id|task)"\s*:', start))


def read(files: Sequence[File], ledger: Ledger) -> None:
    ledger.remedy = _REMEDY
    headers = {file: _header(file) for file in files}
    tasks = {file: header.eval.task or file.name.stem for file, header in headers.items()}
    chosen = ledger.settings.chosen_tasks(tasks.values())
    runs = {file: header.eval for file, header in headers.items() if tasks[file] in chosen}
    ledger.check_one_run([(tasks[file], run.model, file) for file, run in runs.items()])
    if ledger.settings.wants("agreement"):
        ledger.keep_answers |= any(run.config and (run.config.epochs or 1) > 1 for run in runs.values())
    for file in runs:
        if (status := headers[file].status) != "success":
            ledger.note(f"The run of {tasks[file]} did not finish (its status is {quoted(status)}).")
        reader, before = _TaskReader(tasks[file], runs[file].model, file, ledger), ledger.size + ledger.left_out.total()
        for block in in_blocks(file, _samples(file)):
            reader.add(block)
        if ledger.size + ledger.left_out.total() == before:
            raise file.error("it holds no samples", "Run it without --no-log-samples.")


def _header(file: File) -> _Header:
    if is_archive(file):
        with open_archive(file) as archive:
            text = next((archive.read(name) for name in _HEADERS if name in archive.names), b"")
    else:
        text = b'{"status": "success"'
        for key, value in members(file):  # Inspect writes these first, so the samples are not reached.
            if key.strip() in (b'"status"', b'"eval"'):
                text += b"," + key + b":" + value
            if key.strip() == b'"eval"':
                break
        text += b"}"
    try:
        header: _Header = decode(text, _Header)
    except UNREADABLE as error:
        raise file.damaged(f"in its header: {error}") from None
    return header


def _samples(file: File) -> Iterator[bytes]:
    if is_archive(file):
        with open_archive(file) as archive:
            yield from map(archive.read, filter(_SAMPLE.fullmatch, archive.names))
    else:
        yield from (text for _, text in members(file, b'"samples"'))


class _TaskReader:
    def __init__(self, task: str, model: str, file: File, ledger: Ledger) -> None:
        self.task, self.model, self.file, self.ledger = task, model, file, ledger
        self.metric: tuple[str, str | None] | None = None

    def _choose_metric(self, scores: dict[str, _Score]) -> tuple[str, str | None]:
        """A scorer, and a key where its value is a dictionary."""
        metrics = {
            scorer if key is None else f"{scorer}.{key}": (scorer, key)
            for scorer, score in scores.items()
            for key in (score.value if isinstance(score.value, dict) else [None])
        }
        asked = self.ledger.settings.options.metric
        names = [name for name, parts in metrics.items() if asked in (None, name, *parts)]
        if not names:
            raise self.file.error(f"it has no score {quoted(asked)}", f"Use one of {listed(metrics)}.")
        others = [name for name in metrics if name != names[0]]
        choice = f"; {option('metric')} can choose {listed(others)}" if others else ""
        self.ledger.note(f"Right and wrong are the logged score {quoted(names[0])}{choice}.")
        return metrics[names[0]]

    def add(self, block: Block) -> None:
        ledger, samples = self.ledger, block.decode(_Sample)
        if self.metric is None and (scores := next((sample.scores for sample in samples if sample.scores), None)):
            self.metric = self._choose_metric(scores)
        scorer, key = self.metric or ("", None)
        places = []
        for place, sample in enumerate(samples):
            if sample.invalidation is not None:
                ledger.left_out["sample invalidated"] += 1
            elif (sample.scores and scorer in sample.scores) or not (ledger.settings.is_graded or sample.error):
                places.append(place)
            else:
                ledger.lose("sample failed" if sample.error else "not scored")
        samples = picked(samples, places)
        logged = [(sample.scores or {}).get(scorer, _Score()) for sample in samples]
        questions = [sample.id for sample in samples]
        scores = [score.value if key is None else dig(score.value, key) for score in logged]
        columns = {
            "correct": ledger.grader.verdicts(scores, questions, f"score {quoted(scorer)} of {self.task}"),
            "epoch": [sample.epoch for sample in samples],
            "task": self.task,
        }
        ledger.add(questions, columns | self._said(samples, logged) | ledger.named_fields(block, places))

    def _said(self, samples: list[_Sample], scores: list[_Score]) -> Columns:
        ledger, outputs = self.ledger, [sample.output or _Output() for sample in samples]
        texts = [output.text() for output in outputs]
        choices = [output.choices[0] if output.choices else _Choice() for output in outputs]
        tokens = [choice.logprobs.entries() if choice.logprobs else None for choice in choices]
        if self.model.startswith(_LOGS_TOP_TOKEN):
            tokens = [own and as_sampled(own, text) for own, text in zip(tokens, texts, strict=True)]
        options = [ledger.settings.choices or LETTERS[: len(sample.choices or ())] for sample in samples]
        ledger.options.update(options)
        answers, endings = [score.answer for score in scores], [choice.stop_reason for choice in choices]
        replies = Replies(texts, None, answers, tokens, options, endings)
        columns = replies.columns(ledger)
        if "token" in columns and any((score.explanation or "").startswith(_SHUFFLED) for score in scores):
            spelled = ["".join(token.token for token in own or ()) for own in tokens]
            as_written = replace(replies, texts=spelled, answers=None).columns(ledger)
            columns |= {name: column for name, column in as_written.items() if name not in ("answer", "normal")}
        return columns


class Archive:
    """`names` are in order. A sample that was edited or retried is written again, and its last entry counts."""

    def __init__(self, file: File, zipped: Any) -> None:
        self._file, self._zipped = file, zipped
        self.names = {member.filename: member for member in zipped.infolist()}
        file.check_size(sum(member.file_size for member in self.names.values()))

    def read(self, name: str) -> bytes:
        member = self.names[name]
        self._file.check_record(member.file_size)
        if member.compress_type not in _METHODS:
            raise self._file.damaged("it is not compressed as Inspect does it")
        with self._zipped.open(member) as packed:
            return b"".join(iter(lambda: packed.read1(_PIECE), b""))


@contextmanager
def open_archive(file: File) -> Iterator[Archive]:
    try:
        with opened(file.data) as stored, zipfile.ZipFile(stored) as zipped:
            yield Archive(file, zipped)
    except InputError:
        raise
    except (*_DAMAGE, OverflowError) as error:
        raise file.damaged(error) from None


def is_archive(file: File) -> bool:
    return file.ending == ".eval" or (file.start.startswith(b"PK") and _ARCHIVE_START in file.start)
