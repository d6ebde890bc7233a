"""Saved calibrators: old files keep their meaning, the documented formulas give it, and damage is refused."""

import copy
import json
import pickle
import re
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit, logit, softmax

import calibrant as cb
from calibrant.recalibration.methods import METHODS

SAVED = Path(__file__).parents[1] / "fixtures" / "calibrators"
LOGITS = np.array([[2.0, 0.5, -1], [-3, 9, 8.5], [0.2, 0.1, 0.3], [0, -40, 4]])
PROBS = np.array([0.001, 0.12, 0.35, 0.5, 0.77, 0.98])


def by_the_documentation(method, q):
    """docs/calibrator-format.md, with nothing from the package."""
    q = {name: np.array(value) for name, value in q.items()}
    p = PROBS
    if "temperature" in q:
        tempered = softmax(LOGITS / q["temperature"], axis=1)
        x = np.log((1 - q.get("smoothing", 0)) * tempered + q.get("smoothing", 0) / 3)
    return {
        "none": lambda: softmax(LOGITS, axis=1),
        "temperature": lambda: tempered,
        "ensemble-temperature": lambda: np.tensordot(
            q["mixture"], [tempered, softmax(LOGITS, axis=1), x * 0 + 1 / 3], 1
        ),
        "vector": lambda: softmax(q["weight"] * x + q["bias"], axis=1),
        "matrix": lambda: softmax(x @ q["weight"].T + q["bias"], axis=1),
        "platt": lambda: expit(q["slope"] * logit(p) + q["intercept"]),
        "intercept": lambda: expit(logit(p) + q["intercept"]),
        "centred-isotonic": lambda: np.interp(p, q["knots"], q["values"]),
        "beta": lambda: expit(q["a"] * np.log(p) - q["b"] * np.log(1 - p) + q["c"]),
        "isotonic": lambda: np.interp(p, q["knots"], q["values"]),
        "histogram": lambda: q["values"][(q["edges"] < p[:, None]).sum(axis=1)],
        "scaling-binning": lambda: q["values"][(q["edges"] < p[:, None]).sum(axis=1)],
        "venn-abers": lambda: (
            (high := q["high"][(q["high_edges"] < p[:, None]).sum(axis=1)])
            / (1 - q["low"][(q["low_edges"] <= p[:, None]).sum(axis=1)] + high)
        ),
    }[method]()


def saved(name):
    return json.loads((SAVED / f"{name}.json").read_text())


def outputs(calibrator):
    if calibrator.kind == "logits":
        return calibrator.predict_proba(logits=LOGITS)
    return calibrator.predict_proba(np.column_stack([PROBS, PROBS]) if calibrator.labels else PROBS)


@pytest.mark.parametrize("method", METHODS)
def test_a_file_of_the_first_format_means_what_is_documented(method):
    calibrator = cb.load_calibrator(SAVED / f"{method}.json")
    assert calibrator.method == method
    assert outputs(calibrator) == approx(by_the_documentation(method, saved(method)["parameters"]), rel=1e-12)
    again = calibrator.to_dict()
    assert again["input"].pop("source") is None
    assert again | {"version": None} == saved(method) | {"version": None}


def test_a_file_with_the_optional_keys_keeps_them():
    calibrator = cb.load_calibrator(SAVED / "named-columns.json")
    assert calibrator.to_dict() | {"version": None} == saved("named-columns") | {"version": None}
    assert calibrator.columns == ("cat", "dog", "emu") and calibrator.is_default and calibrator.effective_n < 200
    assert outputs(calibrator) == approx(by_the_documentation("temperature", saved("named-columns")["parameters"]))


def test_a_multi_label_file_holds_a_calibrator_per_label():
    wanted = [by_the_documentation(part["method"], part["parameters"]) for part in saved("multi-label")["labels"]]
    assert outputs(cb.load_calibrator(SAVED / "multi-label.json")) == approx(np.column_stack(wanted), rel=1e-12)


def places(data, path=()):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data[:1]) if isinstance(data, list) else []:
        yield (*path, key)
        yield from places(value, (*path, key))


@pytest.mark.parametrize("name", [*METHODS, "multi-label"])
def test_any_damaged_field_is_refused_or_harmless(name):
    original, refused = saved(name), 0
    for *parents, key in places(original):
        for value in ["remove", None, "x", -1, 0, [], [[1], [1, 2]], {}, True, float("nan"), 10**400]:
            part = data = copy.deepcopy(original)
            for parent in parents:
                part = part[parent]
            part.pop(key) if value == "remove" else part.__setitem__(key, value)
            try:
                calibrator = cb.Calibrator.from_dict(data)
            except cb.InputError:
                refused += 1
                continue
            out = outputs(calibrator)
            assert ((out > 0) & (out < 1)).all() and str(calibrator) and calibrator.to_dict()
    assert refused > 100


