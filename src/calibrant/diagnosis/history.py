"""What a monitor remembers: its settings and each period's totals, and the file that keeps them between runs."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.paths import replacing
from calibrant._base.saved import SavedFormat
from calibrant._base.types import PathLike
from calibrant._base.wording import quoted, reason_of
from calibrant.diagnosis.periods import SKETCHED, PeriodTotals, in_order
from calibrant.stats.binning import Binning
from calibrant.stats.clusters import ClusterSums
from calibrant.stats.sample import Sample
from calibrant.stats.totals import BinTotals

FORMAT = SavedFormat("monitor-state", 1, "delete it and read all the periods again")
Overlap = Literal["auto", "add", "replace"]
_LOCK_SECONDS, _START_BYTES = 600, 512
_TELLING = 8  # So many untied scores do not all turn up in other rows by chance.


class Part(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The rows of one period that one run read. docs/monitor.md describes the fields."""

    n: int = 0
    waiting: int = 0
    sums: list[float] = []
    heaviest: float = 0.0
    products: list[float] = []
    interval: tuple[float, float] | None = None
    digest: str = "0"
    scores: str = "0"
    awaited: str = "0"
    sketch: dict[str, int] = {}
    run: str = ""

    @classmethod
    def of(cls, own: PeriodTotals, binning: Binning, confidence_level: float, run: str) -> "Part":
        part = cls(0, own.waiting, sketch={f"{key:x}": count for key, count in own.print.sketch.items()}, run=run)
        part.digest, part.scores, part.awaited = (f"{total:x}" for total in own.print[:3])
        if own.sums is None:
            return part
        totals = BinTotals(binning.fixed_edges, own.sums)
        part.n, part.sums, part.heaviest = int(totals.rows.sum()), own.sums.ravel().tolist(), own.heaviest
        if own.units is not None and len(own.units.keys) < part.n:  # Clusters of one row each are independent rows.
            sums = own.units.sums
            weights = sums[:, -2:].sum(axis=1)
            part.heaviest, part.products = float(weights.max()), (sums.T @ sums).ravel().tolist()
            sample = Sample(binning, totals, ClusterSums.of(totals, sums[:, :-2], weights / weights.sum()))
            if sample.has_interval:
                part.interval = tuple(sample.ece_interval(confidence_level).tolist())
        return part


class History(msgspec.Struct, forbid_unknown_fields=True):
    """`runs` has the hashed names of the files behind the parts."""

    schema: str
    settings: dict[str, Any]
    periods: dict[str, list[Part]] = {}
    runs: dict[str, list[str]] = {}

    @property
    def binning(self) -> Binning:
        return Binning(**self.settings["bins"])

    def agree(self, settings: dict[str, Any]) -> None:
        """Refuse other settings than those kept. One that a run cannot tell is not compared."""
        for name, given in msgspec.json.decode(msgspec.json.encode(settings)).items():
            if (kept := self.settings.setdefault(name, given)) != given:
                words = [str(Binning(**own)) if name == "bins" else quoted(own) for own in (kept, given)]
                problem = f"the state was kept with other settings ({name}: {words[0]}, and now {words[1]})"
                raise InputError(problem, "Use the same ones, or start a new state file.")

    def add(self, name: str, new: Part, files: list[str], on_overlap: Overlap) -> None:
        """Keep a part, in place of those whose rows it holds again."""
        parts = self.periods.get(name, [])
        if any(_are_same(new, own) for own in [*([part] for part in parts if on_overlap != "replace"), parts] if own):
            return
        if on_overlap != "auto":
            self.periods[name] = [*parts, new] if on_overlap == "add" else [new]
            return
        lagging = next((old for old in parts if old.n and old.awaited == new.scores), None)
        if lagging is not None and not new.waiting:
            lagging.waiting, lagging.awaited = 0, "0"  # These are just the rows that it waited for.
            parts.append(new)
            return
        found = [_relation(new, old, _share_a_file(files, self.runs.get(old.run, []))) for old in parts]
        if "unclear" in found or ("within" in found and "holds" in found):
            remedy = (
                f"Pass {option('on_overlap', 'replace')} if they are all of its rows, "
                f"or {option('on_overlap', 'add')} if they are further ones."
            )
            raise InputError(f"the period {quoted(name)} has come before, and some of these rows may have too", remedy)
        others = [old for old, how in zip(parts, found, strict=True) if how == "apart"]
        is_stale = new.n + sum(old.n for old in others) < sum(old.n for old in parts)
        if not ("within" in found or is_stale):
            self.periods[name] = [*others, new]


