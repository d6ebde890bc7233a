"""A log's other fields, which are read only for a search of them."""

from itertools import chain

from calibrant._base.types import Array
from calibrant.data.design import Design
from calibrant.data.names import folded, is_usual
from calibrant.io.options import FeatureOptions
from calibrant.io.tables.features import chosen_features

# What a harness writes about the reply and its grade. Conditioning on a grade, or on the truth, proves nothing.
_NOT_FEATURES = {"scores", "score", "output", "response", "acc", "acc_norm", "exact_match", "answer"}


def keep_features(design: Design, records: Array, options: FeatureOptions) -> None:
    """Give the design the fields that were asked for, from each row's `short_fields`."""
    names, named = chosen_features(dict.fromkeys(chain.from_iterable(records)), options.features)
    read = {options.label, options.correct, options.confidence, options.id, options.cluster, options.weight}

    def is_read(name: str) -> bool:
        steps = name.split(".")
        is_grade = folded(steps[0]) in _NOT_FEATURES or folded(steps[-1]) == "answer"
        is_grade |= folded(steps[0]).startswith("judge_")  # How long a judge took depends on its verdict.
        return name in read or is_grade or is_usual(steps[-1], "confidence")

    wanted = [name for name in names if name in named or not is_read(name)]
    design.features = {name: [record.get(name) for record in records] for name in wanted}
    design.named_features = named
