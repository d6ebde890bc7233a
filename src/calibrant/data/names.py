"""Names as people write them: of columns, of classes and of grades."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from calibrant._base.types import Kind
from calibrant._base.wording import natural

_SPLIT = r"(?P<split>(train|val|valid|validation|dev|cal|calib|test|eval)_)?"
_PROBABILITY, _LOGIT = r"prob(a|s|as|ability|abilities)?", r"(logits?|log_?prob(s|ability|abilities)?)"
_PREDICTED = r"((y|pred|predicted|class)_?)?"
# In a log, where a field of text may be the model's answer as well as the true one. The first that it has counts.
_TRUE_ANSWERS = "target", "gold", "gold_answer", "label", "correct_answer", "ground_truth", "reference", "expected"
_PREFERRED = "custom_id", "id", "question_id", "item_id", "doc_id", "qid", "sample_id", *_TRUE_ANSWERS
# What several rows may come from. The first that repeats gives the clusters, so the widest are first.
_PEOPLE = "patient", "participant", "subject", "person", "speaker", "user", "customer"
_UNITS = *_PEOPLE, "encounter", "case", "study", "scan", "slide", "lesion", "video", "clip", "question", "prompt"
_KEY = r"(id|(instance_?)?uid|key|no|nr|num|number)"
_NOT_OF_THE_EVENT = (
    r"max|min|top\d*|best|true|gold|label|target|correct|answer|token|pred(icted|iction)?|class|log|prior|base(line)?"
    r"|sampl\w+|select\w+|val(ue)?|adj\w*|not?|non|neg(ative)?|false|\d+"
)
_USUAL = {
    "label": r"labels?|label_ids|y|y_?true|targets?|(true|gold)_?(labels?|class)|ground_?truth|actual|answer_idx",
    "other label": r"truth|gold|gt|true|outcome|obs(erved)?|y_?(test|val)|label_true|actual_.+|gt_?(label|class)",
    "predicted": r"y_?(pred|hat)|pred|predict(ions?|ed)?|pred(icted|iction)?_?(labels?|class)",
    "other predicted": r"(model|final|top_?1?)_?(pred(iction)?|label|class)"
    r"|(?!.*(prob|score|conf|logit|time|date))(.*_)?pred(icted|iction)?(_.+)?",
    "unit": rf"patient|participant|user|mrn|u?subjid|_row|({'|'.join(_UNITS)})_?{_KEY}",
    "ranked classes": r"(top_?k?\d*_|pred(icted)?_)?(labels|classes|indices|tokens)|top_?k?\d*_(ids|idx)",
    "correct": r"(is_?)?correct",
    "probs": rf"{_PREDICTED}{_PROBABILITY}(_.+|\d+)?",
    # Words such as max and true say that it is not one class's probability, and no and 0 that it is the other's.
    "other probs": rf"(?!(.*_)?({_NOT_OF_THE_EVENT})(_|$))(.+_{_PROBABILITY}|p_[a-z]{{2,}})",
    "logits": rf"{_PREDICTED}{_LOGIT}(_.+|\d+)?",
    "confidence": r"conf|confidences?|confidence_?(level|score)",
    "id": r"((item|question|sample|example|doc|row|image|custom)_?|q)?id",
    "true answer": "|".join(_TRUE_ANSWERS),
    "status": r"(.+_)?(status|event|dead|death|died|deceased|relapse|recurrence|cnsr|censor|censored)(_.+)?|fustat|e",
    "follow-up": r"(follow_?up|fu|surv(ival)?|os|pfs|dfs|rfs)_?(time|days|weeks|months|years)(_.+)?|time_to_event",
    "time": r"time|t|duration|tte|aval|follow_?up|event_?time|days|months|years|(time|days|months|years)_.+",
    "label matrix": r"(label|target|true|y)_(?!(prob|logit|pred)).+",
}
EXPERIMENT_KEYS = {
    "model": ("model", "model_name", "method", "checkpoint"),
    "run": ("seed", "random_seed", "run", "run_id"),
}
_INDEX = re.compile(r"|unnamed:_\d+(_\d+)?|index|__index_level_\d+__")
_CLASS_PREFIX = re.compile(rf"(p|pr|score|class|_pred|prediction_score|{_PREDICTED}({_PROBABILITY}|{_LOGIT}))[_(\[]?")
_WHOLE, _DECIMAL = re.compile(r"([+-]?\d{1,30})([.,]0*)?"), re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")


MISSING = ("", "na", "n/a", "nan", "null", "<na>", "#n/a")
# What people write for a label that is not known. Any of these may also be a class. Weka writes 1:?.
_MARKER = re.compile(
    r"(\d+:)?\?+|[._]+|[\-–—]+|-1|-9+|-100|n_[ad]_?|unk(nown)?|missing|tb[acd]|pending"
    r"|(un|not_)(labell?ed|annotated|resolved|known|available)"
)
_FOLD = re.compile(r"(fold|repeat|resample|bootstrap|slice|split)_?\d+(_rep\d+)?")


class Layout(NamedTuple):
    """The columns that one tool writes, as patterns of their exact names. Both `scores` and `mark` must be there.

    With `is_in_doubt`, other files have these names too, and the scores must look like those of a winning class.
    """

    tool: str
    kind: Kind
    scores: str
    predicted: str = ""
    mark: str = ""
    label: str = ""
    is_in_doubt: bool = False
    fewest: int = 1


LAYOUTS = (
    Layout("tidymodels", "probs", r"\.pred_(?!class$|lower|upper).+", r"\.pred_class"),
    Layout("H2O", "probs", r"p\d+", "predict", mark="predict"),
    Layout("Any that numbers its classes", "probs", r"p_?\d+", fewest=2),
    Layout("PyCaret", "probs", r"prediction_score_.+", "prediction_label", mark="prediction_label"),
    Layout("PyCaret", "confidence", "prediction_score", "prediction_label", "prediction_label", is_in_doubt=True),
    Layout("PyCaret 2", "probs", r"Score_.+", "Label", mark="Label"),
    Layout("MLJAR", "probs", r"prediction_(?!score|label|id$|time|date).+", "label", mark="label|target", fewest=2),
    Layout("MLJAR", "probs", r"prediction_0_for_.+_1_for_.+", mark="target"),
    Layout("SAS", "probs", r"I?P_.+", r"I_.+|_INTO_", mark=r"I_.+|_INTO_", label=r"F_.+|_FROM_"),
    Layout("Weka", "confidence", "prediction", "predicted", mark="inst#"),
    Layout("Hugging Face, zero-shot", "probs", "scores", "labels", mark="sequence"),
    Layout("Hugging Face, PyCaret 2", "confidence", "[Ss]core", "[Ll]abel", mark="[Ll]abel", is_in_doubt=True),
)


def is_marker(label: object) -> bool:
    """Whether a label may only say that the truth is not known."""
    text = str(label)  # Python writes None, but "none" is mostly a class.
    return text == "None" or _MARKER.fullmatch(re.sub(r"(?<=[a-z])[ .]", "_", text.lower())) is not None


def is_fold(value: object) -> bool:
    """Whether an id names a fold of cross-validation, whose rows are as independent as any."""
    return _FOLD.fullmatch(folded(str(value))) is not None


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


@cache
def _pattern(role: str) -> re.Pattern[str]:
    return re.compile(f"{_SPLIT}({_USUAL[role]})")


def is_usual(name: str, role: str) -> bool:
    return _pattern(role).fullmatch(folded(name)) is not None


def usual_names(names: Iterable[str], role: str) -> list[str]:
    """Those of these names that are usual for a role, the likeliest first."""
    rank = {name: k for k, name in enumerate(_PREFERRED)}
    return sorted((name for name in names if is_usual(name, role)), key=lambda name: rank.get(folded(name), len(rank)))


def is_any_usual(name: str) -> bool:
    """Whether a table's column of this name would be read unasked."""
    roles = "label", "predicted", "correct", "probs", "logits", "confidence", "id"
    return any(is_usual(name, role) for role in roles)


