"""Differences between models that have one run or several, on all their rows or in each group."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from calibrant._base.types import Array
from calibrant.comparison.compare import Difference, Differences, Model, ece_difference, unless_copies
from calibrant.comparison.pairing import Pairing, group_rows, matched
from calibrant.comparison.summaries import ModelSummary
from calibrant.data.multilabel import MultiLabel
from calibrant.data.predictions import Predictions, as_confidence
from calibrant.evaluation.parts import LEAST_ROWS
from calibrant.stats.binning import Binning
from calibrant.stats.contrasts import ece_contrast, mean_interval
from calibrant.stats.runs import Scatter, run_reach, widened
from calibrant.stats.sample import RowSample
from calibrant.stats.scoring import correct

Run = Sequence[Predictions]  # One for each label.
_PER_ROW = {"brier": Predictions.brier_losses, "nll": Predictions.log_losses, "accuracy": correct}


def labels_of(model: Model) -> Run:
    return list(model.labels.values()) if isinstance(model, MultiLabel) else [model]


class MatchedRuns:
    """Every model's runs on one label, as samples whose units say which rows they share.

    Attributes:
        is_unmatched: Whether some run matches no other, so that it is not known which rows they share.
    """

    def __init__(self, models: Mapping[str, Sequence[Predictions]], binning: Binning, paired: bool | None) -> None:
        self.models, runs = models, list(chain(*models.values()))
        has_names = all(run.ids is not None for run in runs) or any(run.cluster is not None for run in runs)
        # Folds differ in their rows. Where nothing names those, the runs that have the same labels are matched.
        blocks: dict[object, list[int]] = {}
        for k, run in enumerate(runs):
            blocks.setdefault(None if has_names else _labels_key(run), []).append(k)
        samples: dict[int, RowSample] = {}
        pairings: list[Pairing] = []
        n_places = self.n_shared = 0
        for block in blocks.values():
            insists = True if paired and not has_names and len(block) > 1 else None
            pairing, self.n_shared, found = matched([runs[k] for k in block], binning, insists)
            pairings.append(pairing if len(block) > 1 else "none")
            for k, sample in zip(block, found, strict=True):
                is_placed = len(blocks) == 1 and sample.places is not None
                samples[k] = sample if is_placed else _moved(sample, n_places)
                n_places += len(sample.pairs) * (sample.places is None)
            n_places += found[0].n_places * (found[0].places is not None)
        self.n_shared *= len(blocks) == 1 and paired is not False
        self.is_unmatched = "none" in pairings and not has_names
        self.pairing: Pairing = "none" if "none" in pairings or paired is False else pairings[0]
        in_order, self.samples = (samples[k] for k in range(len(runs))), dict[str, list[RowSample]]()
        for m, (name, own) in enumerate(models.items()):
            taken = [next(in_order) for _ in own]
            if paired is False:  # A model's runs still share their rows.
                taken = [_moved(sample, m * n_places) for sample in taken]
            total = n_places * (len(models) if paired is False else 1)
            self.samples[name] = [replace(sample, n_places=total) for sample in taken]
        self._are_apart = paired is False

    @cached_property
    def _row_sets(self) -> dict[str, list[int]]:
        """A hash of each run's units."""
        return {
            name: [hash(np.sort(own.places).tobytes()) if isinstance(own.places, np.ndarray) else 0 for own in samples]
            for name, samples in self.samples.items()
        }

    def are_folds(self, *names: str) -> bool:
        """Whether the runs differ in their rows, and these models have the same ones run for run."""
        first, *others = (self._row_sets[name] for name in names)
        return not self._are_apart and len(set(first)) > 1 and all(own == first for own in others)


def _labels_key(run: Predictions) -> object:
    """Models differ in which answers they get right, so only their number tells confidences' rows apart."""
    return len(run) if run.view == "confidence" else run.labels.tobytes()


def _moved(sample: RowSample, offset: int) -> RowSample:
    places = sample.places
    if not isinstance(places, np.ndarray):
        places = np.arange(len(sample.pairs) if sample.clusters is None else sample.n_places)
    return replace(sample, places=places + offset)


