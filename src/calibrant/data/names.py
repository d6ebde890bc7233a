"""Names as people write them: of columns, of classes and of grades."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from calibrant._base.wording import natural

_SPLIT = r"(?P<split>(train|val|valid|validation|dev|cal|calib|test|eval)_)?"
_PROBABILITY, _LOGIT = r"prob(a|s|as|ability|abilities)?", r"(logits?|log_?prob(s|ability|abilities)?)"
_PREDICTED = r"((y|pred|predicted|class)_?)?"
# In a log, where a field of text may be the model's answer as well as the true one. The first that it has counts.
_TRUE_ANSWERS = "target", "gold", "gold_answer", "label", "correct_answer", "ground_truth", "reference", "expected"
_PREFERRED = "custom_id", "id", "question_id", "item_id", "doc_id", "qid", "sample_id", *_TRUE_ANSWERS
_USUAL = {
    "label": r"labels?|label_ids|y|y_?true|targets?|(true|gold)_?(labels?|class)|ground_?truth|actual|answer_idx",
    "predicted": r"y_?pred|pred|predictions?|predicted|pred(icted)?_?(labels?|class)",
    "correct": r"(is_?)?correct",
    "probs": rf"{_PREDICTED}{_PROBABILITY}(_.+|\d+)?",
    "logits": rf"{_PREDICTED}{_LOGIT}(_.+|\d+)?",
    "confidence": r"conf|confidences?|confidence_?(level|score)",
    "id": r"((item|question|sample|example|doc|row|image|custom)_?|q)?id",
    "true answer": "|".join(_TRUE_ANSWERS),
    "label matrix": r"(label|target|true|y)_(?!(prob|logit|pred)).+",
}
_PATTERNS = {role: re.compile(f"{_SPLIT}({pattern})") for role, pattern in _USUAL.items()}
_INDEX = re.compile(r"|unnamed:_\d+(_\d+)?|index|__index_level_\d+__")
_CLASS_PREFIX = re.compile(rf"(p|pr|score|class|{_PREDICTED}({_PROBABILITY}|{_LOGIT}))[_(\[]?")
_WHOLE, _DECIMAL = re.compile(r"([+-]?\d{1,30})([.,]0*)?"), re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")


MISSING = ("", "na", "n/a", "nan", "null", "<na>", "#n/a")


def _meaning(ones: str, zeros: str) -> dict[str, int]:
    return dict.fromkeys(ones.split(), 1) | dict.fromkeys(zeros.split(), 0)


SIDES = _meaning("1 true yes positive pos", "0 false no negative neg")
YES_OR_NO = SIDES | _meaning("y t correct right", "n f wrong incorrect")
# These are grades only: as a class, "fail" is often the positive one.
_CREDITS = YES_OR_NO | _meaning("c pass passed", "i fail failed not_attempted") | {"p": 0.5, "partial": 0.5}


def credit_of(grade: str) -> Hashable:
    """What a written grade is worth, in a table or a log: 1, 0, a part, None if it is missing, or else the word."""
    if grade.strip().lower() in MISSING:
        return None
    return _CREDITS.get(folded(grade), label_value(grade))


def folded(name: str) -> str:
    """A name without what people vary: letter case, stray spaces, and how words are joined."""
    return re.sub(r"[\s.\-]+", "_", unicodedata.normalize("NFKC", name).strip().strip("\ufeff\u200b").casefold())


def label_value(text: str) -> Hashable:
    """What a written label means: `3`, `3.0` and `03` are one class."""
    text = text.strip()
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if not _DECIMAL.fullmatch(text):
        return text
    return int(value) if (value := float(text)).is_integer() else value


def is_usual(name: str, role: str) -> bool:
    return _PATTERNS[role].fullmatch(folded(name)) is not None


def usual_names(names: Iterable[str], role: str) -> list[str]:
    """Those of these names that are usual for a role, the likeliest first."""
    rank = {name: k for k, name in enumerate(_PREFERRED)}
    return sorted((name for name in names if is_usual(name, role)), key=lambda name: rank.get(folded(name), len(rank)))


def is_any_usual(name: str) -> bool:
    """Whether a table's column of this name would be read unasked."""
    return any(is_usual(name, role) for role in _USUAL if role not in ("label matrix", "true answer"))


def cluster_candidates(ids: Iterable[str]) -> list[str]:
    """Id columns in the order in which they may give the clusters. A sample_id often counts one question's samples."""
    return sorted(ids, key=lambda name: "sample" in folded(name))


def split_of(name: str) -> str | None:
    """`test_` for `test_logits`."""
    return re.match(_SPLIT, folded(name))["split"]  # type: ignore[index]


def is_index(name: str) -> bool:
    """Whether this is what pandas or R calls its row numbers."""
    return _INDEX.fullmatch(folded(name)) is not None


def comma_list(spec: Any) -> list[str]:
    """The items of a comma list, or of a list."""
    return [str(part).strip() for part in (spec.split(",") if isinstance(spec, str) else spec)]


def class_suffixes(names: Sequence[str]) -> list[str] | None:
    """cat and dog from prob_cat and prob_dog; 0 and 1 from p0 and p1. A lone name needs a prefix such as prob_."""
    names = [name.strip() for name in names]
    usual = rf"((?i:{_SPLIT}{_PREDICTED}(?:{_PROBABILITY}|{_LOGIT}|p))(?:[\s_.\-]class)?)(?:[\s_.\-]+|\s*\()"
    numbered, prefixed, suffixed = (
        r"(?P<head>\D*)(?P<tail>\d+)",
        r"(?P<head>[^_]*_)(?P<tail>.+)",
        r"(?P<tail>.+)(?P<head>_\D+)",
    )
    for pattern in (rf"(?P<head>{usual})(?P<tail>.+?)", numbered, prefixed, suffixed):
        found = [match for name in names if (match := re.fullmatch(pattern, name))]
        heads = {folded(match["head"]) for match in found}
        if len(found) == len(names) and len(heads) == 1 and (len(names) > 1 or _CLASS_PREFIX.fullmatch(min(heads))):
            return [match["tail"].removesuffix(")" if match["head"].endswith("(") else "") for match in found]
    return None


def are_numbered(names: Sequence[str]) -> bool:
    """Whether the names differ in a number alone."""
    return len({re.sub(r"\d+", "0", folded(name)) for name in names}) == 1


def in_class_order(names: Sequence[str]) -> list[str]:
    """Numbered names by their numbers, with 10 after 9. Others keep their order."""
    return sorted(names, key=lambda name: natural(folded(name))) if are_numbered(names) else list(names)


def places_of(classes: Sequence[Hashable], names: Sequence[Hashable]) -> list[int] | None:
    """Each class's place among `names`, if these are the same classes in any order and spelling."""
    for key in (str, lambda name: folded(str(label_value(str(name))))):
        place = {key(name): k for k, name in enumerate(names)}
        order = [place.get(key(name), -1) for name in classes]
        if sorted(order) == list(range(len(names))):
            return order
    return None
