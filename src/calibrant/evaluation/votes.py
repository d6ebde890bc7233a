"""What several raters' votes add to a report: how far the probabilities are from each item's vote shares."""

from dataclasses import dataclass

import numpy as np

from calibrant._base.types import Array
from calibrant._base.wording import number, plural
from calibrant.data.predictions import Predictions
from calibrant.data.votes import Votes
from calibrant.evaluation.builder import Request
from calibrant.evaluation.outcomes import OutcomePart, with_outcome
from calibrant.evaluation.report import Report
from calibrant.output.document import Block, Section, Table
from calibrant.stats.classwise import ClassProbabilities


@dataclass(frozen=True)
class VotesPart(OutcomePart):
    """The distance of each item's probabilities from its vote shares.

    Attributes:
        total_variation: Half the summed distance over the classes, from 0 to 1, as a mean over items.
        total_variation_floor: Its mean if the votes were drawn from these very probabilities. None for shares.
        agreement: The chance that two of an item's votes agree. None for shares, or if no item has two votes.
    """

    KEY = "votes"

    n_items: int
    n_votes: float
    total_variation: float
    total_variation_floor: float | None
    agreement: float | None
    _is_clustered: bool

    def rows_words(self) -> str:
        items = plural(self.n_items, "item")
        if self.total_variation_floor is None:
            return f"the vote shares of {items}"
        return f"{plural(round(self.n_votes), 'vote')} on {items}"

    def figures(self) -> dict[str, float | None]:
        return {"Total variation": self.total_variation}

    def section(self, report: Report, in_full: bool) -> Section:
        floor = "" if self.total_variation_floor is None else f"; noise floor {number(self.total_variation_floor)}"
        rows = [("Total variation", number(self.total_variation), f"from each item's vote shares{floor}")]
        if self.agreement is not None:
            rows.append(("Raters' agreement", number(self.agreement), "of two votes on one item"))
        blocks: list[Block] = [Table(None, rows, "lrl")]
        if in_full:
            blocks.append(
                "Every measure is against the votes themselves, and not their majority, which would make a model that "
                "states the shares exactly look too unsure. So accuracy is the share of votes that agree with the "
                "model. Total variation is 0 where each item's probabilities are its vote shares, which is more than "
                "calibration asks. Its floor is what votes drawn from the model's own probabilities would give."
            )
        return Section("Against the votes", blocks)

    def methods(self) -> str:
        units = "votes on one item were not assumed independent" if self._is_clustered else "votes were independent"
        return (
            f"each vote was an outcome, so that predictions were compared with vote shares and not with a majority "
            f"label, and {units}; total variation is half the summed absolute difference between an item's predicted "
            "probabilities and its vote shares, averaged over items."
        )


@with_outcome.register
def _with_votes(votes: Votes, rows: Predictions, request: Request, report: Report) -> Report:
    firsts = np.flatnonzero(np.diff(votes.item, prepend=-1))
    if rows.view == "top-label":
        probabilities = ClassProbabilities(rows).block(firsts).astype(np.float64)
    else:
        probabilities = np.column_stack([1 - (positive := rows.pairs.values[firsts].astype(np.float64)), positive])
    counts = np.bincount(votes.item * rows.n_classes + rows.labels, votes.votes, probabilities.size)
    counts = counts.reshape(probabilities.shape)
    totals = counts.sum(axis=1, keepdims=True)
    weights = np.ones(len(firsts)) if votes.item_weights is None else votes.item_weights

    def mean(by_class: Array, kept: Array | slice = slice(None)) -> float:
        return float(np.average(by_class.sum(axis=1), weights=weights[kept]))

    floor = agreement = None
    if np.allclose(counts, counts.round(), rtol=1e-9, atol=1e-9):
        floor = mean(_mean_deviation(totals.round(), probabilities) / totals) / 2
        if (several := totals[:, 0] > 1.5).any():
            agreement = mean((counts * (counts - 1))[several] / (totals * (totals - 1))[several], several)
    distance = mean(np.abs(counts / totals - probabilities)) / 2
    part = VotesPart(len(firsts), round(float(totals.sum()), 6), distance, floor, agreement, rows.cluster is not None)
    return part.added_to(report)


def _mean_deviation(trials: Array, rate: Array) -> Array:
    """Of a binomial count from its mean, by de Moivre's formula."""
    from scipy.special import gammaln, xlog1py, xlogy

    above = np.minimum(np.floor(trials * rate) + 1, trials)
    ways = gammaln(trials + 1) - gammaln(above) - gammaln(trials - above + 1)
    return np.asarray(2 * np.exp(ways + xlogy(above, rate) + xlog1py(trials - above + 1, -rate)))
