"""Real predictions against figures that their authors published or that were recomputed in float64 elsewhere."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import calibrant as cb
from examples.shapes import generate

pytestmark = pytest.mark.real_data


def bare(name, kind="logits"):
    return f"{name}_scores.npy --kind {kind} --label-file {{}}/{name}_targets.npy"


COMMANDS = {
    "cifar10_resnet50_flsd53.npz --logits test_logits --label test_labels": {
        "accuracy": 0.9502,
        "ece": 0.0155164,
        "brier": 0.0800548,
        "nll": 0.1755091,
    },
    "cifar100_resnet50_test.npz": {"accuracy": 0.7661, "ece": 0.0652386, "nll": 0.9962691},
    "imagenet_resnext101.csv": {"accuracy": 0.79312, "ece": 0.0806427, "certain_errors": 11},
    "imagenet_resnext101.csv --bins 20": {"ece": 0.08073629151, "mce": 0.1919470947},
    "cifar10_densenet40.csv": {"ece": 0.0550027, "mce": 0.3339552},
    bare("pathmnist_resnet50"): {"ece": 0.0716564, "brier": 0.1617956, "nll": 0.6938614},
    bare("pneumoniamnist_resnet50") + " --view top-label": {"ece": 0.0766748},
    bare("pneumoniamnist_resnet50"): {"ece": 0.0856830},
    "solar_flares.csv --label rlz.C1 --probs DAFFS": {"ece": 0.0752006},
    "recidivism.csv --label two_year_recid --probs compaspredprobs.linear": {
        "mcb": 0.0186707,
        "dsc": 0.0332947,
        "unc": 0.249424,
    },
    "recidivism.csv --label two_year_recid --probs gbmpredprobs": {"mcb": 0.0059572, "dsc": 0.0506770},
    "arc_qwen_bf16.parquet --logits logprobs --label answer_idx": {"accuracy": 0.765, "ece": 0.1369998},
    "arc_qwen_2bit.parquet --logits logprobs --label answer_idx": {"accuracy": 0.244, "ece": 0.4982414},
}


@pytest.mark.parametrize(("command", "expected"), COMMANDS.items(), ids=COMMANDS)
def test_from_the_command_line(run_json, data, command, expected):
    file, *flags = command.split()
    result = run_json("report", data / file, *(flag.format(data) for flag in flags))
    figures = result | result["decomposition"] | {"ece": result["ece"]["value"]}
    assert {name: figures[name] for name in expected} == approx(expected, abs=1.5e-7)


def test_probabilities_a_little_above_one(data):
    predictions = cb.read(
        data / "imdb_test_set_pyx.npy",
        kind="probs",
        label_file=data / "imdb_test_set_original_labels.npy",
        view="top-label",
    )
    assert cb.ece(predictions) == approx(0.04040, abs=2e-5)


def test_a_sentinel_is_refused(run, data):
    code, _, err = run("report", data / "solar_flares.csv", "--label", "rlz.C1", "--probs", "MCSTAT", "--drop-missing")
    assert code == 2 and "-0.01 is not a probability" in err


def test_published_temperature(data):
    arrays = np.load(data / "cifar10_resnet50_flsd53.npz")
    assert cb.ece(arrays["test_labels"], logits=arrays["test_logits"] / 1.1) == approx(0.0095278, abs=1e-7)


def test_each_ecg_label(data):
    labels, probs = pl.read_csv(data / "ecg_labels.csv"), np.load(data / "ecg_probs.npy")
    expected = [0.0200648, 0.0141087, 0.0127968, 0.0085763, 0.0055290, 0.0162701]
    assert [cb.ece(labels[:, k], probs[:, k]) for k in range(6)] == approx(expected, abs=1e-7)


def test_the_generated_shapes_are_the_stored_ones(data):
    stored, (_, (labels, logits)) = np.load(data / "four_shapes.npz"), generate()
    assert np.array_equal(labels, stored["test_labels"])
    np.testing.assert_allclose(logits, stored["test_logits"], atol=1e-9)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("recidivism.csv --label two_year_recid --probs gbmpredprobs --by sex", {"0": 0.0404715, "1": 0.1038599}),
        ("simulated_subgroups.csv --pos-label 1 --bins 10 --by subgroup_1", {"A": 0.0120877596, "B": 0.0765892898}),
    ],
)
def test_groups(run_json, data, command, expected):
    file, *flags = command.split()
    groups = run_json("report", data / file, *flags)["groups"]
    assert {name: group["ece"]["value"] for name, group in groups.items()} == approx(expected, abs=1e-7)


def test_a_group_of_one_row_is_too_small(data):
    report = cb.evaluate(cb.read(data / "recidivism.csv", label="two_year_recid", probs="gbmpredprobs", by="race"))
    (lone,) = [name for name, group in report.groups.items() if group.n == 1]
    assert report.group_summary.verdicts[lone].too_small and report.group_summary.worst != lone
