"""Under default settings, a fit does no harm, claims no more than it knows, and keeps its columns apart."""

import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax

import calibrant as cb
from calibrant.data.multilabel import MultiLabel
from simulations import default_fit, prior_shift
from simulations.recalibration import invented_errors


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def three_classes(n=600, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 2, (n, 3))
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1), 2 * z + [0, 1, 3]


def risks(n=4_000, seed=0):
    """The odds are e^3 times too high."""
    rng = np.random.default_rng(seed)
    odds = rng.normal(-3, 1, n)
    return (rng.random(n) < expit(odds)).astype(int), expit(odds + 3)


def both(p):
    return np.column_stack([1 - p, p])


@pytest.mark.parametrize("model", ["10 classes, 98% right", "2 classes, 98% right", "three rare risks"])
def test_fifty_rows_never_double_the_nll(model):
    assert default_fit.ratios(model, 50, None, 60).max() < 2 < default_fit.ratios(model, 50, "named", 60).max()


def test_fifty_rows_still_mend_a_model_that_needs_it():
    assert np.median(default_fit.ratios("10 classes, overconfident", 50, None, 30)) < 0.8


def test_one_near_miss_does_not_sharpen_the_default():
    y, z = [0] * 49 + [1], np.array([[6.0, 0, 0]] * 45 + [[0.1, 0, -9]] * 5)
    assert cb.fit_calibrator(y, logits=z).temperature == 1
    assert cb.fit_calibrator(y, logits=z, method="temperature").temperature == approx(0.1 / np.log(4), rel=1e-3)


@pytest.mark.filterwarnings("ignore:The outcome had probability 0")
@pytest.mark.parametrize("classes", [2, 5])
def test_zeros_from_votes_do_not_bend_the_map(classes):
    rng = np.random.default_rng(0)
    truth = softmax(rng.normal(0, 2.5, (22_000, classes)), axis=1)
    y, p = rng.multinomial(1, truth).argmax(axis=1), rng.multinomial(5, truth) / 5
    after = cb.fit_calibrator(y[:2_000], p[:2_000]).predict_proba(p[2_000:])
    assert cb.brier(y[2_000:], after) < cb.brier(y[2_000:], p[2_000:])
    assert cb.ece(y[2_000:], after) < cb.ece(y[2_000:], p[2_000:])


def test_a_default_that_proves_worse_is_not_saved(run_json):
    (y, p), (y_test, p_test) = risks(), risks(seed=1)
    pl.DataFrame({"label": y, "prob": p}).write_csv("val.csv")
    pl.DataFrame({"label": y_test, "prob": expit(logit(p_test) - 3)}).write_csv("test.csv")
    result = run_json("fit", "val.csv", "--test", "test.csv", "-o", "cal.json")
    assert "was not saved" in result["findings"][0]["text"] and result["after"]["nll"] == approx(
        result["before"]["nll"]
    )
    assert cb.load_calibrator("cal.json").predict_proba(p) == approx(p)
    named = run_json("fit", "val.csv", "--test", "test.csv", "-o", "cal.json", "--method", "beta")
    assert named["findings"][0]["kind"] == "harmed" and cb.load_calibrator("cal.json").method == "beta"


def test_what_is_left_comes_with_a_next_step_that_works():
    (y, z), (y_test, z_test) = three_classes(3_000), three_classes(3_000, 1)

    def advice(method):
        result = cb.evaluate_calibrator(cb.fit_calibrator(y, logits=z, method=method), y_test, logits=z_test)
        return [finding.text for finding in result.findings if finding.kind == "next"]

    assert "--method vector" in advice(None)[0] and not advice("vector")


def test_cross_validation_invents_no_error():
    y, p = [1] * 10 + [0] * 40 + [1] * 30 + [0] * 20, [0.2] * 50 + [0.6] * 50
    for seed in range(8):
        after = cb.evaluate_calibrator(cb.fit_calibrator(y, p), y, p, cross_validate=True, rng=seed).after
        assert after.p_value > 0.05 and after.ece.low == 0 and after.findings[0].kind == "not-distinguishable"
    assert invented_errors((0.2, 0.6), 100, 20) <= 0.05


