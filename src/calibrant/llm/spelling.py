"""Spell equal answers alike."""

import re
import unicodedata

Options = tuple[str, ...]  # A question's answer options, normalised; empty for a free answer.

WRAPPING = " \t\r\n*_`\"'$\u201c\u201d\u2018\u2019"
_LATEX = re.compile(r"\\(?:boxed|text|textbf|mathrm)\{(.*)\}|\\\((.*)\\\)|[(\[](\w+)[)\]]|(\w)\)", re.S)
_DECIMAL = re.compile(r"([-+]?)\$?(\d{1,3}(?:,\d{3})+|\d*)(?:\.(\d+))?")
_LETTERED = re.compile(r"\(?(\w+)(?:[).:,]\s|\s[-–(]|\n)")
_LONGEST_COMPOSED = 1000  # Composing a run of accents takes quadratic time.


def normalise_answer(answer: object) -> str:
    """An answer without case, Markdown, quotes, a leading article or a closing full stop; 1,000.0 becomes 1000."""
    text = str(answer)
    if text.isalnum() and text.isascii() and text[0] != "0":
        return text.lower()
    text = text.lstrip(WRAPPING).rstrip(WRAPPING + ".")
    for _ in range(3):
        if not (wrapped := _LATEX.fullmatch(text)):
            break
        text = wrapped[wrapped.lastindex or 0].strip(WRAPPING)
    if len(text) <= _LONGEST_COMPOSED:
        text = unicodedata.normalize("NFC", text)
    text = text.casefold().replace("−", "-")
    number = _DECIMAL.fullmatch(text)
    if number and (number[2] or number[3]):
        size = f"{number[2].replace(',', '').lstrip('0') or 0}.{number[3] or ''}".rstrip("0").rstrip(".")
        return f"-{size}" if number[1] == "-" and size != "0" else size
    words = text.split()
    has_article = (
        len(words) > 1 and words[0] in ("the", "a", "an") and words[1].isalpha() and words[1] not in ("and", "or")
    )
    return " ".join(words[has_article:]) or str(answer).strip()


def canonical(answer: str, options: Options = ()) -> str:
    """A normalised answer; "B) Paris" is "b" where that is one of the options."""
    normal = normalise_answer(answer)
    if options and normal not in options and (lettered := _LETTERED.match(answer.replace("*", ""))):
        return option if (option := lettered[1].casefold()) in options else normal
    return normal
