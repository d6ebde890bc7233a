"""Numbers and users' text, worded one way in messages, findings, tables and figures."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rows_in_clusters(n: int, n_clusters: int | None) -> str:
    return plural(n, "row") + ("" if n_clusters is None else f" in {plural(n_clusters, 'cluster')}")


def titled(title: str, link: str, name: str | None) -> str:
    """Such as "Segments of test.csv", or only "Segments" for rows that have no name."""
    return title if name is None else f"{title} {link} {name}"


def quoted(value: Any) -> str:
    """A user's value as it appears in a message: escaped, and cut if long."""
    text = repr(value.item() if type(value).__module__ == "numpy" and not value.shape else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def listed(values: Collection[object], most: int = 8) -> str:
    shown = ", ".join(quoted(value) for value in islice(values, most))
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal or break a line."""
    if text.isprintable():
        return text
    steering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    return "".join(
        repr(char)[1:-1]
        if unicodedata.category(char) in ("Cc", "Cs", "Cn", "Zl", "Zp") or unicodedata.bidirectional(char) in steering
        else char
        for char in text
    )


def shortened(text: str, most: int) -> str:
    """Cut in the middle, since the names of runs and checkpoints often differ only near their ends."""
    text, head = printable(text), (most - 3) // 2
    return text if len(text) <= most else f"{text[:head]}...{text[head + 3 - most :]}"


def joined(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def number(value: float | None, decimals: int = 4) -> str:
    """Fixed decimals, except that a small value keeps two digits rather than reading as 0."""
    if value is None or math.isnan(value):
        return "undefined"
    if math.isinf(value):
        return "infinite"
    if 1e-12 < abs(value) < 10.0 ** (1 - decimals) or abs(value) >= 1e6:
        return f"{value:#.2g}"
    return f"{round(value, decimals) + 0.0:.{decimals}f}"


def number_or_none(value: float | None) -> str:
    """For a table's cell, where a figure may not apply."""
    return "none" if value is None else number(value)


def percent(share: float, decimals: int = 1) -> str:
    """A percentage with more digits where rounding would make it read as none or all."""
    room = min(share, 1 - share)
    if 1e-8 < room < 10.0 ** (-2 - decimals):
        decimals = -2 - math.floor(math.log10(room))
    return f"{100 * share:.{decimals}f}%"


def probability(value: float) -> str:
    """A round probability in few characters, which tell it from 0 and from 1."""
    if 0 < 1 - value < 9e-7:
        return f"1 - {probability(float(f'{1 - value:.2g}'))}"
    return f"{value:.9g}".replace("e-0", "e-")


def near_end(value: float, unit: int = 1, digits: int = 2) -> str:
    """A probability with `digits` digits of its distance from the nearer of 0 and 1; with `unit` 100, in percent."""
    room = unit * min(value, 1 - value)
    if room < 1e-13:
        return f"{unit * value:.0f}"
    if room < 1e-5 and value < 0.5:
        return f"{unit * value:.{digits}g}"
    return f"{unit * value:.{max(digits - 1 - math.floor(math.log10(room)), 0)}f}"


def span(low: float, high: float, decimals: int = 4) -> str:
    return f"{number(low, decimals)} to {number(high, decimals)}"


def bin_span(low: float, high: float) -> str:
    """A bin's edges, with enough decimals to tell them apart."""
    decimals = min(max(2, 1 - math.ceil(math.log10(high - low))), 10) if high > low else 4
    return f"{low:.{decimals}f} to {high:.{decimals}f}" if high > low else f"{high:.{decimals}f}"


def level(confidence_level: float) -> str:
    return f"{100 * confidence_level:.6g}%"


def p_value(value: float, prefix: str = "p ", equals: str = "= ") -> str:
    return f"{prefix}< 0.001" if value < 0.001 else f"{prefix}{equals}{value:.{3 if value < 0.1 else 2}f}"


def digits_apart(values: Iterable[float]) -> int:
    """The fewest significant digits, from 4, at which distinct values read differently."""
    distinct = set(values)
    return next(d for d in range(4, 18) if len({f"{value:.{d}g}" for value in distinct}) == len(distinct))


def natural(text: str) -> list[Any]:
    """A sort key that puts 10 after 9."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d{1,18})", text))]


def reason_of(error: BaseException) -> str:
    """A library's or the system's error, in one short line."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0].rstrip(".")[:200]