def test_cross_validation_still_finds_real_error():
    y, p = risks()
    result = cb.evaluate_calibrator(cb.fit_calibrator(y, p, method="temperature"), y, p, cross_validate=True)
    assert result.after.p_value < 0.01 and result.after.ece.low > 0.1


@pytest.mark.parametrize("method", [None, "temperature", "vector", "matrix"])
@pytest.mark.parametrize("classes", [[0, 1], [1, 0]])
def test_two_columns_give_what_one_does(method, classes):
    y, p = risks()
    columns, wanted = both(p)[:, classes], cb.fit_calibrator(y, p, method=method).predict_proba(p)
    calibrator = cb.fit_calibrator(y, columns, classes=classes, method=method)
    assert calibrator.predict_proba(columns) == approx(both(wanted)[:, classes])
    after = calibrator.apply(cb.Predictions(y, both(p)))
    assert (cb.ece(after), cb.ece(after.top_label())) == approx(
        (cb.ece(y, wanted), cb.ece(y, wanted, view="top-label"))
    )
    assert method or wanted.mean() == approx(y.mean(), rel=0.01)


def test_a_calibrator_keeps_its_view_and_its_positive_class():
    (y, p), (y_test, p_test) = risks(), risks(seed=1)
    old = cb.fit_calibrator(y, both(p), view="top-label")
    result = cb.evaluate_calibrator(old, y_test, both(p_test))
    assert (old.method, result.before.view, result.after.view) == ("temperature", "top-label", "top-label")
    assert result.after.nll == approx(cb.nll(y_test, expit(logit(p_test) / old.temperature)))
    assert cb.evaluate_calibrator(old, y, both(p), cross_validate=True).after.view == "top-label"
    names = np.array(["cat", "dog"])
    named = cb.fit_calibrator(names[y], both(p), classes=names)
    result = cb.evaluate_calibrator(named, names[y_test], both(p_test)[:, ::-1], classes=names[::-1])
    assert result.after.positive_class == "dog"
    assert result.after.nll == approx(cb.nll(y_test, named.predict_proba(p_test)))


def test_the_fitted_rows_are_marked():
    (y, p), (y_test, p_test) = risks(), risks(seed=1)
    calibrator = cb.fit_calibrator(y, p, method="isotonic")
    calibrator.save("cal.json")
    assert cb.load_calibrator("cal.json").apply(cb.Predictions(y[::-1], both(p[::-1]))).design.is_in_sample
    assert calibrator.apply(cb.Predictions(y[:900], p[:900])).design.is_in_sample
    assert not calibrator.apply(cb.Predictions(y_test, p_test)).design.is_in_sample
    assert not cb.check(calibrator.apply(cb.Predictions(y, p)), max_ece=0.03)


def test_columns_are_matched_by_name(run, run_json):
    (y, z), (y_test, z_test) = three_classes(), three_classes(seed=1)
    pl.DataFrame(z, ["cat", "dog", "emu"]).with_columns(label=y).write_csv("val.csv")
    new = pl.DataFrame(z_test, ["cat", "dog", "emu"]).select("emu", "cat", "dog")
    new.with_columns(label=y_test, fox=0.0).write_csv("test.csv")
    wanted = cb.fit_calibrator(y, logits=z, method="vector").predict_proba(logits=z_test)
    fit = "fit val.csv --logits cat,dog,emu --method vector -o cal.json --test test.csv --test-scores emu,dog,cat"
    assert run_json(*fit.split())["after"]["nll"] == approx(cb.nll(y_test, wanted))
    run_json("apply", "cal.json", "test.csv", "--logits", "emu,dog,cat", "-o", "out.csv")
    assert pl.read_csv("out.csv").select("prob_0", "prob_1", "prob_2").to_numpy() == approx(wanted)
    assert cb.load_calibrator("cal.json").predict_proba(logits=new) == approx(wanted[:, [2, 0, 1]])
    code, _, err = run("apply", "cal.json", "test.csv", "--logits", "fox,dog,cat", "-o", "other.csv")
    assert code == 2 and "fitted on the columns" in err


