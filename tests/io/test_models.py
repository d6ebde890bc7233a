"""Models and runs give the same answer however they are stored."""

import shlex

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit

import calibrant as cb
from tests import reference

N, STEPS = 300, (500, 4000, 12000)
_RNG = np.random.default_rng(0)
Z = _RNG.normal(0, 2, N)
Y = (_RNG.random(N) < expit(Z)).astype(int)
P = {(f"step-{s}", seed): expit(Z * (1 + k) + _RNG.normal(0, 0.3, N)) for k, s in enumerate(STEPS) for seed in range(3)}
NAMES = [f"step-{step}" for step in STEPS]
LONG = pl.concat(
    pl.DataFrame({"id": range(N), "net": name, "trial": seed, "age": _RNG.uniform(20, 90, N), "label": Y, "prob": p})
    for (name, seed), p in P.items()
).sample(fraction=1, shuffle=True, seed=0)
WIDE = pl.DataFrame({"label": Y, **{name: P[name, 0] for name in sorted(NAMES)}})
FIRST = [reference.ece(Y, P[name, 0]) for name in NAMES]
MEANS = [np.mean([reference.ece(Y, P[name, seed]) for seed in range(3)]) for name in NAMES]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LONG.write_csv("long.csv")
    LONG.rename({"net": "model", "trial": "seed"}).write_parquet("usual.parquet")
    LONG.filter(trial=0).write_ndjson("one.jsonl")
    LONG.filter(trial=0).drop("label").write_csv("unlabelled.csv")
    pl.DataFrame({"id": range(N), "label": Y}).write_csv("truth.csv")
    WIDE.write_csv("wide.csv")
    (tmp_path / "steps").mkdir()
    for (name, seed), p in P.items():
        (tmp_path / "tree" / name).mkdir(parents=True, exist_ok=True)
        np.savez(f"tree/{name}/seed{seed}.npz", labels=Y, probs=p)
        np.savez(f"{name}_{seed}.npz", labels=Y, probs=p)
        np.savez(f"steps/{name}.npz", labels=Y, probs=P[name, 0])


@pytest.mark.parametrize(
    "arguments",
    [
        "wide.csv --models step-*",
        "one.jsonl --model net",
        "unlabelled.csv --model net --label-file truth.csv",
        "steps",
        "steps/*.npz",
        "steps/step-12000.npz steps/step-4000.npz steps/step-500.npz",  # As a shell lists them.
    ],
)
def test_models_come_in_natural_order(arguments, run_json):
    found = run_json("compare", *arguments.split())
    assert [name.removesuffix(".npz") for name in found["reports"]] == NAMES and found["paired"]
    assert [report["ece"]["value"] for report in found["reports"].values()] == approx(FIRST)


@pytest.mark.parametrize(
    "arguments",
    ["long.csv --model net --run trial", "usual.parquet", "tree", " ".join(f"{n}={n}_*.npz" for n in NAMES)],
)
def test_runs_are_never_pooled(arguments, run_json):
    found = run_json("compare", *arguments.split())
    assert list(found["models"]) == NAMES and {model["runs"] for model in found["models"].values()} == {3}
    assert [model["ece"]["mean"] for model in found["models"].values()] == approx(MEANS)
    expected = cb.compare({name: [cb.Predictions(Y, P[name, seed]) for seed in range(3)] for name in NAMES})
    assert found["differences"][NAMES[1]]["ece"] == approx(vars(expected.differences[NAMES[1]].ece))


def test_frames_and_mappings_in_python():
    assert [cb.ece(model) for model in cb.read_models(WIDE, models=NAMES).values()] == approx(FIRST)
    for models in cb.read_models(LONG, model="net", run="trial"), cb.read_models({n: f"tree/{n}" for n in NAMES}):
        assert [model.ece.mean for model in cb.compare(models).models.values()] == approx(MEANS)


def test_what_was_asked_for_stands(run_json):
    typed = [f"steps/{name}.npz" for name in (NAMES[1], NAMES[2], NAMES[0])]
    assert run_json("compare", *typed)["reference"] == "step-4000.npz"
    assert run_json("compare", "usual.parquet", "--reference", NAMES[2])["reference"] == NAMES[2]
    assert run_json("compare", "usual.parquet", "--run", "none")["reports"][NAMES[0]]["n"] == 3 * N
    parts = run_json("compare", "step-500_*.npz", "step-4000_*.npz")["reports"]
    assert [report["n"] for report in parts.values()] == [3 * N] * 2


def test_a_path_with_an_equals_sign_is_a_path(run_json):
    for rate in "0.1", "0.2":
        np.savez(f"lr={rate}.npz", labels=Y, probs=P[NAMES[0], 0])
    assert list(run_json("compare", "lr=0.1.npz", "lr=0.2.npz")["reports"]) == ["lr=0.1.npz", "lr=0.2.npz"]


def test_a_number_in_a_models_column_is_not_a_class():
    frame = pl.DataFrame({"label": Y, "prob_0": P[NAMES[0], 0], "prob_1": P[NAMES[1], 0]})
    assert [cb.ece(model) for model in cb.read_models(frame, models="prob_*").values()] == approx(FIRST[:2])


def test_each_column_of_confidences_has_its_own_grades():
    frame = pl.DataFrame({"c_a": [0.9, 0.9], "c_b": [0.6, 0.6], "ok_a": [1, 0], "ok_b": [1, 1]})
    models = cb.read_models(frame, models="c_*", correct="ok_*")
    assert [cb.brier(model) for model in models.values()] == approx([0.41, 0.16])


def test_every_model_gets_the_same_bands():
    models = cb.read_models("long.csv", model="net", run="trial", by="age:3")
    assert len({name for runs in models.values() for run in runs.values() for name in run.by}) == 3


def test_report_on_a_wide_file_gives_a_command_that_works(run, run_json):
    command = run("report", "wide.csv")[2].split("`")[1]
    assert sorted(run_json(*shlex.split(command)[1:])["reports"]) == sorted(NAMES)


def test_an_error_in_a_long_file_has_its_row_in_the_file(run):
    LONG.with_columns(LONG["prob"].clone().scatter(1234, 7.0)).write_csv("bad.csv")
    assert "bad.csv, row 1236" in run("compare", "bad.csv", "--model", "net", "--run", "trial")[2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("steps/step-500.npz", "--models COLS or --model COL"),
        ("long.csv --model nets", "no column 'nets'"),
        ("long.csv --model net --models prob", "Pass one"),
        ("long.csv --model age", "2,700 models or runs"),
        ("wide.csv --models step-* --probs step-500", "--kind probs"),
        ("a=nothing_*.npz b=steps", "no such file"),
        ("steps --reference step-1", "is not known"),
        ("steps --figure grid", "--plot FILE"),
        ("long.csv --model net --run trial --table long.csv", "also an input"),
    ],
)
def test_refusals(arguments, words, run):
    code, _, err = run("compare", *arguments.split())
    assert code == 2 and words in err
