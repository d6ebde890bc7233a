"""What an ensemble adds to a report: its members' own measures, and the two parts of its uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from calibrant._base.types import Array
from calibrant._base.wording import number, percent, plural
from calibrant.data.ensemble import UNCERTAINTIES, Ensemble
from calibrant.data.predictions import Predictions
from calibrant.data.rows import Pairs
from calibrant.data.scores import FLOAT64
from calibrant.evaluation.builder import Request
from calibrant.evaluation.outcomes import OutcomePart, with_outcome
from calibrant.evaluation.report import Report
from calibrant.output.document import Block, Section, Table
from calibrant.stats import ranked, scoring
from calibrant.stats.binning import common_binning
from calibrant.stats.totals import totals_of

_MOST_LISTED = 50


@dataclass(frozen=True)
class Measures:
    ece: float
    brier: float
    nll: float
    accuracy: float

    @classmethod
    def mean(cls, several: Sequence["Measures"]) -> "Measures":
        return cls(*map(fmean, zip(*(vars(one).values() for one in several), strict=True)))

    def cells(self) -> list[str]:
        return [number(value) for value in vars(self).values()]


@dataclass(frozen=True)
class EnsemblePart(OutcomePart):
    """The members beside their mean. With several labels, every figure is a mean over the labels.

    Attributes:
        entropy: Of the mean probability, in nats, as a mean over rows. It is the sum of the next two.
        aleatoric: The members' own entropy.
        mutual_information: The epistemic part, which comes from their disagreement.
        error_auroc: For "entropy", "aleatoric" and "epistemic": how well each ranks wrong answers above right ones.
        members: Each one's measures, on the report's bins.
        mean_of_members: The mean of those, which is not the ensemble's own.
    """

    KEY = "ensemble"

    n_members: int
    entropy: float
    aleatoric: float
    mutual_information: float
    error_auroc: dict[str, float]
    members: tuple[Measures, ...]
    mean_of_members: Measures
    _own: Measures

    @classmethod
    def over_labels(cls, parts: Sequence["EnsemblePart"]) -> "EnsemblePart":
        aurocs = {name: [part.error_auroc[name] for part in parts] for name in parts[0].error_auroc}
        members = tuple(map(Measures.mean, zip(*(part.members for part in parts), strict=True)))
        return cls(
            len(members),
            fmean(part.entropy for part in parts),
            fmean(part.aleatoric for part in parts),
            fmean(part.mutual_information for part in parts),
            {name: fmean([x for x in values if x == x] or [np.nan]) for name, values in aurocs.items()},
            members,
            Measures.mean(members),
            Measures.mean([part._own for part in parts]),
        )

    def section(self, report: object, in_full: bool) -> Section:
        table = np.array([list(vars(member).values()) for member in self.members])
        rows = [
            ["Ensemble", *self._own.cells()],
            ["Members' mean", *self.mean_of_members.cells()],
            ["Members' least", *map(number, table.min(axis=0).tolist())],
            ["Members' most", *map(number, table.max(axis=0).tolist())],
        ]
        if in_full:
            rows += [[f"Member {k}", *member.cells()] for k, member in enumerate(self.members[:_MOST_LISTED])]
        parts = {
            "entropy": ("Entropy of the mean", self.entropy),
            "aleatoric": ("Aleatoric (members' entropy)", self.aleatoric),
            "epistemic": ("Epistemic (mutual information)", self.mutual_information),
        }
        split = [
            (words, number(nats), percent(nats / self.entropy if self.entropy else 0), number(self.error_auroc[name]))
            for name, (words, nats) in parts.items()
        ]
        blocks: list[Block] = [
            Table(("", "ECE", "Brier", "NLL", "Accuracy"), rows),
            Table(("Uncertainty", "Nats", "Share", "AUROC for errors"), split),
        ]
        if in_full:
            blocks.append(
                "The ensemble is the mean of its members' probabilities. Its entropy is theirs, which more members "
                "would not remove, plus the mutual information, which is 0 where they agree. The last column shows how "
                "well each would pick out wrong answers to abstain on: 0.5 is chance. Members are counted from 0."
            )
        return Section(f"The ensemble and its {self.n_members:,} members", blocks)

    def figures(self) -> dict[str, float | None]:
        return {"Aleatoric": self.aleatoric, "Epistemic": self.mutual_information}

    def methods(self) -> str:
        return (
            f"predictions were the mean probabilities of {plural(self.n_members, 'ensemble member')}, whose entropy "
            "was split into the members' mean entropy (aleatoric) and the mutual information (epistemic)."
        )


@with_outcome.register
def _with_ensemble(ensemble: Ensemble, rows: Predictions, request: Request, report: Report) -> Report:
    if rows.ensemble is None:  # The mean has been recalibrated since, and is no longer that of these members.
        return report
    binning, is_wrong = common_binning([rows.pairs], request.binning), (scoring.correct(rows) == 0).view(np.uint8)

    def measures(member: Predictions) -> Measures:
        brier, nll = scoring.mean_loss(member, "brier"), scoring.mean_loss(member, "nll")
        ece = float(totals_of(member, binning).ece())
        return Measures(ece, brier, nll, member.pairs.mean(scoring.correct(member)))

    def auroc(nats: Array) -> float:
        return ranked.auroc(Pairs(nats / max(nats.max(), 1), is_wrong, rows.weights, FLOAT64).levels)

    members = tuple(map(measures, ensemble.members))
    return EnsemblePart(
        len(members),
        rows.pairs.mean(ensemble.entropy),
        rows.pairs.mean(ensemble.aleatoric),
        rows.pairs.mean(ensemble.epistemic),
        {name: auroc(getattr(ensemble, name)) for name in UNCERTAINTIES},
        members,
        Measures.mean(members),
        Measures(report.ece.value, report.brier, report.nll, report.accuracy),
    ).added_to(report)
