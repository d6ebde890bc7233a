"""Ensembles, and the parts of their uncertainty."""

import numpy as np
import pandas as pd
import pytest
import reference
from pytest import approx
from scipy.special import expit, softmax
from scipy.stats import bernoulli, entropy
from sklearn.metrics import roc_auc_score

import calibrant as cb

Y, CENTRE = reference.classifier(400, 3)
LOGITS = CENTRE + np.random.default_rng(1).normal(size=(5, 400, 3))
PROBS = softmax(LOGITS, axis=2)
MEAN = PROBS.mean(axis=0)
ECE = reference.ece(*reference.top_label(Y, MEAN))


def test_probabilities_are_averaged_and_their_entropy_is_split():
    rows = cb.Predictions.from_ensemble(Y, logits=LOGITS, member_axis=0)
    report, aleatoric = cb.evaluate(rows), entropy(PROBS, axis=2).mean(axis=0)
    information = entropy(PROBS, np.broadcast_to(MEAN, PROBS.shape), axis=2).mean(axis=0)  # The mean KL divergence.
    assert report.ece.value == approx(ECE)
    assert rows.ensemble.epistemic == approx(information) and rows.ensemble.aleatoric == approx(aleatoric)
    assert report.ensemble.mutual_information == approx(information.mean())
    assert report.ensemble.error_auroc["epistemic"] == approx(roc_auc_score(MEAN.argmax(axis=1) != Y, information))
    assert [one.ece for one in report.ensemble.members] == approx(
        [reference.ece(*reference.top_label(Y, p)) for p in PROBS]
    )
    assert "5 ensemble members" in cb.methods_paragraph(report)


def test_any_axis_a_list_or_frames():
    frames = [pd.DataFrame(p, columns=["prob_0", "prob_1", "prob_2"]) for p in PROBS]
    for scores, axis in ((PROBS.transpose(1, 2, 0), -1), (PROBS.transpose(1, 0, 2), 1), (list(PROBS), 0), (frames, 0)):
        assert cb.ece(cb.Predictions.from_ensemble(Y, scores, member_axis=axis)) == approx(ECE)


def test_images_keep_their_cases():
    scores = LOGITS.reshape(5, 25, 4, 4, 3).transpose(0, 1, 4, 2, 3)
    report = cb.evaluate(cb.Predictions.from_ensemble(Y.reshape(25, 4, 4), logits=scores, member_axis=0))
    assert (report.ece.value, report.n_clusters) == (approx(ECE), 25)


def test_several_labels_are_each_an_ensemble():
    probs = expit(LOGITS)
    y = np.random.default_rng(2).random((400, 3)) < probs[0]
    report = cb.evaluate(cb.Predictions.from_ensemble(y, logits=LOGITS, member_axis=0))
    assert report.macro.ece.value == approx(
        np.mean([reference.ece(y[:, k], probs.mean(axis=0)[:, k]) for k in range(3)])
    )
    assert report.ensemble.aleatoric == approx(bernoulli.entropy(probs).mean())
    assert "its 5 members" in str(report)


def test_a_table_with_a_column_for_each_member(run, run_json, tmp_path):
    """prob_0 is a member here, and not class 0."""
    frame, path = pd.DataFrame(PROBS[:, :, 1].T).add_prefix("prob_").assign(label=Y == 1), tmp_path / "a.csv"
    frame.to_csv(path, index=False)
    assert run_json("report", path, "--member-axis", 1)["ece"]["value"] == approx(reference.ece(Y == 1, MEAN[:, 1]))
    assert "axis is 1" in run("report", path, "--member-axis", 0)[2]
    frame.loc[4, "prob_3"] = np.nan
    frame.to_csv(path, index=False)
    assert "row 6 (the header is row 1), column 'prob_3'" in run("report", path, "--member-axis", 1)[2]
    assert run_json("report", path, "--member-axis", 1, "--drop-missing")["left_out"] == {"missing value": 1}


def test_a_file_for_each_member(run, run_json, tmp_path):
    for k, logits in enumerate(LOGITS):
        np.savez(tmp_path / f"seed{k}.npz", logits=logits, labels=Y)
    report = run_json("report", tmp_path / "seed*.npz", "--member-axis", "files")
    assert (report["ece"]["value"], report["ensemble"]["n_members"]) == (approx(ECE), 5)
    np.savez(tmp_path / "seed2.npz", logits=LOGITS[2, ::-1], labels=Y[::-1])
    assert "member 2 has other rows" in run("report", tmp_path / "seed*.npz", "--member-axis", "files")[2]


@pytest.mark.parametrize(
    ("scores", "axis", "words"),
    [
        (PROBS, 1, "would have 5 rows"),
        (PROBS, 3, "not an axis"),
        (PROBS[:1], 0, "only one member"),
        (LOGITS, 0, "for member 0"),
    ],
)
def test_a_wrong_axis_or_score_is_refused(scores, axis, words):
    with pytest.raises(cb.InputError, match=words):
        cb.Predictions.from_ensemble(Y, scores, member_axis=axis)


def test_compare_check_and_fit(run, run_json, tmp_path):
    (a, b), options = (tmp_path / "a.npz", tmp_path / "b.npz"), ("--member-axis", 0)
    np.savez(a, logits=LOGITS, labels=Y)
    np.savez(b, logits=LOGITS[:3] / 5, labels=Y)
    comparison = run_json("compare", a, b, *options)
    assert [report["ensemble"]["n_members"] for report in comparison["reports"].values()] == [5, 3]
    assert [run("check", path, *options, "--max-ece", 0.15)[0] for path in (a, b)] == [0, 1]
    fit = run_json("fit", b, *options, "-o", tmp_path / "c.json")
    assert fit["findings"][0]["kind"] == "helped" and fit["before"]["ensemble"] and fit["after"]["ensemble"] is None


@pytest.mark.real_data
def test_ten_seeds_of_an_ecg_model(run_json, data):
    files = data / "ecg_10_seeds.npy", "--label-file", data / "ecg_labels.csv"
    report = run_json("report", *files, "--kind", "probs", "--member-axis", 0)
    part, macro = report["ensemble"], report["macro"]
    assert (macro["ece"]["value"], macro["brier"]) == approx((0.0124754, 0.00827447), rel=1e-5)
    assert (part["entropy"], part["aleatoric"], part["mutual_information"]) == approx(
        (0.0252842, 0.0248453, 0.000438904), rel=1e-5
    )
    assert part["mean_of_members"]["ece"] == approx(0.0124672, rel=1e-5)


def test_either_part_ranks_answers_for_abstention(run, run_json, tmp_path):
    np.savez(path := tmp_path / "a.npz", logits=LOGITS, labels=Y)
    rows = cb.Predictions.from_ensemble(Y, logits=LOGITS, member_axis=0)
    aleatoric = entropy(PROBS, axis=2).mean(axis=0)
    for name, nats in (("aleatoric", aleatoric), ("epistemic", entropy(MEAN, axis=1) - aleatoric)):
        expected = cb.risk_coverage(MEAN.argmax(axis=1) == Y, uncertainty=nats).prr
        assert cb.risk_coverage(rows, uncertainty=getattr(rows.ensemble, name)).prr == approx(expected)
        assert run_json("threshold", path, "--member-axis", 0, "--uncertainty", name)["prr"] == approx(expected)
    assert "'epistemic'" in run("threshold", path, "--member-axis", 0, "--uncertainty", "other")[2]
    assert "--score does not go with --votes" in run("threshold", path, "--votes", "labels", "--score", "logits")[2]
