"""Before and after, in Python and through `calibrant fit` and `calibrant apply`."""

import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit, softmax

import calibrant as cb
from calibrant.data.multilabel import MultiLabel
from calibrant.recalibration.methods import assign_folds
from simulations.recalibration import shares

NAMES = ["cat", "dog", "emu"]


def rows(n=500, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 2, (n, 3))
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1), 3 * z + [0, 0, 2]


def several_labels(seed):
    rng = np.random.default_rng(seed)
    odds = rng.normal(0, 2, (600, 2))
    y = (rng.random(odds.shape) < expit(odds + np.array([1.5, -1.5]))).astype(float)
    y[::10, 1] = np.nan
    return y, expit(odds)


def frame(seed):
    y, z = rows(seed=seed)
    logits = {f"logit_{name}": z[:, k] for k, name in enumerate(NAMES)}
    ids = [f"0{seed}{i:03}" for i in range(len(y))]
    return pl.DataFrame({"id": ids, **logits, "label": np.array(NAMES)[y], "site": ["a", "b"] * (len(y) // 2)})


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame(0).write_csv("val.csv")
    frame(1).write_csv("test.csv")
    y, z = rows()
    cb.fit_calibrator(y, logits=z, classes=NAMES, method="vector").save("vector.json")
    return tmp_path


def test_figures_are_of_the_test_rows():
    (y, z), (y_test, z_test) = rows(), rows(seed=1)
    calibrator = cb.fit_calibrator(y, logits=z, method="vector")
    result, after = cb.evaluate_calibrator(calibrator, y_test, logits=z_test), calibrator.predict_proba(logits=z_test)
    assert (result.before.nll, result.after.ece.value) == approx((cb.nll(y_test, logits=z_test), cb.ece(y_test, after)))
    assert result.changed == np.count_nonzero(after.argmax(axis=1) != z_test.argmax(axis=1)) > 0
    assert result.findings[0].kind == "helped" and result.differences.nll.high < 0
    assert result.to_html().count("<img") == 2 and "Afterwards" in result.to_markdown()


def test_a_calibrator_for_another_model_is_seen_to_harm():
    (y, z), (y_test, z_test) = rows(), rows(seed=1)
    result = cb.evaluate_calibrator(cb.fit_calibrator(y, logits=z), y_test, logits=z_test / 3)
    assert result.findings[0].kind == "harmed"


def test_cross_validation_never_scores_a_fitted_row():
    rng = np.random.default_rng(0)
    y, p = rng.integers(0, 2, 400), rng.random(400)  # Only memorising could beat ln 2.
    calibrator = cb.fit_calibrator(y, p, method="histogram", n_bins=100)
    result = cb.evaluate_calibrator(calibrator, y, p, cross_validate=True)
    assert cb.nll(y, calibrator.predict_proba(p)) < np.log(2) < result.after.nll
    folds, wanted = assign_folds(cb.Predictions(y, p), np.random.default_rng(0)), np.empty(400)
    for k in range(5):
        part = cb.fit_calibrator(y[folds != k], p[folds != k], method="histogram", n_bins=100)
        wanted[folds == k] = part.predict_proba(p[folds == k])
    assert (result.judged_on, result.folds, result.after.nll) == ("cross-validation", 5, approx(cb.nll(y, wanted)))


def test_auto_chooses_again_inside_each_fold():
    y, z = rows(200)
    p, y = expit(z[:, 0]), y == 0
    result = cb.evaluate_calibrator(cb.fit_calibrator(y, p, method="auto"), y, p, cross_validate=True)
    folds, wanted = assign_folds(cb.Predictions(y, p), np.random.default_rng(0)), np.empty(200)
    for k in range(5):
        wanted[folds == k] = cb.fit_calibrator(y[folds != k], p[folds != k], method="auto").predict_proba(p[folds == k])
    assert result.after.nll == approx(cb.nll(y, wanted)) and "chosen" in str(result)


def test_the_fitted_rows_are_refused_in_any_order_or_precision(tmp_path):
    y, z = rows()
    cb.fit_calibrator(y, logits=z).save(tmp_path / "saved.json")
    calibrator = cb.load_calibrator(tmp_path / "saved.json")
    with pytest.raises(cb.InputError, match="rows that the calibrator was fitted on"):
        cb.evaluate_calibrator(calibrator, y[::-1], logits=z[::-1].astype(np.float32))
    with pytest.raises(cb.InputError, match="not the rows"):
        cb.evaluate_calibrator(calibrator, y[1:], logits=z[1:], cross_validate=True)


def test_signs_of_overlap_are_reported():
    y, z = rows(1_000)

    def overlaps(fitted, tested, z, **more):
        calibrator = cb.fit_calibrator(y[fitted], logits=z[fitted], **{k: v[fitted] for k, v in more.items()})
        result = cb.evaluate_calibrator(
            calibrator, y[tested], logits=z[tested], **{k: v[tested] for k, v in more.items()}
        )
        return " ".join(finding.text for finding in result.findings if finding.kind == "overlap")

    assert overlaps(slice(600), slice(500, None), z).startswith("100 test rows repeat")
    assert overlaps(slice(500), slice(500, None), z.round()) == ""
    assert "share 1 cluster, so" in overlaps(slice(500), slice(500, None), z, cluster=np.arange(1_000) // 7)


@pytest.mark.parametrize("cross_validate", [False, True])
def test_the_intervals_hold_the_truth(cross_validate):
    ece, nll, false_claims = shares("calibrated", "beta", 500, cross_validate, 40)
    assert ece >= 0.9 and false_claims <= 0.05 and (nll >= 0.85 or cross_validate)


def test_each_label_gets_its_own_map():
    (y, p), (y_test, p_test) = several_labels(0), several_labels(1)
    calibrator = cb.fit_calibrator(MultiLabel(y, p, classes=["a", "b"]))
    known = ~np.isnan(y[:, 1])
    out = calibrator.predict_proba(p_test)
    assert out[:, 1] == approx(cb.fit_calibrator(y[known, 1], p[known, 1]).predict_proba(p_test[:, 1]))
    assert (calibrator.predict_proba(p_test[:, ::-1], classes=["b", "a"]) == out[:, ::-1]).all()
    result = cb.evaluate_calibrator(calibrator, MultiLabel(y_test, p_test, classes=["a", "b"]))
    assert result.labels["a"].after.nll == approx(cb.nll(y_test[:, 0], out[:, 0]))
    assert "helped 2" in str(result) and result.to_html().count("<img") == 4
    for cross_validate in (False, True):
        with pytest.raises(cb.InputError, match="one label per row"):
            cb.evaluate_calibrator(calibrator, y[:, 0], p[:, 0], cross_validate=cross_validate)


@pytest.mark.parametrize("method", ["temperature", "vector", "beta"])
def test_images_are_rows_of_pixels(method):
    y, z = rows(640)
    labels, images = y.reshape(10, 8, 8), np.ascontiguousarray(np.moveaxis(z.reshape(10, 8, 8, 3), -1, 1))
    calibrator = cb.fit_calibrator(labels, logits=images, method=method)
    wanted = cb.fit_calibrator(y, logits=z, method=method).predict_proba(logits=z)
    assert np.moveaxis(calibrator.predict_proba(logits=images, class_axis=1), 1, -1).reshape(-1, 3) == approx(wanted)
    assert cb.evaluate_calibrator(calibrator, labels, logits=images, cross_validate=True).after.n == 640


def test_a_choice_that_is_not_offered_takes_no_share():
    y, z = rows()
    uneven = [list(row[: 2 if label < 2 and i % 2 else 3]) for i, (label, row) in enumerate(zip(y, z, strict=True))]
    out = cb.fit_calibrator(y, logits=uneven, method="vector").predict_proba(logits=uneven)
    assert out[[len(row) == 2 for row in uneven], 2].max() < 1e-300 and out.sum(axis=1) == approx(1)
    with pytest.raises(cb.InputError, match="uneven length"):
        cb.fit_calibrator(y, logits=uneven).predict_proba(logits=uneven, classes=[2, 1, 0])


def test_fit_with_a_test_set(files, run_json):
    result = run_json("fit", "val.csv", "--test", "test.csv", "-o", "cal.json", "--plot", "both.png")
    (y, z), (y_test, z_test) = rows(), rows(seed=1)
    temperature = cb.fit_calibrator(y, logits=z).temperature
    assert result["temperature"] == cb.load_calibrator("cal.json").temperature == approx(temperature)
    assert result["after"]["nll"] == approx(cb.nll(y_test, logits=z_test / temperature))
    assert (result["judged_on"], result["changed"]) == ("test", 0) and (files / "both.png").stat().st_size


def test_fit_without_one_is_cross_validated_and_shows_groups(files, run):
    code, out, _ = run("fit", "val.csv", "-o", "cal.json", "--by", "site")
    assert code == 0 and "Cross-validated in 5 folds" in out and "Each group" in out
    assert max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--test val.csv", "fitted on. .* leave out --test"),
        ("--test shuffled.parquet", "fitted on"),
        ("--test mixed.csv", "share 2 ids .*'00000'.* --ignore-ids"),
        ("--test-label label", "Pass --test FILE"),
        ("--method sigmoid", "'sigmoid' is not known"),
        ("--html cal.json", "also an input or another output"),
    ],
)
def test_fit_refuses_and_writes_nothing(files, run, arguments, message):
    frame(0).reverse().drop("id").write_parquet("shuffled.parquet")
    pl.concat([frame(1), frame(0).head(2)]).write_csv("mixed.csv")
    code, _, err = run("fit", "val.csv", "-o", "cal.json", *arguments.split())
    assert code == 2 and pl.Series([err]).str.contains(message).all() and not (files / "cal.json").exists()


def test_sets_that_number_their_own_rows(files, run):
    frame(1).with_columns(frame(0)["id"]).write_csv("renumbered.csv")
    assert run("fit", "val.csv", "-o", "cal.json", "--test", "renumbered.csv", "--ignore-ids")[0] == 0


def test_apply_keeps_other_columns_and_matches_classes_by_name(files, run, run_json):
    given = frame(1).select("site", "logit_emu", "id", "logit_cat", "logit_dog")
    given.write_csv("new.csv")
    assert run_json("apply", "vector.json", "new.csv", "-o", "out.csv")["n"] == 500
    out = pl.read_csv("out.csv", infer_schema=False)
    assert out.columns == ["site", "prob_emu", "id", "prob_cat", "prob_dog"]
    assert out.select("site", "id").equals(given.select("site", "id"))
    wanted = cb.load_calibrator("vector.json").predict_proba(logits=rows(seed=1)[1])
    assert (out.select(f"prob_{name}" for name in NAMES).cast(float).to_numpy() == wanted).all()
    run("apply", "vector.json", "test.csv", "-o", "out.parquet")
    assert run_json("report", "out.parquet")["nll"] == approx(cb.nll(rows(seed=1)[0], wanted))


def test_apply_to_arrays_lists_and_mappings(files, run):
    z = rows(seed=1)[1]
    wanted = cb.load_calibrator("vector.json").predict_proba(logits=z)
    np.save("z.npy", z)
    np.savez("z.npz", logits=z, id=np.arange(500))
    pl.DataFrame({"logits": z.tolist()}).write_parquet("lists.parquet")
    pl.DataFrame({"logits": [json.dumps(dict(zip(NAMES, row, strict=True))) for row in z.tolist()]}).write_csv(
        "maps.csv"
    )
    for arguments in (
        "z.npy --kind logits -o o.npy",
        "z.npz -o o.npz",
        "lists.parquet -o o.parquet",
        "maps.csv -o o.csv",
    ):
        assert run("apply", "vector.json", *arguments.split())[0] == 0
    assert (np.load("o.npz")["id"] == np.arange(500)).all() and pl.read_csv("o.csv").columns[0] == "prob_cat"
    lists = pl.read_parquet("o.parquet")["probs"].to_list()
    for out in np.load("o.npy"), np.load("o.npz")["probs"], lists, pl.read_csv("o.csv"):
        assert (np.asarray(out) == wanted).all()


def test_apply_keeps_rows_of_different_lengths(files, run):
    pl.DataFrame({"logits": [[1.0, 2.0], [0.0, 1.0, 5.0]]}).write_parquet("uneven.parquet")
    assert run("apply", "vector.json", "uneven.parquet", "-o", "out.parquet")[0] == 0
    out = pl.read_parquet("out.parquet")["probs"]
    assert out.list.len().to_list() == [2, 3] and out.list.sum().to_list() == approx([1, 1])


def test_apply_leaves_a_missing_score_in_its_place(files, run):
    cb.fit_calibrator([0, 1, 0, 1, 1], confidence=[0.2, 0.4, 0.6, 0.8, 0.9]).save("cal.json")
    (files / "new.csv").write_text("item,confidence\na,90\nb,\nc,20\n")
    code, _, err = run("apply", "cal.json", "new.csv", "--percent", "-o", "out.csv")
    assert code == 2 and "new.csv, row 3 " in err and not (files / "out.csv").exists()
    assert run("apply", "cal.json", "new.csv", "--percent", "--drop-missing", "-o", "out.csv")[0] == 0
    high, low = cb.load_calibrator("cal.json").predict_proba(confidence=[0.9, 0.2])
    assert pl.read_csv("out.csv").rows() == [("a", high), ("b", None), ("c", low)]


def test_apply_adjusts_to_a_given_or_estimated_prior(files, run_json):
    y, z = rows(20_000, seed=2)
    cb.fit_calibrator(y, logits=z, classes=NAMES, method="vector").save("cal.json")
    y, z = rows(6_000, seed=3)
    kept = (y == 0) | (np.arange(len(y)) % 5 == 0)
    pl.DataFrame({f"logit_{NAMES[k]}": z[kept, k] for k in (2, 0, 1)}).write_csv("shifted.csv")
    estimate = run_json("apply", "cal.json", "shifted.csv", "--prior", "estimate", "-o", "out.csv")["prior"]
    assert [estimate[name] for name in NAMES] == approx(np.bincount(y[kept]) / kept.sum(), abs=0.03)
    run_json("apply", "cal.json", "shifted.csv", "--prior", "0.7,0.15,0.15", "-o", "out.csv")
    assert pl.read_csv("out.csv")["prob_cat"].mean() == approx(0.7, abs=0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("vector.json test.csv -o test.csv", "also an input"),
        ("vector.json test.csv -o link.csv", "also an input"),
        ("vector.json test.csv -o vector.json", "also an input"),
        ("vector.json test.csv -o out.npy", "lose the other columns"),
        ("vector.json test.csv -o out.txt", "no table format"),
        ("vector.json test.csv --logits logit_cat,logit_dog -o out.csv", "3 scores per row, not 2"),
        ("vector.json test.csv --probs logit_* -o out.csv", "fitted on logits, not probabilities"),
        ("vector.json test.csv --prior 0.2 -o out.csv", "--prior: it is not 3 shares"),
        ("vector.json test.csv --prior half -o out.csv", "--prior"),
        ("test.csv vector.json -o out.csv", "none of the things that are saved"),
        ("yes.json no.csv -o out.csv", "score of class 'yes', not 'no'"),
    ],
)
def test_apply_refuses_and_changes_nothing(files, run, arguments, message):
    (files / "link.csv").symlink_to("test.csv")
    (files / "no.csv").write_text("prob_no\n0.3\n")
    cb.fit_calibrator(["no", "yes", "no", "yes"], [0.2, 0.4, 0.6, 0.8], pos_label="yes").save("yes.json")
    before = {path: path.read_bytes() for path in files.iterdir()}
    code, _, err = run("apply", *arguments.split())
    assert code == 2 and message in err and before == {path: path.read_bytes() for path in files.iterdir()}


def test_multi_label_files(files, run_json):
    y, p = several_labels(0)
    columns = {"label_a": y[:, 0], "label_b": y[:, 1], "prob_a": p[:, 0], "prob_b": p[:, 1]}
    pl.DataFrame(columns, nan_to_null=True).write_csv("labels.csv")
    assert list(run_json("fit", "labels.csv", "--multilabel", "-o", "cal.json")["labels"]) == ["a", "b"]
    run_json("apply", "cal.json", "labels.csv", "-o", "out.csv")
    wanted = cb.fit_calibrator(MultiLabel(y, p)).predict_proba(p)
    assert pl.read_csv("out.csv").select("prob_a", "prob_b").to_numpy() == approx(wanted)


@pytest.mark.real_data
def test_published_temperatures(data):
    small = np.load(data / "cifar10_resnet50_flsd53.npz")
    assert cb.fit_calibrator(small["val_labels"], logits=small["val_logits"]).temperature == approx(1.0625841, abs=1e-6)
    val, test = (np.load(data / f"cifar100_resnet50_{part}.npz") for part in ("val", "test"))
    calibrator = cb.fit_calibrator(val["labels"], logits=val["logits"])
    assert calibrator.temperature == approx(1.0516792, abs=1e-6)
    result = cb.evaluate_calibrator(calibrator, test["labels"], logits=test["logits"])
    assert result.after.ece.value == approx(0.0481263, abs=1e-6)


@pytest.mark.real_data
@pytest.mark.parametrize(("method", "theirs"), [("vector", 0.9877), ("matrix", 0.9881)])
def test_structured_scaling_matches_probmetrics(data, method, theirs):
    """Its test NLLs are from probmetrics 1.3.0, `get_calibrator("svs")` and `"sms"`."""
    val, test = (np.load(data / f"cifar100_resnet50_{part}.npz") for part in ("val", "test"))
    calibrator = cb.fit_calibrator(val["labels"], softmax(val["logits"], axis=1), method=method)
    assert cb.nll(test["labels"], calibrator.predict_proba(softmax(test["logits"], axis=1))) == approx(theirs, abs=2e-4)
