"""Read some files as one log: records into a ledger, the ledger into questions, and those into each kind."""

import gc
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from calibrant.predictions import InputError, Predictions
from calibrant.predictions.errors import listed
from calibrant.readers.logs.formats import format_of, harness
from calibrant.readers.logs.grading import Grader
from calibrant.readers.logs.kinds import Kinds
from calibrant.readers.logs.ledger import Ledger
from calibrant.readers.logs.log_file import LogFile
from calibrant.readers.logs.logprobs import OVER_OPTIONS
from calibrant.readers.logs.peeking import first_record
from calibrant.readers.logs.questions import Questions
from calibrant.readers.logs.settings import Settings
from calibrant.readers.options import ReadOptions


def read_files(paths: Sequence[Path], files: Sequence[LogFile], options: ReadOptions) -> dict[str, Predictions] | None:
    formats = {file: format_of(file, options) for file in files}
    logs = [file for file in files if formats[file] is not None]
    others = [file for file in files if formats[file] is None and (not file.is_stored or file.head(1 << 12))]
    summaries = [file for file in others if file.is_stored and harness.is_summary(first_record(file))]
    if not logs:
        if summaries:
            remedy = "Run lm_eval with --log_samples, and pass the folder or its samples_*.jsonl files."
            raise summaries[0].error("it holds only totals, not each answer", remedy)
        return None
    reader, *rivals = dict.fromkeys(filter(None, formats.values()))
    if rivals:
        raise InputError(f"the files hold both {reader.NAME} and {rivals[0].NAME}", "Pass one kind at a time.")
    unread = [file for file in others if file not in summaries]
    _check_files(paths, logs, unread, reader.NAME)
    settings = Settings(options)
    settings.allow(reader.NAME, reader.OPTIONS)
    name = paths[0].resolve().name if paths[0].is_dir() else Path(str(files[0])).name
    questions = _questions(reader, logs, settings, name + f" and {len(paths) - 1} more" * (len(paths) > 1))
    if unread:
        questions.ledger.note(f"Not read, as they are not logs: {listed([file.path.name for file in unread], 3)}.")
    _note_grading(questions.ledger)
    kinds = Kinds(questions)
    found = {kind: kinds.measured(kind) for kind in kinds.held}
    _refuse_idle_options(found, questions.ledger)
    return found


def _check_files(paths: Sequence[Path], logs: Sequence[LogFile], unread: Sequence[LogFile], kind: str) -> None:
    for file in unread:
        if not file.is_stored:
            raise file.error("there is no such file")
        if file.path in paths or file.path.name.startswith("samples_"):
            raise file.error(f"it is not {kind}, as the other files are", "Leave it out.")
    path, count = Counter(file.path.resolve() for file in logs).most_common(1)[0]
    if count > 1:
        raise InputError("it is named twice, so its rows would count twice", "Name it once.", argument=str(path))


def _questions(reader: ModuleType, files: Sequence[LogFile], settings: Settings, name: str) -> Questions:
    """A second pass is made only if questions turn out to repeat, or to have other options, late in the log."""
    was_collecting = gc.isenabled()
    gc.disable()  # Reading makes millions of lists and no cycles. Looking for some takes a fifth of the time.
    try:
        reader.read(files, ledger := Ledger(settings, name, Grader(settings, name)))
        questions = Questions(ledger)
        if questions.lack_answers or ledger.grader.has_changed:
            grader = Grader(settings, name, ledger.grader.options)
            reader.read(files, ledger := Ledger(settings, name, grader, ledger.keep_answers or questions.lack_answers))
            questions = Questions(ledger)
        return questions
    finally:
        if was_collecting:
            gc.enable()


def _note_grading(ledger: Ledger) -> None:
    grader, settings = ledger.grader, ledger.settings
    for remark in grader.remarks():
        ledger.note(remark)
    if settings.options.pass_mark is not None:
        ledger.note(f"A score of {settings.options.pass_mark:g} or more counts as right.")
    if grader.options and not settings.choices:
        ledger.note(f"The options are taken to be A to {grader.options[-1].upper()}; --choices sets them.", "token")


def _refuse_idle_options(found: dict[str, Predictions], ledger: Ledger) -> None:
    """Refuse options that this kind of log takes, but that changed nothing in this one."""
    options, is_chosen = ledger.settings.options, ledger.settings.source is not None
    compares = bool(ledger.grader.n_graded) or "agreement" in found
    has_options = "token" in found and OVER_OPTIONS in str(found["token"].source)
    uses = {
        "scale": ("verbalised" in found, "verbalised confidence"),
        "percent": ("verbalised" in found, "verbalised confidence"),
        "choices": (compares or has_options, "top log-probabilities, votes and grading against true answers"),
        "equivalent": (compares, "votes and grading against true answers"),
        "pass_mark": (ledger.grader.has_scores, "the log's own scores"),
        "logprobs": (is_chosen or "token" in found, "token probability"),
        "samples": (is_chosen or "agreement" in found, "agreement across samples"),
    }
    for option, (is_used, use) in uses.items():
        if not is_used and (given := getattr(options, option)) is not None and given is not False:
            measured = " and ".join(str(predictions.source) for predictions in found.values())
            problem = f"--{option.replace('_', '-')} is for {use}, and changes nothing in {measured} here"
            raise InputError(problem, "Leave it out, or choose another --source.", argument=ledger.name)