def _are_same(new: Part, parts: list[Part]) -> bool:
    each = np.array([(int(part.digest, 16), int(part.awaited, 16)) for part in (new, *parts)], np.uint64)
    return bool((each[0] == each[1:].sum(axis=0)).all())


def _relation(new: Part, old: Part, share_a_file: bool | None) -> Literal["holds", "within", "apart", "unclear"]:
    """How new rows stand to earlier ones. Their scores tell, or else their files. Labels may come or be mended."""
    mine, theirs = ({int(key, 16): count for key, count in part.sketch.items()} for part in (new, old))
    last = min(max(own) if len(own) == SKETCHED else 2**64 for own in (mine, theirs))
    counts = np.array([(mine.get(key, 0), theirs.get(key, 0)) for key in mine.keys() | theirs.keys() if key <= last])
    shared, ties = counts.min(axis=1).sum(), (counts - 1).clip(min=0).sum()
    is_untied, growth = 4 * ties <= counts.sum(), new.n + new.waiting - old.n - old.waiting
    holds, is_within = shared == counts[:, 1].sum() and growth >= 0, shared == counts[:, 0].sum() and growth <= 0
    is_telling = is_untied and shared >= (_TELLING if ties else 1)
    is_relabelled = new.scores == old.scores and (new.n != old.n or len(mine) >= _TELLING)
    if is_relabelled or (holds and (is_telling or share_a_file)):
        return "holds"
    if is_within and is_telling:
        return "unclear" if old.waiting and new.n else "within"
    if is_untied and not (holds or is_within):
        return "apart" if shared <= 2 + 4 * ties else "unclear"
    return "apart" if share_a_file is False or (share_a_file is None and not (holds or is_within)) else "unclear"


def _share_a_file(files: list[str], others: list[str]) -> bool | None:
    """None where that is not known, as where a file of the same name has been written afresh."""
    if not set(files).isdisjoint(others):
        return True
    mine, theirs = ({key.partition(":")[0] for key in own} for own in (files, others))
    return False if mine and theirs and mine.isdisjoint(theirs) else None


def file_keys(paths: Iterable[Path]) -> list[str]:
    """A hash of each path, which may name a person, and one of the file's start, which appending leaves alone."""
    keys = set()
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            keys.add(f"{short_hash(os.fsencode(path.resolve()))}:{short_hash(file.read(_START_BYTES))}")
    return sorted(keys)


def short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def load_history(path: PathLike) -> History:
    return FORMAT.load(path, _decoded)


def _decoded(text: bytes) -> History:
    sealed = msgspec.json.decode(text, type=dict[str, Any])
    if sealed.pop("checksum", None) != short_hash(msgspec.json.encode(sealed)):
        raise ValueError("its checksum does not match")
    return msgspec.convert(sealed, History)


def _encoded(history: History) -> bytes:
    used = {part.run for parts in history.periods.values() for part in parts}
    history.runs = {run: files for run, files in history.runs.items() if files and run in used}
    history.periods = {name: history.periods[name] for name in in_order(history.periods)}
    plain = msgspec.to_builtins(history)
    return msgspec.json.encode(plain | {"checksum": short_hash(msgspec.json.encode(plain))}) + b"\n"


def kept_history(path: PathLike | None, settings: dict[str, Any]) -> History:
    """What the file holds, if it is there and has these settings."""
    is_kept = path is not None and Path(path).expanduser().exists()
    history = load_history(path) if path is not None and is_kept else History(FORMAT.schema, {})
    try:
        history.agree(settings)
    except InputError as error:
        raise error.at(str(path)) from None
    return history


@contextmanager
def updating(path: PathLike | None, settings: dict[str, Any]) -> Iterator[History]:
    """The history, under a lock that a crash releases. It is saved, whole or not at all, if the block succeeds."""
    if path is None:
        yield kept_history(None, settings)
        return
    from filelock import FileLock

    target = Path(path).expanduser().resolve()
    try:
        if not target.parent.is_dir():
            raise InputError("its folder does not exist", "Create it first.", place=str(path))
        lock = FileLock(target.with_name(f".{target.name}.lock")).acquire(_LOCK_SECONDS)
    except OSError as error:
        raise InputError(f"it cannot be locked ({reason_of(error)})", place=str(path)) from None
    with lock:
        yield (history := kept_history(path, settings))
        text = _encoded(history)
        if not target.exists() or target.read_bytes() != text:
            with replacing(path) as scratch, scratch.open("wb") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
