import json
import os
import signal
import time

import numpy as np
import pandas as pd
import pytest
import reference
from totals import assert_agree, leaves, risks

import calibrant as cb

pytestmark = pytest.mark.frameworks

N = 6000
Y, Z = reference.classifier(N, 4, temperature=1.5)
FRAME = pd.DataFrame({**risks(N), "site": np.array(["north", "south", "east"])[Y % 3], "weight": 1.0 + Y})


@pytest.fixture(scope="module")
def da():
    import dask.array

    return dask.array


@pytest.fixture(scope="module")
def dd():
    import dask.dataframe

    return dask.dataframe


@pytest.fixture(scope="module")
def client():
    """Two worker processes, on loopback."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_arrays_in_any_chunks_beside_arrays_in_memory(da):
    whole = cb.evaluate(Y, logits=Z, by=Y % 2, n_bins=10, closed="left", classwise=False)
    for chunks in ((350, 4), (2500, 3)):
        lazy = {"logits": da.from_array(Z, chunks), "by": Y % 2, "n_bins": 10, "closed": "left"}
        assert_agree(cb.evaluate(da.from_array(Y, 999), **lazy), whole)


def test_arrays_of_unknown_length_with_empty_chunks(da):
    y, z, keep = da.from_array(Y, 1000), da.from_array(Z, (1000, 4)), da.arange(N, chunks=1000) > 2500
    assert_agree(cb.evaluate(y[keep], logits=z[keep]), cb.evaluate(Y[2501:], logits=Z[2501:], classwise=False))


def test_a_frame_is_read_once_for_all_its_columns(dd):
    reads = []

    def partition(k):
        reads.append(k)
        return FRAME[k * 500 : (k + 1) * 500].sample(frac=1)  # In a new order each time.

    frame = dd.from_map(partition, range(12), meta=FRAME[:0])
    frame, rows = frame[frame["weight"] < 4], FRAME[Y < 3]
    report = cb.evaluate(frame["y"], frame["probs"], by=frame["site"], sample_weight=frame["weight"])
    assert_agree(report, cb.evaluate(rows["y"], rows["probs"], by=rows["site"], sample_weight=rows["weight"]))
    assert sorted(reads) == list(range(12))


def test_frames_in_other_partitions_are_matched_by_position_and_name_the_classes(dd):
    names = ["ant", "bee", "cat", "dog"]
    labels, logits = pd.Series(np.array(names)[Y]), pd.DataFrame(Z, columns=names)
    whole = cb.evaluate(labels, logits=logits, classwise=False)
    for y in (dd.from_pandas(labels, 5), dd.from_pandas(labels, 1).repartition(divisions=[0, 10, 50, N - 1])):
        assert_agree(cb.evaluate(y, logits=dd.from_pandas(logits, 3)), whole)


def test_errors_say_where(da, dd):
    bad = FRAME.assign(probs=np.where(np.arange(N) == 4321, 1.5, FRAME["probs"]))
    with pytest.raises(cb.InputError, match=r"row 4321 .* 1\.5 is not a probability"):
        cb.evaluate(bad["y"].to_numpy(), da.from_array(bad["probs"].to_numpy(), 1000))
    frame = dd.from_pandas(bad, 6)
    with pytest.raises(cb.InputError, match="in partition 4, row 321 "):
        cb.evaluate(frame["y"], frame["probs"])
    with pytest.raises(cb.InputError, match="y: its shape"):
        cb.evaluate(Y[1:], logits=da.from_array(Z))
    with pytest.raises(cb.InputError, match="classwise: it needs all the rows"):
        cb.evaluate(Y, logits=da.from_array(Z), classwise=True)


def test_a_worker_that_is_killed_changes_nothing(da, client, tmp_path):
    workers = set(client.run(os.getpid).values())

    def dying(block, block_id=None):
        """The worker that meets the middle block first is killed, with the totals that it holds."""
        time.sleep(0.01)
        if block_id[0] == 20 and not (mark := tmp_path / "killed").exists():
            mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    logits = da.from_array(Z, (150, 4))
    with client.as_current():
        calm = cb.evaluate(Y, logits=logits)
        shaken = cb.evaluate(Y, logits=logits.map_blocks(dying, meta=Z[:0]))
    assert int((tmp_path / "killed").read_text()) in workers
    assert leaves(shaken.to_dict()) == leaves(calm.to_dict())
    assert_agree(shaken, cb.evaluate(Y, logits=Z, classwise=False))


def test_the_command_line_shares_files_among_workers(client, run, run_json, tmp_path, monkeypatch):
    monkeypatch.setattr("calibrant.io.tables.pieces._MOST_PIECE_ROWS", 512)
    monkeypatch.chdir(tmp_path)
    frame = FRAME.assign(y=np.array(["well", "ill"])[FRAME["y"]]).sort_values("y")
    frame[:2000].to_csv("a.csv", index=False)
    frame[2000:].to_csv("b.csv", index=False)
    arguments = "report", "a.csv", "b.csv", "--by", "site", "--pos-label", "ill"
    there = "--scheduler", client.scheduler.address
    shared = run_json(*arguments, *there)
    assert shared["settings"]["accumulated"]
    assert_agree(shared, run_json(*arguments))
    assert run(*arguments, *there, "--classwise")[0] == 2
    frame[2000:].assign(probs=np.where(np.arange(4000) == 3000, 7, 0.5)).to_csv("b.csv", index=False)
    code, _, err = run(*arguments, *there)
    assert code == 2
    assert "b.csv, row 3002 " in err


def test_gates_and_comparisons_share_files_among_workers(client, run, tmp_path, monkeypatch):
    monkeypatch.setattr("calibrant.io.tables.pieces._MOST_PIECE_ROWS", 512)
    monkeypatch.chdir(tmp_path)
    frame = FRAME[["y", "probs", "site"]].assign(id=np.arange(len(FRAME)))
    frame.to_csv("a.csv", index=False)
    frame.assign(probs=frame["probs"] ** 1.3).to_parquet("b.parquet", index=False)
    frame[::-1].to_csv("c.csv", index=False)
    there = "--scheduler", client.scheduler.address
    for command, part in (
        ("check b.parquet --baseline a.csv --max-brier 0.3", "criteria"),
        ("compare a.csv b.parquet", "differences"),
    ):
        arguments = *command.split(), "--by", "site", "--json"
        (code, out, _), (shared_code, shared, err) = run(*arguments), run(*arguments, *there)
        assert shared_code == code != 2, err
        assert '"accumulated":true' in shared.replace(" ", "")
        found, expected = (leaves(json.loads(own)[part]) for own in (shared, out))
        assert found == {path: pytest.approx(x) if isinstance(x, float) else x for path, x in expected.items()}
    code, _, err = run("compare", "a.csv", "c.csv", *there)
    assert code == 2 and "needs all the rows at once" in " ".join(err.split())