@pytest.mark.parametrize("name", [*METHODS, "multi-label"])
def test_random_damage_is_refused_or_harmless(name, tmp_path):
    loaded = fuzz(name, 150, tmp_path / "damaged.json")
    assert 5 < loaded < 145


ODD_NUMBERS = "0", "-0.0", "1", "-1", "2", "0.5", "5e-324", "1e-300", "9e99", "-9e99", "1e308", "-1e308", "1e999"
ODD_VALUES = "NaN", "-Infinity", "9" * 5_000, "null", "true", '"\\ud800"', '"\\u001b[2J"', "[]", "[[]]", "{}"
ODD_VALUES += "[" * 50_000, '{"labels":[' * 300 + "]}" * 300, '"confidence"', '"top-label"', '"multi-label"', '"matrix"'


def damaged(text, rng):
    if rng.random() < 0.1:
        start = rng.integers(len(text))
        return text[:start] + text[start + rng.choice([1, 20, len(text)]) :]
    for _ in range(rng.integers(1, 4)):
        is_number = rng.random() < 0.7
        found = list(
            re.finditer(r"(?<= )-?\d[\d.e+-]*" if is_number else r'(?<=: )("[^"]*"|null|\[[^][]*\]|\d+)', text)
        )
        start, stop = found[rng.integers(len(found))].span()
        odd = ODD_NUMBERS if is_number else ODD_VALUES + ODD_NUMBERS
        text = text[:start] + odd[rng.integers(len(odd))] + text[stop:]
    return text


def extreme_scores(calibrator):
    if calibrator.view == "top-label":
        far = [[1e308, 0, -1e308], [0, -np.inf, -np.inf], [0, 0, 0], [1e-300, 0, 0]]
        return np.r_[LOGITS, far] if calibrator.kind == "logits" else np.r_[softmax(LOGITS, axis=1), np.eye(3)]
    one = np.r_[PROBS, 0, 5e-324, 1, [-np.inf, -1e308, 1e308, np.inf] * (calibrator.kind == "logits")]
    return np.column_stack([one, one]) if calibrator.labels else one


def fuzz(name, times, path, seed=0):
    """How many damaged files load. Each that does must print, save, and give probabilities or refuse the scores."""
    rng, text, loaded = np.random.default_rng(seed), (SAVED / f"{name}.json").read_text(), 0
    for _ in range(times):
        path.write_text(damaged(text, rng))
        with suppress(cb.InputError), warnings.catch_warnings(action="error"):
            calibrator = cb.load_calibrator(path)
            loaded += 1
            assert str(calibrator).replace("\n", "").isprintable()
            calibrator.save(path)
            assert cb.load_calibrator(path) == calibrator
            for prior in (None, np.full(calibrator.n_classes, 1 / calibrator.n_classes)):
                out = calibrator.predict_proba(**{calibrator.kind: extreme_scores(calibrator)}, prior=prior)
                assert ((out > 0) & (out < 1)).all(), path.read_text()
                assert calibrator.view != "top-label" or out.sum(axis=1) == approx(1), path.read_text()
    return loaded


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.write(b"{")
        file.truncate(1 << 36)
    with pytest.raises(cb.InputError, match="over 1024 MB"):
        cb.load_calibrator(tmp_path / "huge.json")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-30].encode(), "damaged"),
        (lambda text: b"", "not a calibrator"),
        (lambda text: pickle.dumps({"temperature": 2}), "not a calibrator"),
        (lambda text: b'{"schema": "calibrant.report/1"}', "not a calibrator"),
        (lambda text: text.replace("calibrator/1", "calibrator/3").encode(), "newer .* Upgrade"),
        (lambda text: text.replace('d": "temperature', 'd": "spline').encode(), "'spline', is not one"),
        (lambda text: text.replace('"temperature": ', '"temperature": -').encode(), "'parameters' is missing or not"),
    ],
)
def test_a_bad_file_is_named(tmp_path, spoil, message):
    (tmp_path / "bad.json").write_bytes(spoil((SAVED / "temperature.json").read_text()))
    with pytest.raises(cb.InputError, match=f"bad.json: .*{message}"):
        cb.load_calibrator(tmp_path / "bad.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor(tmp_path, encoding):
    (tmp_path / "again.json").write_text((SAVED / "matrix.json").read_text(), encoding, newline="\r\n")
    assert cb.load_calibrator(tmp_path / "again.json") == cb.load_calibrator(SAVED / "matrix.json")


def test_ids_travel_in_neither_the_file_nor_a_pickle():
    rows = cb.Predictions([0, 1, 0, 1], [0.2, 0.4, 0.6, 0.8], ids=["patient-a", "b", "c", "d"])
    calibrator = cb.fit_calibrator(rows)
    assert "patient" not in str(calibrator.to_dict())
    assert pickle.loads(pickle.dumps(calibrator))._rows is None
    assert pickle.loads(pickle.dumps(calibrator)) == calibrator
