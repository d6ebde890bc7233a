"""Damaged accumulators, threads and forks."""

import copy
import hashlib
import json
import os
import pickle
import random
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from scipy.special import softmax
from totals import accumulated, assert_agree, risks

import calibrant as cb

ODD = [None, True, -1, 0, 1, 2, 3, 1024, 2**31, 2**63, 10**30, 0.5, 1e-320, 1e308, float("nan"), "", "x", [], {}, [[]]]
ODD += ["cases", "named", "quantile", "split", "left", "confidence", "top-label", "logits", "\x1b[2J<b>$", [0, 1]]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The text of accumulators of every kind."""
    path, rows, (y, logits) = tmp_path_factory.mktemp("saved") / "total.json", risks(180), reference.classifier(60, 3)
    steps = np.arange(180)
    totals = [
        accumulated(rows, [], n_bins=3),
        accumulated(rows | {"by": steps % 3}, [], n_bins=2, strategy="quantile"),
        accumulated(rows | {"by": steps % 3, "cluster": steps % 22, "sample_weight": steps + 1}, [], n_bins=2),
        accumulated({"y": y, "logits": logits, "classes": list("abc")}, [], edges=[0, 0.6, 1]),
        accumulated({"y": y.reshape(20, 3), "logits": logits.reshape(20, 3, 3), "class_axis": 2}, [], n_bins=2),
    ]
    return [total.save(path) or path.read_text() for total in totals]


def change_an_entry(data, rng):
    """Replace, remove or repeat a randomly chosen part."""
    while True:
        key = rng.choice(list(data) + ["totals"] * 6 * ("totals" in data)) if isinstance(data, dict) else None
        key = rng.randrange(len(data)) if key is None else key
        if not (isinstance(data[key], (dict, list)) and data[key] and rng.random() < 0.85):
            break
        data = data[key]
    if (draw := rng.random()) < 0.1:
        del data[key]
    elif draw < 0.2 and isinstance(data, list):
        data.append(data[key])
    else:
        data[key] = copy.deepcopy(rng.choice(ODD))


def change_a_sum(data, rng):
    table = rng.choice([table for part in data["totals"]["tables"] for table in part.values() if table["at"]])
    factor = rng.choice([0, -1, 0.5, 2, 1 + 1e-5, 1 - 1e-5, 1e-300, 1e15, 1e200])
    for k in range(len(table["at"])) if rng.random() < 0.2 else [rng.randrange(len(table["at"]))]:
        table["values"][k] *= factor
        table["at"][k] += rng.random() < 0.1


def signed(data):
    """With the checksum that docs/scale.md defines, so that the damage is not found by that alone."""
    try:
        tables = [part[name] for part in data["totals"]["tables"] for name in sorted(part)]
        arrays = (np.array(t[key], dtype) for t in tables for key, dtype in (("at", "<i8"), ("values", "<f8")))
        data["totals"]["sha256"] = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    except (LookupError, TypeError, ValueError, OverflowError):
        pass
    return json.dumps(data)


def damaged(text, rng):
    at, draw = rng.randrange(len(text)), rng.random()
    if draw < 0.1:
        return text[:at] + rng.choice(["", "[" * 10**5, '{"a":' * 10**5, "9" * 5000 + text[at:], "\0" + text[at:]])
    data = json.loads(text)
    (change_a_sum if draw < 0.45 else change_an_entry)(data, rng)
    return signed(data)


def fuzz(saved, path, seeds):
    """How many files loaded. Each then does all that an accumulator can, with no error or warning."""
    loaded = 0
    for seed in seeds:
        rng = random.Random(seed)
        path.write_text(damaged(rng.choice(saved), rng))
        try:
            total = cb.Accumulator.load(path)
        except cb.InputError as error:
            assert len(str(error)) < 600 and str(error).isprintable(), seed
            continue
        if total.n:
            report = (total + total).report()
            assert 0 <= report.ece.value <= 1 and 0 <= report.accuracy <= 1.001, seed
            assert json.loads(report.to_json())["n"] == 2 * total.n and "\x1b" not in str(report), seed
            report.to_markdown(), cb.results_table(report).to_latex(), total.point_values()
            loaded += 1
    return loaded


def test_a_damaged_file_is_refused_or_works(saved, tmp_path):
    assert 5 < fuzz(saved, tmp_path / "total.json", range(250)) < 100


@pytest.mark.parametrize("table", ["bins", "grid", "scores", "classes", "units"])
def test_totals_that_no_rows_could_give_are_refused_whatever_their_checksum(saved, table, tmp_path):
    data, path = json.loads(saved[2]), tmp_path / "total.json"
    path.write_text(signed(data))
    assert cb.Accumulator.load(path).n == 180
    data["totals"]["tables"][0][table]["values"][0] *= 1000
    path.write_text(signed(data))
    with pytest.raises(cb.InputError, match=r"damaged.*do not fit"):
        cb.Accumulator.load(path)


def test_a_file_without_an_end_is_refused():
    with pytest.raises(cb.InputError, match="not an accumulator"):
        cb.Accumulator.load("/dev/zero")


@pytest.mark.parametrize("value", [np.nan, np.inf, -1.0, 1e300])
def test_a_damaged_array_is_refused(value):
    total = accumulated(risks(50), [])
    array = total.to_array()
    for place in [0, 1, *np.flatnonzero(array)[[1, 1100, 2060, -1]]]:
        with pytest.raises(cb.InputError, match="array"):
            total.with_array(np.where(np.arange(len(array)) == place, value, array))


def test_a_batch_may_be_overwritten_once_it_is_added():
    total, y, p, weights = cb.Accumulator(), np.array([1, 0], np.uint8), np.array([0.9, 0.9]), np.ones(2)
    total.update(y, p, sample_weight=weights)
    y[:], p[:], weights[0] = 1, 0.1, 5
    assert total.point_values()["ece"] == pytest.approx(0.4)


def test_threads_share_one_accumulator():
    rows, total, other = risks(32_000) | {"by": np.arange(32_000) // 800}, cb.Accumulator(), cb.Accumulator()

    def work(k):
        batch = {name: column[100 * k : 100 * (k + 1)] for name, column in rows.items()}
        if k % 40:
            total.update(**batch)
        else:
            total.__iadd__(accumulated(batch, []))
            other.__iadd__(total)
            snapshot = pickle.loads(pickle.dumps(total)).report()
            assert snapshot.n == sum(group.n for group in snapshot.groups.values())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(320)))
    report = total.report()
    assert [group.n for group in report.groups.values()] == [800] * 40
    assert report.ece.value == pytest.approx(reference.ece(rows["y"], rows["probs"]))


def test_threads_share_a_report_and_draw_the_same_figures(tmp_path):
    rows = risks(2_000) | {"cluster": np.arange(2_000) % 50}
    shared = cb.evaluate(**rows)

    def work(k):
        (shared if k % 2 else cb.evaluate(**rows)).plot(tmp_path / f"{k}.svg")
        return cb.evaluate(**rows).to_json(), str(shared), (tmp_path / f"{k}.svg").read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(work, range(4)))) == 1


def test_a_child_forked_while_other_threads_work_can_do_the_same(tmp_path):
    rows, total, stop = risks(20_000), cb.Accumulator(), threading.Event()
    total.update(**rows)
    report = total.report()
    report.plot(tmp_path / "first.svg")

    def repeat(work):
        while not stop.wait(0.001):
            work()

    with ThreadPoolExecutor(2) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of forking beside threads, which is the point.
        pool.submit(repeat, lambda: total.update(**rows))
        pool.submit(repeat, lambda: report.plot(tmp_path / "parent.svg"))
        try:
            for _ in range(2):
                stop.wait(0.1)
                if not (child := os.fork()):
                    status = 1
                    try:
                        signal.alarm(60)
                        total.report().plot(tmp_path / "child.svg")
                        status = total.n % 20_000
                    finally:
                        os._exit(bool(status))
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()


@pytest.mark.parametrize("seed", range(12))
def test_extreme_but_real_totals_are_not_taken_for_damage(seed, tmp_path):
    rng = np.random.default_rng(seed)
    p = rng.choice([0, 1, 1e-320, 1e-170, 1e-160, 1e-9, 0.5, 1 - 1e-16, *rng.random(4)], 300)
    rows = {"y": rng.integers(0, 2, 300), "probs": p.astype(["f2", "f4", "f8"][seed % 3])}
    rows |= {"sample_weight": 10.0 ** rng.choice([-70, 0, 70], 300)} if seed % 2 else {}
    rows |= {"by": rng.integers(0, 40, 300), "cluster": rng.integers(0, 50, 300)} if seed >= 6 else {}
    total = accumulated(rows, [7, 100])
    total.save(tmp_path / "total.json")
    assert cb.Accumulator.load(tmp_path / "total.json").point_values() == total.point_values()


@pytest.mark.parametrize("kind", ["logits", "probs", "confidence"])
def test_many_small_batches_give_the_report_of_all_rows(kind):
    y, scores = reference.classifier(3_000, 3)
    scores = scores if kind == "logits" else softmax(scores, axis=1)
    rows = {"y": y == 0, kind: scores[:, 0]} if kind == "confidence" else {"y": y, kind: scores}
    total = accumulated(rows, range(10, 3_000, 10))
    assert_agree(pickle.loads(pickle.dumps(total)).report(), cb.evaluate(**rows, classwise=False))


@pytest.mark.parametrize(
    ("kind", "y", "scores"),
    [
        ("logits", 0, [np.nan, 0]),
        ("logits", 0, [-np.inf, -np.inf]),
        ("logits", 2, [0.0, 0]),
        ("logits", -1, [0.0, 0]),
        ("probs", 0, [0.5, 0.4]),
        ("probs", 0, [1.5, -0.5]),
        ("probs", 2, 0.5),
        ("confidence", 0, 50.0),
    ],
)
def test_a_bad_small_batch_is_refused_at_once(kind, y, scores):
    total, labels, good = cb.Accumulator(), np.array([1]), np.full(np.shape([scores]), 0.5)
    for _ in range(3):
        total.update(labels, **{kind: good})
    labels[:], good[:] = y, scores
    with pytest.raises(cb.InputError):
        total.update(labels, **{kind: good})
    assert (total.n, total.point_values()["mean_confidence"]) == (3, pytest.approx(0.5))
