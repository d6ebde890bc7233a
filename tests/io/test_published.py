"""Other people's files, each from one command. The figures were recomputed apart, or are their authors' own."""

import pytest
from pytest import approx

pytestmark = pytest.mark.real_data

MEDMNIST = "{0}_resnet50_scores.npy --kind logits --label-file @{0}_resnet50_targets.npy"
EMPLOYMENT = "employment_MA_analysis.pq --label-file @employment_MA_analysis_target.pq --id id --by year"
ANSWERS = {
    "four_shapes.npz --logits test_logits": {"ece.value": approx(0.1463, abs=5e-5)},
    "cifar10_resnet50_flsd53.npz --logits test_logits": {"ece.value": 0.0155164, "brier": 0.0800548, "nll": 0.1755091},
    "cifar100_resnet50_test.npz": {"accuracy": 0.7661, "ece.value": 0.0652386, "nll": 0.9962691},
    "imagenet_resnext101.csv --bins 20": {"ece.value": 0.08073629151, "mce": 0.1919470947, "certain_errors": 11},
    "cifar10_densenet40.csv": {"ece.value": 0.0550027, "mce": 0.3339552},
    MEDMNIST.format("pathmnist"): {"ece.value": 0.0716564, "brier": 0.1617956, "nll": 0.6938614},
    MEDMNIST.format("pneumoniamnist") + " --view top-label": {"ece.value": 0.0766748},
    MEDMNIST.format("pneumoniamnist"): {"ece.value": 0.0856830},
    "imdb_test_set_pyx.npy --kind probs --label-file @imdb_test_set_original_labels.npy --view top-label": {
        "ece.value": approx(0.0404, abs=2e-5)
    },
    "solar_flares.csv --probs DAFFS --label rlz.C1": {"ece.value": 0.0752006},
    "recidivism.csv --probs compaspredprobs.linear --label two_year_recid --by race": {"decomposition.mcb": 0.0186707},
    "recidivism.csv --probs gbmpredprobs --label two_year_recid --by sex": {
        "groups.0.ece.value": 0.0404715,
        "groups.1.ece.value": 0.1038599,
    },
    "simulated_subgroups.csv --pos-label 1 --bins 10 --by subgroup_1": {
        "groups.A.ece.value": 0.0120877596,
        "groups.B.ece.value": 0.0765892898,
    },
    "employment_MA_reference.pq --label employed": {"ece.value": 0.0063111},
    EMPLOYMENT: {
        "groups.2016.ece.value": 0.0103646,
        "groups.2017.ece.value": 0.0114171,
        "groups.2018.ece.value": 0.0128696,
    },
    "arc_qwen_bf16.parquet": {"accuracy": 0.765, "ece.value": 0.1369998},
    "arc_qwen_2bit.parquet": {"accuracy": 0.244, "ece.value": 0.4982414},
    "gpt4turbo_msp.csv --correct grade --pos-label Correct": {
        "n": 42_814,
        "accuracy": 0.8574765,
        "ece.value": 0.1111256,
    },
}


@pytest.mark.parametrize("command", ANSWERS)
def test_answers(run_json, data, command):
    result = run_json("report", *(data / word[1:] if word[0] == "@" else word for word in f"@{command}".split()))
    for path, expected in ANSWERS[command].items():
        value = result
        for key in path.split("."):
            value = value[key]
        assert value == (approx(expected, abs=2e-7) if isinstance(expected, float) else expected), path


def test_refusals(run, data):
    code, _, err = run("report", data / "solar_flares.csv", "--probs", "MCSTAT", "--label", "rlz.C1")
    assert code == 2 and "-0.01 is not a probability" in err
    code, _, err = run("report", data / "gpt4turbo_msp.csv", "--correct", "grade")
    assert code == 2 and "'Unparseable'" in err and "13 such rows" in err
