"""Any saved object, opened by the name of its schema."""

import pkgutil
from typing import Any

from calibrant._base.errors import InputError
from calibrant._base.saved import SavedFormat
from calibrant._base.types import PathLike
from calibrant._base.wording import listed

# By the kind in the schema's name. Each takes a path, and checks the version itself.
_LOADERS = {
    "calibrator": "recalibration.calibrator:load_calibrator",
    "score-calibrator": "recalibration.scores:load_score_calibrator",
    "rule": "selective.rule:load_rule",
    "sets": "selective.sets:load_sets",
    "monitor-state": "diagnosis.monitor:load_monitor",
    "accumulator": "streaming.accumulator:Accumulator.load",
}


def load(path: PathLike) -> Any:
    """Open whatever a `save` method or a command's `-o` wrote. The file holds data only; nothing in it is run.

    Returns:
        The object, such as a `Calibrator`, which gives exactly the outputs that it gave when it was saved.

    >>> from calibrant import fit_calibrator
    >>> fit_calibrator([1, 0, 1], [0.9, 0.2, 0.1], method="isotonic").save("calibrator.json")
    >>> load("calibrator.json").method
    'isotonic'
    """
    kind = SavedFormat("file", 1, "save it again").kind_in(path)
    if kind not in _LOADERS:
        problem = f"it is none of the things that are saved ({listed(_LOADERS, 10)})"
        raise InputError(problem, "Give a file that `save` or `-o` wrote.", place=str(path))
    return pkgutil.resolve_name(f"calibrant.{_LOADERS[kind]}")(path)
