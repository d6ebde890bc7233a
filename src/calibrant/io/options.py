"""What a file's columns are. One list serves `cb.read` and every command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from calibrant._base.errors import InputError, option
from calibrant.io.log_options import LogOptions

WHERE_LOGS_ARE_READ = "An evaluation log is read if it has a known layout, or with --reply, --samples or --logprobs."


@dataclass(frozen=True, kw_only=True)
class ReadOptions(LogOptions):
    """How to read a file of predictions.

    Attributes:
        label: The column of true labels; or one column per label, named as for --probs.
        probs: The probabilities: a column, a comma list, a glob such as 'p_*', or a column of lists or mappings.
        logits: The logits or log-probabilities, named in the same way.
        confidence: The column of the confidence in each answer.
        score: In place of a confidence, the column of a ranking on any scale, in which higher is surer.
        uncertainty: The same where lower is surer, such as an entropy.
        correct: The column that says whether each answer was right.
        predicted: The column of predicted labels, compared with the true ones in place of --correct.
        label_file: A second file that holds the labels, matched by id or else row for row; scans' folder; COCO truth.
        kind: What the scores are, for a bare array or a column whose name does not say.
        classes: Each score column's label, in order, as a comma list.
        pos_label: The positive class, where there are two. With --correct, the one word that means right.
        view: Two columns are viewed as the positive class's probability, unless this is top-label.
        neg_label: Every spelling of the negative class, as a comma list. --pos-label may then be a list too.
        absent_label: The label of the ids that --label-file lacks, such as 0 where it lists only the events.
        ignore_index: Leave out rows with this label, or with any in a comma list, and count them.
        weight: The column of sampling weights.
        id: The column that identifies each row.
        by: Groups to report one by one: a column; several, as in site,sex; bands, as in age:4 or age:50/65/80;
            periods, as in time:day (hour, week, month, year); or 'case' for each image or sequence.
        sites: The column of groups that are a sample of places, such as hospitals: as --by, but also pooled.
        cluster: The column that makes rows dependent, such as a patient; 'none' if they are independent.
        multilabel: Each score is the probability of its own yes-or-no label.
        class_axis: The axis of classes in images or sequences, from 0; 'none' for one score per position.
        time: The column of follow-up times. The label is then 0 if censored, 1 for the event, 2 if competing.
        horizon: The time that the risks are for, in the units of --time.
        votes: In place of --label, the raters' votes for each class, named as for --probs.
        raters: In place of --label, a column for each rater's label, named as for --probs.
        trials: The column of trials, where the label counts the events among them.
        member_axis: The scores' axis of ensemble members, from 0: 1 if each has a column; 'files' if each has a file.
        mask: The column, or the array file, that is true where to measure; for scans, a folder of them.
        min_score: Measure only the detections, or the voxels, whose score for the foreground is at least this.
        iou: The least overlap at which a COCO detection hits a true box; 0.5 unless given.
        sheet: The sheet of a workbook.
        percent: The scores run from 0 to 100.
        renormalise: Divide each row's probabilities by their sum.
        drop_missing: Leave out rows with a missing value, and count them.
    """

    label: str | None = None
    probs: str | None = None
    logits: str | None = None
    confidence: str | None = None
    score: str | None = None
    uncertainty: str | None = None
    correct: str | None = None
    predicted: str | None = None
    label_file: Path | None = None
    kind: Literal["probs", "logits", "confidence"] | None = None
    classes: str | None = None
    pos_label: str | None = None
    view: Literal["top-label", "positive-class"] | None = None
    neg_label: str | None = None
    absent_label: str | None = None
    ignore_index: str | None = None
    weight: str | None = None
    id: str | None = None
    by: str | None = None
    sites: str | None = None
    cluster: str | None = None
    multilabel: bool = False
    class_axis: str | None = None
    time: str | None = None
    horizon: float | None = None
    votes: str | None = None
    raters: str | None = None
    trials: str | None = None
    member_axis: str | None = None
    mask: str | None = None
    min_score: float | None = None
    iou: float | None = None
    sheet: str | None = None
    percent: bool = False
    renormalise: bool = False
    drop_missing: bool = False
    awaits_labels: ClassVar[bool] = False  # Whether a missing label may yet come, and so is no fault.

    def __post_init__(self) -> None:
        if self.sites is not None:
            if self.by not in (None, self.sites):
                raise InputError("the sites are the groups", f"Leave out {option('by')}.", argument="sites")
            object.__setattr__(self, "by", self.sites)

    @property
    def score_kind(self) -> Literal["score", "uncertainty"] | None:
        """Which of the options for a score on any scale is given, if either is."""
        return "score" if self.score else "uncertainty" if self.uncertainty else None

    @property
    def outcome_option(self) -> str | None:
        """The first that is given of the options that make other rows of a table's own."""
        names = "time", "horizon", "votes", "raters", "trials", "member_axis"
        return next((name for name in names if getattr(self, name) is not None), None)


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(ReadOptions):
    """How to read predictions together with other columns, which `features` names as a list of names or patterns."""

    features: str | Sequence[str]
