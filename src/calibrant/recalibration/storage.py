"""A calibrator as JSON and back. docs/calibrator-format.md is the specification."""

import dataclasses
import json
import math
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct, convert, structs

from calibrant._base.errors import InputError
from calibrant._base.saved import SavedFormat
from calibrant._base.types import Kind, View
from calibrant._base.wording import quoted
from calibrant._version import __version__
from calibrant.recalibration.maps import Map
from calibrant.recalibration.methods import METHODS, Candidate
from calibrant.recalibration.offsets import GroupOffsets
from calibrant.stats.binning import MOST_BINS

if TYPE_CHECKING:
    from calibrant.recalibration.calibrator import Calibrator


CALIBRATOR_FORMAT = SavedFormat("calibrator", 2, "fit again")
_WITHOUT_GROUPS = CALIBRATOR_FORMAT._replace(version=1).schema  # Such a file still opens in every release.

_IF_SET = "columns", "reading", "is_default", "effective_n"  # Written only where they say something.
_Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Weight = Annotated[float, Meta(gt=-1e100, lt=1e100)]  # No fit comes near, and sums of products cannot overflow.
_Count = Annotated[int, Meta(ge=1, lt=2**62)]


class _Input(Struct):
    kind: Kind
    view: Literal[View, "multi-label"]
    n_classes: _Count
    classes: tuple[str | bool | int | _Finite, ...] | None
    positive_column: Literal[0, 1] | None
    source: str | None = None
    columns: tuple[str, ...] = ()
    reading: dict[Literal["tokens", "choices", "scale", "statement"], str | _Finite] = {}


class _Candidate(Struct):
    method: str
    nll: _Finite | None
    skipped: str | None


class _Fit(Struct):
    n: _Count
    class_shares: tuple[Annotated[float, Meta(ge=0, le=1)], ...]
    fingerprint: str | None
    n_bins: Annotated[int, Meta(ge=1, le=MOST_BINS)] | None
    notes: tuple[str, ...]
    selection: tuple[_Candidate, ...]
    is_default: bool = False
    effective_n: Annotated[float, Meta(gt=0, lt=2**62)] | None = None


class _File(Struct):
    schema: str
    method: str
    input: _Input
    parameters: dict[str, Any]
    labels: list[Any]
    fit: _Fit
    groups: Any = None


def _name(value: object) -> object:
    return value if isinstance(value, (str, int)) or (isinstance(value, float) and math.isfinite(value)) else str(value)


def calibrator_to_dict(calibrator: "Calibrator") -> dict[str, Any]:
    given, fit = (
        {name: value for name in part.__struct_fields__ if (value := getattr(calibrator, name)) or name not in _IF_SET}
        for part in (_Input, _Fit)
    )
    selection = [vars(c) | {"nll": None if c.nll == math.inf else c.nll} for c in calibrator.selection]
    return {
        "schema": _WITHOUT_GROUPS if calibrator.groups is None else CALIBRATOR_FORMAT.schema,
        "version": __version__,
        "method": calibrator.method,
        "input": given | {name: list(map(_name, given[name])) for name in ("classes", "columns") if given.get(name)},
        "parameters": {name: np.asarray(value).tolist() for name, value in calibrator.parameters.items()},
        **({} if calibrator.groups is None else {"groups": calibrator.groups.to_dict()}),
        "labels": [calibrator_to_dict(part) for part in calibrator.labels.values()],
        "fit": fit | {"class_shares": list(fit["class_shares"]), "notes": list(fit["notes"]), "selection": selection},
    }


def as_text(data: Any, indent: str = "\n") -> str:
    """Indented, with each list of numbers or names on one line."""
    deeper = indent + "  "
    if data and isinstance(data, dict):
        return f"{{{','.join(f'{deeper}{json.dumps(k)}: {as_text(v, deeper)}' for k, v in data.items())}{indent}}}"
    if data and isinstance(data, list) and isinstance(data[0], (dict, list)):
        return f"[{','.join(deeper + as_text(item, deeper) for item in data)}{indent}]"
    return json.dumps(data, allow_nan=False)


def _file(data: Any) -> _File:
    CALIBRATOR_FORMAT.check(data.get("schema") if isinstance(data, dict) else None)
    try:
        file = convert(data, _File)
    except ValueError as error:
        raise CALIBRATOR_FORMAT.damaged(str(error)) from None
    given, count, names = file.input, file.input.n_classes, file.input.classes
    has_labels = given.view == "multi-label"
    if file.method not in METHODS and not (has_labels and file.method == "auto"):
        raise InputError(f"its method, {quoted(file.method)}, is not one that this release knows", "Upgrade Calibrant.")
    agreements = {
        "kind": (given.kind == "confidence") == (given.view == "confidence"),
        "n_classes": has_labels or (count >= 2 if given.view == "top-label" else count == 2),
        "classes": not has_labels if names is None else len(names) == len(set(map(str, names))) == count,
        "positive_column": given.positive_column is None or given.view == "positive-class",
        "columns": not given.columns or len(given.columns) == len(set(given.columns)) == count,
        "labels": len(file.labels) == count * has_labels,
        "groups": (file.groups is None) == (file.schema == _WITHOUT_GROUPS) and not (has_labels and file.groups),
        "class_shares": len(file.fit.class_shares) == count * (not has_labels),
        "selection": all(row.method in METHODS for row in file.fit.selection),
    }
    for part, agrees in agreements.items():
        if not agrees:
            raise CALIBRATOR_FORMAT.damaged(f"{quoted(part)} does not agree with the rest")
    return file


def calibrator_from_dict(make: "type[Calibrator]", data: Any) -> "Calibrator":
    def built(file: _File, labels: list["Calibrator"]) -> "Calibrator":
        # JSON has no infinity, so an infinite NLL was written as null.
        selection = tuple(
            Candidate(row.method, math.inf if row.nll is None and not row.skipped else row.nll, row.skipped)
            for row in file.fit.selection
        )
        fields: dict[str, Any] = structs.asdict(file.input) | structs.asdict(file.fit) | {"selection": selection}
        return make(
            method=file.method,
            **fields,
            labels=dict(zip(map(str, file.input.classes or ()), labels, strict=False)),
            groups=None if file.groups is None else _groups(file.groups),
            _map=_map(METHODS["none" if labels else file.method], file.parameters, file.input.n_classes),
        )

    whole = _file(data)
    parts = [_file(part) for part in whole.labels]
    if any(
        (part.input.view, part.input.kind, part.groups) != ("positive-class", whole.input.kind, None) for part in parts
    ):
        raise CALIBRATOR_FORMAT.damaged("'labels' does not agree with the rest")
    return built(whole, [built(part, []) for part in parts])


def _groups(data: Any) -> GroupOffsets:
    try:
        return GroupOffsets.from_dict(data)
    except ValueError as error:
        raise CALIBRATOR_FORMAT.damaged(f"'groups': {error}") from None


def _map(family: type[Map], parameters: dict[str, Any], n_classes: int) -> Map:
    def parameter(name: str) -> Any:
        value = parameters[name]
        if not isinstance(value, list):
            return convert(value, _Finite | None if name in ("temperature", "limit") else _Weight)
        return np.array(convert(value, list[list[_Weight]] if value and isinstance(value[0], list) else list[_Weight]))

    with suppress(KeyError, ValueError):  # Missing, of the wrong type, or in rows of uneven length.
        if (fitted := family(*(parameter(entry.name) for entry in dataclasses.fields(family)))).is_valid(n_classes):
            return fitted
    raise CALIBRATOR_FORMAT.damaged("'parameters' is missing or not valid")
