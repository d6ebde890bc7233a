"""Read some files as one log: records into a ledger, the ledger into questions, and those into each kind."""

import gc
from collections.abc import Sequence
from types import ModuleType

from calibrant._base.errors import InputError, option
from calibrant._base.wording import listed, quoted
from calibrant.data.predictions import Predictions
from calibrant.io.files import File
from calibrant.io.logs.grading import Grader
from calibrant.io.logs.kinds import Kinds, Questions
from calibrant.io.logs.ledger import STRAY_SHARE, Ledger
from calibrant.io.logs.logprobs import OVER_OPTIONS
from calibrant.io.logs.settings import Settings
from calibrant.io.options import ReadOptions


def read_log(
    reader: ModuleType, files: Sequence[File], options: ReadOptions, name: str, unread: Sequence[File]
) -> dict[str, Predictions]:
    """Each kind of confidence in the files of one log, the default first. `unread` lay beside them, and are no logs."""
    settings = Settings(options)
    settings.allow(reader.NAME, reader.OPTIONS)
    questions = read_questions(reader, files, settings, name)
    if unread:
        questions.ledger.note(f"Not read, as they are not logs: {listed([file.path.name for file in unread], 3)}.")
    _check_clear(questions.ledger)
    _note_grading(questions.ledger)
    kinds = Kinds(questions)
    found = {kind: kinds.measured(kind) for kind in kinds.held}
    _refuse_idle_options(found, kinds)
    return found


def read_questions(reader: ModuleType, files: Sequence[File], settings: Settings, name: str) -> Questions:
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


def _check_clear(ledger: Ledger) -> None:
    if ledger.n_unclear > STRAY_SHARE * ledger.n_replies:
        problem = (
            f"{ledger.n_unclear:,} of {ledger.n_replies:,} replies give conflicting answers or confidences "
            f"and mark none as final, such as {quoted(ledger.unclear_example)}"
        )
        remedy = (
            f"Pass {option('statement', 'first')} if they run on past their answer, "
            f"or {option('statement', 'last')} if they correct themselves."
        )
        raise InputError(problem, remedy, place=ledger.name)
    if statement := ledger.settings.statement:
        ledger.note(
            f"Where a reply gives several answers or confidences and marks none as final, the {statement} counts."
        )


def _note_grading(ledger: Ledger) -> None:
    grader, settings = ledger.grader, ledger.settings
    for remark in grader.remarks():
        ledger.note(remark)
    if settings.options.pass_mark is not None:
        ledger.note(f"A score of {settings.options.pass_mark:g} or more counts as right.")
    if grader.options and not settings.choices:
        ledger.note(
            f"The options are taken to be A to {grader.options[-1].upper()}; {option('choices')} sets them.", "token"
        )


def _refuse_idle_options(found: dict[str, Predictions], kinds: Kinds) -> None:
    """Refuse options that this kind of log takes, but that changed nothing in this one."""
    ledger = kinds.ledger
    options, is_chosen = ledger.settings.options, ledger.settings.source is not None
    compares = bool(ledger.grader.n_graded) or "agreement" in found
    has_options = "token" in found and OVER_OPTIONS in kinds.tables["token"]["how"]
    uses = {
        "scale": ("verbalised" in found, "verbalised confidence"),
        "percent": ("verbalised" in found, "verbalised confidence"),
        "choices": (compares or has_options, "top log-probabilities, votes and grading against true answers"),
        "equivalent": (compares, "votes and grading against true answers"),
        "pass_mark": (ledger.grader.has_scores, "the log's own scores"),
        "logprobs": (is_chosen or "token" in found, "token probability"),
        "samples": (is_chosen or "agreement" in found, "agreement across samples"),
    }
    for keyword, (is_used, use) in uses.items():
        if not is_used and (given := getattr(options, keyword)) is not None and given is not False:
            measured = " and ".join(str(predictions.source) for predictions in found.values())
            problem = f"{option(keyword)} is for {use}, and changes nothing in {measured} here"
            raise InputError(problem, f"Leave it out, or choose another {option('source')}.", place=ledger.name)
