"""What a table's columns are, and what their cells mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from calibrant._base.types import Kind
from calibrant.data.design import IdTally
from calibrant.data.names import cluster_candidates

if TYPE_CHECKING:
    from calibrant.data.grouping import Grouping

Role = Literal["label", "correct", "predicted", "weight", "mask", "id", "by", "cluster", "time", "trials"]
MOST_GROUPS = 30_000
FEW_GROUPS = 300  # Among more names, as among ids, letter case may tell two apart.
_MOST_LABELS = 1000  # How labels are read turns on whether there are few.


@dataclass(frozen=True)
class ScoreColumns:
    """The score columns in class order, and the class that each one's name gives, if they do."""

    kind: Kind
    names: list[str]
    classes: list[str] | None

    @property
    def lone_class(self) -> str | None:
        """The class in the name of the only score column."""
        return self.classes[0] if self.classes and len(self.names) == 1 else None


@dataclass(frozen=True)
class Chosen:
    """The columns that fill one role, and whether they are in the file of labels."""

    names: list[str]
    is_apart: bool = False


class Vocabulary(NamedTuple):
    """The distinct cells of a column, as far as they bear on how the others are read.

    It is settled by one word among groups or among the labels of named classes, or by more cells than could matter.
    """

    cells: tuple[str, ...] = ()
    is_settled: bool = False

    def joined(self, other: "Vocabulary", most: int) -> "Vocabulary":
        if self.is_settled:
            return self
        cells = tuple(dict.fromkeys(self.cells + other.cells))
        return other if other.is_settled else Vocabulary(cells[:most], len(cells) > most)


@dataclass(frozen=True)
class Contents:
    """What a table's cells show that bears on how each one is read. Those of pieces add up to the whole table's.

    Attributes:
        vocabularies: By role. They tell which label is the positive class, and whether a group "1.10" is a number.
        keys: The classes that mappings of scores name, in the order in which they come.
        lengths: The shortest and the longest list of scores.
        has_percent: Whether any score has a % sign.
        ids: Whether each id column repeats.
        groups: The first names of groups.
        respelt: The same, if two of them differ in letter case alone. Only then does one bear on another.
        factors: The contents of each column of groups.
    """

    vocabularies: Mapping[Role, Vocabulary] = field(default_factory=dict)
    keys: tuple[str, ...] = ()
    lengths: tuple[int, ...] = ()
    has_percent: bool = False
    ids: Mapping[str, IdTally] = field(default_factory=dict, compare=False)
    groups: tuple[str, ...] = field(default=(), compare=False)
    respelt: tuple[str, ...] = ()
    factors: Mapping[str, "Contents"] = field(default_factory=dict)

    def __add__(self, other: "Contents") -> "Contents":
        vocabularies, ids, lengths = dict(self.vocabularies), dict(self.ids), self.lengths + other.lengths
        for role, cells in other.vocabularies.items():
            most = MOST_GROUPS if role == "by" else _MOST_LABELS
            vocabularies[role] = vocabularies.get(role, Vocabulary()).joined(cells, most)
        for name, tally in other.ids.items():
            ids[name] = ids.get(name, IdTally()) + tally
        keys, extremes = tuple(dict.fromkeys(self.keys + other.keys)), (min(lengths), max(lengths)) if lengths else ()
        groups = tuple(dict.fromkeys(self.groups + other.groups))[: 2 * FEW_GROUPS]
        respelt = groups if len(set(map(str.lower, groups))) < len(groups) else ()
        factors = {**self.factors, **{n: self.factors.get(n, Contents()) + own for n, own in other.factors.items()}}
        has_percent = self.has_percent or other.has_percent
        return Contents(vocabularies, keys, extremes, has_percent, ids, groups, respelt, factors)

    def cells(self, role: Role) -> tuple[str, ...]:
        return self.vocabularies.get(role, Vocabulary()).cells

    def group_cells(self, column: str) -> tuple[str, ...]:
        own = self.factors.get(column, Contents())
        return own.cells("by") + own.respelt


@dataclass(frozen=True)
class Schema:
    """How a table is read: whole, or one piece at a time.

    Attributes:
        join: The ids that match the rows of the files of scores and of labels, in each.
        usual_ids: The columns that may identify rows.
        shared: With no join, other columns that both files have, which show whether their rows are in step.
        is_independent: Whether the user said that rows are, whatever repeats.
        contents: What the cells show. A piece is read by those of the whole table.
        repeated_id: The id column that gives the clusters.
        units: The columns of patients, users and the like, in the file of scores and in any file of labels.
        witness: A column that has no role but shows what the scores are: the predicted class, or each score's class.
        pointer: A note for a table that seems to hold censored follow-up, and is not read so.
        has_spare_column: Whether the file of scores has a column that is not read.
        grouping: How the columns of groups make them.
        features: Other columns to keep, in each file; and `named_features`, those that were asked for by name.
    """

    scores: ScoreColumns
    roles: dict[Role, Chosen]
    join: tuple[str, str] | None
    usual_ids: list[str]
    shared: list[tuple[str, str]]
    is_independent: bool = False
    contents: Contents = field(default_factory=Contents)
    repeated_id: str | None = None
    units: tuple[Sequence[str], Sequence[str]] = (), ()
    witness: str | None = None
    pointer: str | None = None
    has_spare_column: bool = False
    grouping: "Grouping | None" = None
    features: tuple[Sequence[str], Sequence[str]] = (), ()
    named_features: Sequence[str] = ()

    @property
    def id_columns(self) -> list[str]:
        return self.roles["id"].names if "id" in self.roles else self.usual_ids

    def by_role(self) -> dict[str, str | list[str]]:
        """The columns that are read, for a report to name."""
        found: dict[str, str | list[str]] = {self.scores.kind: self.scores.names}
        found |= {
            role: chosen.names if len(chosen.names) > 1 else chosen.names[0] for role, chosen in self.roles.items()
        }
        return found | ({} if self.repeated_id is None else {"cluster": self.repeated_id})

    @property
    def cluster_candidates(self) -> list[str]:
        is_settled = self.is_independent or "cluster" in self.roles
        return [] if is_settled else cluster_candidates([*self.units[0], *self.id_columns])

    def having_seen(self, contents: Contents) -> "Schema":
        """This schema, told the contents of some rows. Ids are judged by these rows alone, which may be seen again."""
        repeated = (name for name in self.cluster_candidates if contents.ids.get(name, IdTally()).are_clusters)
        return replace(
            self, contents=replace(self.contents + contents, ids={}), repeated_id=next(repeated, self.repeated_id)
        )

    def columns(self, apart: bool) -> tuple[list[str], set[str]]:
        """What to load from the file of scores or of labels, and which of those columns may be parsed as numbers."""
        roles = {role: chosen.names for role, chosen in self.roles.items() if chosen.is_apart == apart}
        keys = [name for role, names in roles.items() if role in ("id", "by", "cluster") for name in names]
        keys += [pair[apart] for pair in ([self.join] if self.join else self.shared)]
        keys += [*self.units[apart], *([] if apart else self.usual_ids)]
        names = ([] if apart else self.scores.names) + [name for names in roles.values() for name in names]
        names += [self.witness] if self.witness and not apart else []
        return list(dict.fromkeys([*names, *keys, *self.features[apart]])), set(names) - set(keys)