class Contrasts:
    """Differences between the models' means over their runs and labels."""

    def __init__(
        self,
        models: Mapping[str, Sequence[Run]],
        summaries: Mapping[str, ModelSummary],
        binning: Binning,
        paired: bool | None,
    ) -> None:
        self.models, self.summaries, self.binning, self.paired = models, summaries, binning, paired
        self._is_unmatched = False
        parts = chain(*chain(*models.values()))
        self._has_every_label = not any(part.left_out.keys() & {"missing label", "masked"} for part in parts)

    @cached_property
    def labels(self) -> list[MatchedRuns]:
        return [
            MatchedRuns(
                {name: [run[k] for run in runs] for name, runs in self.models.items()}, self.binning, self.paired
            )
            for k in range(len(next(iter(self.models.values()))[0]))
        ]

    def differences(self, name: str, reference: str, alpha: float) -> Differences:
        return Differences(**{key: self.difference(name, reference, alpha, key) for key in ("ece", *_PER_ROW)})

    def difference(self, name: str, reference: str, alpha: float, measure: str = "ece") -> Difference:
        """The first model's mean less the second's."""
        mine, theirs = (getattr(self.summaries[own], measure) for own in (name, reference))
        value, first = mine.mean - theirs.mean, self.labels[0]
        samples = [sample for label in self.labels for own in (name, reference) for sample in label.samples[own]]
        if not (math.isfinite(value) and all(sample.can_be_compared for sample in samples)):
            return Difference(value, None, None)
        scatters = self._scatters(name, reference, measure)
        if len(samples) == 2 and measure == "ece" and not scatters:
            return unless_copies(ece_difference(samples, alpha), first.models[name][0], first.models[reference][0])
        # Labels that are missing from different rows number them differently. A mean of their limits is still safe.
        is_whole = self._has_every_label and len({sample.n_places for sample in samples}) == 1
        sets = [self.labels] if is_whole else [[label] for label in self.labels]
        ends = np.mean([_row_limits(labels, name, reference, alpha, measure) for labels in sets], axis=0).tolist()
        # Runs that cannot be matched may still be of the same rows, whose noise then does not average out.
        stretch = (
            math.sqrt(max(len(mine.values), len(theirs.values))) if first.is_unmatched or self._is_unmatched else 1.0
        )
        low, high = widened(ends[:2], ends[2:], run_reach(scatters, alpha), stretch)
        most = {"brier": 2, "nll": math.inf}.get(measure, 1)
        return Difference(value, max(low, -most), min(high, most))

    def _scatters(self, name: str, reference: str, measure: str) -> list[Scatter]:
        """Of the independent terms of a difference. A lone run is taken to vary as the model that varies most does."""
        every = {own: getattr(model, measure).values for own, model in self.summaries.items()}
        mine, theirs = every[name], every[reference]
        if self.labels[0].are_folds(name, reference):
            return [Scatter.of(np.subtract(mine, theirs).tolist())]
        if min(len(mine), len(theirs)) > 1:
            return [Scatter.of(mine), Scatter.of(theirs)]
        known = [own for values in every.values() if len(values) > 1 and (own := Scatter.of(values)).variance >= 0]
        return [max(known)._replace(runs=1 / (1 / len(mine) + 1 / len(theirs)))] if known else []

    def group_differences(self, reference: str, alpha: float) -> dict[str, dict[str, Difference]]:
        """For each other model, the difference in ECE in each group that both have. All the intervals hold together."""
        shared = {
            name: [group for group in model.groups if group in self.summaries[reference].groups]
            for name, model in self.summaries.items()
            if name != reference
        }
        if not (count := sum(map(len, shared.values()))):
            return {}
        rows = {name: [[group_rows(part.by) for part in run] for run in runs] for name, runs in self.models.items()}
        found: dict[str, dict[str, Difference]] = {name: {} for name in shared}
        for group in self.summaries[reference].groups:
            within = self._within(group, rows)
            for name in within.summaries.keys() - {reference}:
                mine, theirs = within.summaries[name], within.summaries[reference]
                is_judged = min(mine.n, theirs.n) >= LEAST_ROWS and name in within.models and reference in within.models
                found[name][group] = (
                    within.difference(name, reference, alpha / count)
                    if is_judged
                    else Difference(mine.ece.mean - theirs.ece.mean, None, None)
                )
        return found

    def _within(self, group: str, rows: Mapping[str, list[list[dict[str, Array]]]]) -> "Contrasts":
        """A model is among its `models` only if each run that has the group has it for every label."""
        summaries = {name: model.groups[group] for name, model in self.summaries.items() if group in model.groups}
        models, taken = dict[str, list[list[Predictions]]](), list[Array]()
        for name in (name for name, summary in summaries.items() if summary.n >= LEAST_ROWS):
            runs = [
                [as_confidence(part, groups[group]) for part, groups in zip(run, own, strict=True)]
                for run, own in zip(self.models[name], rows[name], strict=True)
                if all(group in groups for groups in own)
            ]
            models |= {name: runs} if len(runs) == summaries[name].runs else {}
            taken += [own[0][group] for own in rows[name] if group in own[0]]
        pairing, paired = self.labels[0].pairing, False if self.paired is False else None
        if pairing == "row" and _are_equal(taken):
            paired = True
        elif pairing in ("row", "none") and all(model.runs == 1 for model in summaries.values()):
            paired = False
        within = Contrasts(models, summaries, self.binning, paired)
        # A group's own rows cannot show these.
        within._has_every_label, within._is_unmatched = self._has_every_label, self.labels[0].is_unmatched
        return within


def _are_equal(arrays: Iterable[Array]) -> bool:
    return len({array.tobytes() for array in arrays}) == 1


def _row_limits(labels: Sequence[MatchedRuns], name: str, reference: str, alpha: float, measure: str) -> list[float]:
    """The limits of a difference between these very runs, and the same with no allowance for chance."""
    terms = [
        (sample, run, sign / len(label.models[own]) / len(labels))
        for label in labels
        for own, sign in ((name, 1), (reference, -1))
        for sample, run in zip(label.samples[own], label.models[own], strict=True)
    ]
    samples, runs, factors = zip(*terms, strict=True)
    if measure == "ece":
        return [*ece_contrast(samples, factors, alpha)[1:], *ece_contrast(samples, factors, 1)[1:]]
    per_row = [_PER_ROW[measure](run) for run in runs]
    value, low, high = mean_interval(samples, per_row, factors, alpha, step=measure == "accuracy")
    return [low, high, value, value]
