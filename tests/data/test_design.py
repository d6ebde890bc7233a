"""One door: the same rows, odd ids included, give one answer as arrays, a file, a log, a stream and Dask partitions."""

import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import calibrant as cb
from calibrant.data import design
from calibrant.io.jobs.report import report_on_files
from calibrant.io.options import ReadOptions
from calibrant.io.tables import pieces

N = 600
ROW = np.arange(N)
# Each kind of id, and how many clusters it makes.
IDS = {
    "unique": (ROW.tolist(), None),
    "ten rows each": ((ROW // 10).tolist(), 60),
    "text": ([f"q{k % 50}" for k in ROW], 50),
    "leading zeros": ([f"{'0' * (k % 2)}{k % 60 // 2}" for k in ROW], 60),
    "one missing": ([None, *(ROW[1:] // 10).tolist()], 61),
    "some empty": (["" if k % 100 == 7 else f"q{k % 40}" for k in ROW], 41),
    "unique with gaps": ([None if k % 9 == 0 else k for k in ROW.tolist()], None),
    "one throughout": (["run"] * N, None),
    "repeats only far apart": ((ROW % 300).tolist(), 300),
    "repeats only late": ([*range(N - 20), *[N] * 20], N - 19),
}


def answers(ids, seed):
    """Rows that share an id share their luck."""
    rng, shared = np.random.default_rng(seed), np.unique(list(map(str, ids)), return_inverse=True)[1]
    confidence = rng.integers(30, 100, N) / 100
    luck = np.where(rng.random(N) < 0.5, rng.random(N), rng.random(N)[shared])
    return luck < confidence, confidence


def as_arrays(folder, name, ids, correct, confidence):
    return cb.evaluate(correct, confidence=confidence, ids=np.array(ids, object))


def as_file(folder, name, ids, correct, confidence):
    pl.DataFrame({name: ids, "correct": correct, "confidence": confidence}).write_csv(folder / "rows.csv")
    return cb.evaluate(cb.read(folder / "rows.csv"))


def as_log(folder, name, ids, correct, confidence):
    rows = zip(ids, correct.tolist(), confidence, strict=True)
    lines = [{name: k, "correct": right, "response": f"A\nConfidence: {c:.0%}"} for k, right, c in rows]
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return cb.evaluate(cb.read(folder / "log.jsonl", source="verbalised"))


def as_stream(folder, name, ids, correct, confidence):
    pl.DataFrame({name: ids, "correct": correct, "confidence": confidence}).write_parquet(path := folder / "a.parquet")
    with mock.patch.multiple(pieces, MOST_IN_MEMORY=1000, _MOST_PIECE_ROWS=128):
        report = report_on_files(path, ReadOptions(), {}, classwise=None, needs_one_label=False, workers=None)
    assert report.settings.accumulated
    return report


def as_partitions(folder, name, ids, correct, confidence):
    import dask.array

    y, c, k = (dask.array.from_array(column, 128) for column in (correct, confidence, np.array(ids, object)))
    return cb.evaluate(y, confidence=c, ids=k)


@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize(
    "route", [as_file, as_log, as_stream, pytest.param(as_partitions, marks=pytest.mark.frameworks)]
)
@settings(max_examples=2)
@example(name="qid", seed=0)
@given(name=st.sampled_from(["id", "question_id", "custom_id"]), seed=st.integers(0, 1000))
def test_every_route_gives_one_answer(kind, route, name, seed):
    ids, n_clusters = IDS[kind]
    with tempfile.TemporaryDirectory() as folder:
        expected, found = (each(Path(folder), name, ids, *answers(ids, seed)) for each in (as_arrays, route))
    assert (found.n, found.n_clusters, expected.n_clusters) == (N, n_clusters, n_clusters)
    for figure in ("value", "low", "high", "noise_floor"):
        assert getattr(found.ece, figure) == pytest.approx(getattr(expected.ece, figure), abs=1e-9)
    # The test of clusters draws its signs in the order in which a route happens to hold them.
    assert found.ece.p_value == pytest.approx(expected.ece.p_value, abs=0.08 if n_clusters else 1e-6)


def test_a_second_id_that_repeats_gives_the_clusters_in_a_table_and_in_a_log(tmp_path):
    lines = [{"id": k, "question_id": k // 10, "correct": k % 3 == 0} for k in range(N)]
    for name, scores in (("table", {"confidence": 0.8}), ("log", {"response": "A\nConfidence: 80%"})):
        (path := tmp_path / f"{name}.jsonl").write_text("\n".join(json.dumps(line | scores) for line in lines))
        assert cb.evaluate(cb.read(path)).n_clusters == 60
        assert cb.evaluate(cb.read(path, cluster="none")).n_clusters is None


def test_rows_can_be_declared_independent():
    correct, confidence = answers(ROW // 10, 0)
    declared = cb.evaluate(correct, confidence=confidence, ids=ROW // 10, cluster="none")
    assert declared.ece == cb.evaluate(correct, confidence=confidence).ece


@pytest.mark.parametrize("copies", [1, 2])
def test_of_very_many_ids_a_bounded_sample_shows_repeats(copies, monkeypatch):
    monkeypatch.setattr(design, "MOST_TALLIED", 500)
    hashes = np.tile(np.random.default_rng(0).integers(0, 2**64, 50_000, np.uint64), copies)
    tally = sum((design.IdTally.of(part, len(hashes)) for part in np.split(hashes, 10)), design.IdTally())
    assert tally.are_clusters == (copies == 2) and sum(map(len, tally.sampled)) < 700


@pytest.mark.parametrize("grades", ["C I", "y n", "t f", "pass fail", "Correct not_attempted"])
def test_a_grade_means_the_same_in_a_table_and_in_a_log(grades, tmp_path):
    right, wrong = grades.split()
    for name, scores in (("table", {"confidence": 0.8}), ("log", {"response": "A\nConfidence: 80%"})):
        lines = [json.dumps({"correct": grade} | scores) for grade in (right, right, right, wrong)]
        (path := tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
        assert cb.read(path).labels.tolist() == [1, 1, 1, 0]
