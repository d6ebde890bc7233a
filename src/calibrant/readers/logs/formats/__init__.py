"""The kinds of log. Each is a module with a NAME, the OPTIONS that it takes, and `read(files, ledger)`."""

import re
from types import ModuleType

from calibrant.readers.logs.finding import is_archive
from calibrant.readers.logs.formats import harness, inspect_ai, last_exam, openai_api, plain
from calibrant.readers.logs.formats.plain_fields import holds_replies
from calibrant.readers.logs.log_file import LogFile
from calibrant.readers.logs.peeking import first_record, typical_record
from calibrant.readers.options import ReadOptions


def format_of(file: LogFile, options: ReadOptions) -> ModuleType | None:
    """None if it is no log."""
    if not file.is_stored:
        return None
    if is_archive(file):
        return inspect_ai
    if _is_one_object(file):  # It may be too large to parse for a look.
        if inspect_ai.recognises(file):
            return inspect_ai
        if last_exam.recognises(file):
            return last_exam
    record = first_record(file)
    if harness.recognises(record):
        return harness
    if openai_api.recognises(record) and not (options.reply or options.logprobs or options.samples):
        return openai_api
    is_plain = record and not harness.is_summary(record) and holds_replies(typical_record(file, record), options)
    return plain if is_plain else None


def _is_one_object(file: LogFile) -> bool:
    if file.name.suffix.lower() in (".jsonl", ".ndjson"):
        return False
    start = file.head(1 << 18)
    return start.startswith(b"{") and not re.search(rb"\}\r?\n\{", start)
