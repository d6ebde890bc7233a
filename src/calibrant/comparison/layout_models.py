"""What the documents of all comparisons share: their findings, and tables that stay short with many models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from calibrant._base.wording import level, number, shortened
from calibrant.data.levels import short_name
from calibrant.evaluation.parts import Finding
from calibrant.evaluation.phrases import interval_words
from calibrant.output.document import Block, Section, Table

if TYPE_CHECKING:
    from calibrant.comparison.compare import Difference, Differences

FEW_MODELS = 4  # Up to here, each has its own sentences and tables.
_OF_ONE_MODEL = "better", "worse", "undecided", "no-interval", "scores", "better-in-groups", "worse-in-groups"
_WORDS = {1: "better", -1: "worse", 0: "within noise"}


def remarks_of(findings: Sequence[Finding], n_models: int) -> list[str]:
    return [finding.text for finding in findings if n_models <= FEW_MODELS or finding.kind not in _OF_ONE_MODEL]


def difference_row(name: str, difference: Difference, is_more_better: bool = False) -> tuple[str, ...]:
    verdict = "" if difference.low is None else _WORDS[difference.sign if is_more_better else -difference.sign]
    sign = "+" if difference.value > 0 else "-" * (difference.value == float("-inf"))
    return name, sign + number(difference.value), interval_words(difference), verdict


def many_differences(differences: Mapping[str, Differences], reference: str, confidence_level: float) -> Section:
    header = "Model", "ECE", f"Joint {level(confidence_level)} CI", "Verdict", "Brier"
    rows = [
        (*difference_row(shortened(name, 22), own.ece), difference_row("", own.brier)[3])
        for name, own in differences.items()
    ]
    return Section(f"Each model minus {shortened(reference, 50)}", [Table(header, rows, "lrrll")])


def group_sections(
    differences: Mapping[str, Mapping[str, Difference]], reference: str, confidence_level: float, most: int
) -> list[Section]:
    """Of more than `most` differences, the largest of those beyond noise come first in line."""
    cells = [(name, group, own) for name, groups in differences.items() for group, own in groups.items()]
    if not cells:
        return []
    places = sorted(
        range(len(cells)), key=lambda k: (not cells[k][2].sign, cells[k][2].low is None, -abs(cells[k][2].value))
    )
    shown, is_one = [cells[k] for k in sorted(places[:most])], len(differences) == 1
    header = "Model", "Group", "Difference", f"Joint {level(confidence_level)} CI", "Verdict"
    rows = [(shortened(name, 16), *difference_row(short_name(group, 18), own))[is_one:] for name, group, own in shown]
    blocks: list[Block] = [Table(header[is_one:], rows, "llrrl"[is_one:])]
    blocks += [f"These are the {most} largest of {len(cells):,} differences; the JSON has all."] * (len(cells) > most)
    whose = shortened(cells[0][0], 28) if is_one else "each model"
    return [Section(f"ECE by group: {whose} minus {shortened(reference, 28)}", blocks)]