def cluster_candidates(ids: Iterable[str]) -> list[str]:
    """Id columns in the order in which they may give the clusters. A sample_id often counts one question's samples."""

    def rank(name: str) -> int:
        key = folded(name)
        unit = next((k for k, unit in enumerate(_UNITS) if unit[:4] in key), len(_UNITS))
        return unit if is_usual(name, "unit") else len(_UNITS) + 1 + ("sample" in key)

    return sorted(dict.fromkeys(ids), key=rank)


def split_of(name: str) -> str | None:
    """`test_` for `test_logits`."""
    return re.match(_SPLIT, folded(name))["split"]  # type: ignore[index]


def is_index(name: str) -> bool:
    """Whether this is what pandas or R calls its row numbers."""
    return _INDEX.fullmatch(folded(name)) is not None


def comma_list(spec: Any) -> list[str]:
    """The items of a comma list or of a list; or one value."""
    parts = spec.split(",") if isinstance(spec, str) else spec if isinstance(spec, Iterable) else [spec]
    return [str(part).strip() for part in parts]


def class_suffixes(names: Sequence[str]) -> list[str] | None:
    """cat and dog from prob_cat and prob_dog; 0 and 1 from p0 and p1. A lone name needs a prefix such as prob_."""
    names = [name.strip() for name in names]
    word = rf"{_SPLIT}{_PREDICTED}(?:{_PROBABILITY}|{_LOGIT}|p)|\.pred|prediction_score"
    usual = rf"((?i:{word})(?:[\s_.\-]class)?)(?:[\s_.\-]+|\s*\()"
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