def test_a_frame_names_its_classes():
    y, p = risks()
    calibrator = cb.fit_calibrator(y, both(p))
    for names in (["prob_1", "prob_0"], ["1", "0"], ["True", "False"]):
        swapped = pl.DataFrame(both(p)[:, ::-1], names)
        assert calibrator.predict_proba(swapped) == approx(calibrator.predict_proba(both(p))[:, ::-1])
    truth = pl.DataFrame({"label_a": y, "label_b": 1 - y})
    labels = cb.fit_calibrator(MultiLabel(truth, pl.DataFrame({"prob_a": p, "prob_b": 1 - p})))
    assert labels.predict_proba(pl.DataFrame({"prob_b": 1 - p, "prob_a": p}))[:, 1] == approx(
        calibrator.predict_proba(p)
    )


def test_no_output_names_a_patient(run, tmp_path):
    for name, seed in (("val", 0), ("test", 1)):
        y, p = risks(600, seed)
        pl.DataFrame({"label": y, "prob": p, "patient": [f"MRN{k // 5}" for k in range(600)]}).write_csv(f"{name}.csv")
    command = "fit val.csv --test test.csv --cluster patient -o cal.json --html page.html"
    code, out, _ = run(*command.split())
    assert code == 0 and "share 120 clusters" in out
    assert (
        "MRN1" not in out + (tmp_path / "cal.json").read_text() + (tmp_path / "page.html").read_text().split("<img")[0]
    )


def test_a_prior_s_interval_holds_the_truth():
    (coverage, false_shifts), (shifted_coverage, shifts) = (
        prior_shift.rates(case, 100) for case in ("8%, weak model", "8% to 20%, weak model")
    )
    assert min(coverage, shifted_coverage) >= 0.9 and false_shifts <= 0.1 and shifts > 0.75


def test_a_shift_within_noise_is_shown_and_not_made(run):
    rng = np.random.default_rng(1)
    (y, z), (_, new) = (prior_shift.draw((0.92, 0.08), 0.8, n, rng) for n in (1_250, 5_000))
    (calibrator := cb.fit_calibrator(y, logits=z)).save("cal.json")
    pl.DataFrame(new, ["logit_0", "logit_1"]).write_csv("new.csv")
    command = ["apply", "cal.json", "new.csv", "--prior", "estimate", "-o", "out.csv"]
    assert "no shift" in run(*command)[1]
    assert pl.read_csv("out.csv").to_numpy() == approx(calibrator.predict_proba(logits=new))
    estimate = json.loads(run(*command, "--json")[1])["estimate"]
    assert estimate["low"][1] < 0.08 < estimate["high"][1]


def test_an_intercept_matches_the_event_rate():
    (y, p), (y_test, p_test) = risks(), risks(seed=1)
    calibrator = cb.fit_calibrator(y, p, method="intercept")
    shift = brentq(lambda c: expit(logit(p) + c).mean() - y.mean(), -9, 9)
    assert calibrator.predict_proba(p) == approx(expit(logit(p) + shift))
    result = cb.evaluate_calibrator(calibrator, y_test, p_test)
    before, after = result.before.unbinned.risk, result.after.unbinned.risk
    assert after.slope.value == approx(before.slope.value, rel=1e-3) and "O/E" in str(result)
    assert after.observed_over_expected.value == approx(y_test.mean() / expit(logit(p_test) + shift).mean())


def test_centred_isotonic_joins_the_centres_and_keeps_the_ranking():
    p = np.repeat([0.1, 0.3, 0.6, 0.8], [10, 20, 10, 10])
    y = np.concatenate([np.arange(n) < hits for n, hits in [(10, 1), (20, 10), (10, 2), (10, 9)]])
    calibrator = cb.fit_calibrator(y, p, method="centred-isotonic")  # The middle two pool to 12 / 30, at 0.4.
    assert calibrator.predict_proba([0, 0.25, 0.4, 0.6, 1]) == approx([0.1, 0.25, 0.4, 0.65, 0.9], abs=1e-6)
    (y, p), (y_test, p_test) = risks(500), risks(seed=1)
    after = cb.fit_calibrator(y, p, method="centred-isotonic").predict_proba(p_test)
    assert (np.argsort(after) == np.argsort(p_test)).all() and cb.ece(y_test, after) < 0.03
