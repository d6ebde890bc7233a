"""Features used together: an option is honoured or refused, and a file's copy reads as the file does."""

import json

import numpy as np
import polars as pl
import pytest
from log_files import STAMP, choice_record, write_lines
from pytest import approx

import calibrant as cb


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    p, rows = rng.random((2, 200)), np.arange(200)
    y = (rng.random(p.shape) < p**2).astype(int)
    side = {"id": [f"-v{k}" for k in rows], "site": ["=north", "@south"] * 100, "patient": rows // 5, "w": rows + 1}
    binary = pl.DataFrame(side | {"label": y[0], "prob": p[0]})
    binary.write_csv("binary.csv")
    binary.with_columns(pl.col("prob") * 100).write_csv("percent.csv")
    binary.write_excel("book.xlsx", worksheet="val")
    pl.DataFrame(side | {"label_a": y[0], "label_b": y[1], "prob_a": p[0], "prob_b": p[1]}).write_csv("labels.csv")
    cb.fit_calibrator(y[0], p[0]).save("cal.json")
    write_lines(
        tmp_path / f"samples_t_{STAMP}.jsonl", [choice_record(k, [0.7, 0.3], k % 2, acc=1 - k % 2) for k in range(4)]
    )


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("report labels.csv --classwise", "--classwise: each of several labels"),
        ("report labels.csv --no-classwise", "--classwise: each of several labels"),
        ("report binary.csv --multilabel", "one score per row"),
        ("report binary.csv --sheet val", "--sheet is for workbooks"),
        ("apply cal.json binary.csv -o out.csv --sheet val", "--sheet is for workbooks"),
        ("report book.xlsx --sheet test", "no sheet 'test'"),
        ("report binary.csv --html .", "it is a folder"),
        ("apply cal.json binary.csv -o out.csv --by site", "whatever --by says"),
        ("apply cal.json binary.csv -o out.csv --cluster patient", "whatever --cluster says"),
        ("apply cal.json binary.csv -o out.csv --label-file labels.csv", "whatever --label-file says"),
        ("apply cal.json binary.csv -o out.csv --weight w", "only towards --prior estimate"),
        ("apply cal.json binary.csv -o out.csv --source token", "--source is for evaluation logs"),
        (f"report samples_t_{STAMP}.jsonl --scale 10", "--scale is for verbalised"),
        (f"apply cal.json samples_t_{STAMP}.jsonl -o out.csv", "the calibrator"),
        ("compare percent.csv binary.csv --percent", "binary.csv: its scores are at most 1"),
        ("check binary.csv --baseline percent.csv --percent", "binary.csv: its scores are at most 1"),
    ],
)
def test_what_cannot_be_honoured_is_refused(run, command, reason):
    code, out, err = run(*command.split())
    assert (code, out) == (2, "") and reason in err


def test_a_sheet_needs_only_one_workbook(run_json):
    assert run_json("compare", "book.xlsx", "binary.csv", "--sheet", "val")["pairing"] == "id"
    with pytest.raises(cb.InputError, match="sheet= is for workbooks"):
        cb.read("binary.csv", sheet="val")


def test_multilabel_results_show_groups_and_clusters(run):
    assert "200 rows of 2 labels, in 40 clusters" in run("report", "labels.csv", "--cluster", "patient")[1]
    out = run("fit", "labels.csv", "-o", "labels.json", "--by", "site", "--cluster", "patient")[1]
    assert out.count("@south") == 2 and "in 40 clusters" in out and "undefined" not in out


def test_ids_and_groups_survive_apply(run, run_json):
    run("apply", "cal.json", "binary.csv", "-o", "out.csv")
    assert pl.read_csv("out.csv").row(0)[:2] == ("'-v0", "'=north")
    comparison = run_json("compare", "binary.csv", "out.csv", "--by", "site")
    assert comparison["pairing"] == "id"
    assert list(comparison["reports"]["out.csv"]["groups"]) == ["=north", "@south"]


def test_a_class_in_brackets_is_not_a_list():
    pl.DataFrame({"label": ["[PAD]", "cat"], "prob_[PAD]": [0.8, 0.4], "prob_cat": [0.2, 0.6]}).write_csv("in.csv")
    assert cb.nll(cb.read("in.csv")) == approx(-np.log([0.8, 0.6]).mean())


def test_a_label_beyond_64_bits_is_refused(tmp_path):
    (tmp_path / "in.json").write_text(json.dumps({"label": [0, 10**30], "prob": [0.2, 0.7]}))
    with pytest.raises(cb.InputError, match="not 0 or 1"):
        cb.read("in.json")


@pytest.mark.parametrize("key", [b"\x97", b"\\q"])
def test_a_damaged_question_id_is_refused(tmp_path, key):
    record = b'{"response": "Confidence: 80%", "judge_response": {"correct": "yes", "confidence": 80}}'
    (tmp_path / "in.json").write_bytes(b'{"' + key + b'": ' + record + b"}")
    with pytest.raises(cb.InputError, match="record 1: it cannot be read"):
        cb.read("in.json")


def images(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 2, (30, 3, 4, 4))
    return (z * rng.random((30, 1, 1, 1)) + rng.gumbel(size=z.shape)).argmax(axis=1), z


def test_two_stacks_of_images_share_no_clusters():
    (y, z), (y_test, z_test) = images(0), images(1)
    result = cb.evaluate_calibrator(cb.fit_calibrator(y, logits=z), y_test, logits=z_test)
    assert "share" not in str(result)


def test_images_pair_by_id_in_any_order():
    (y, z), ids = images(0), np.arange(30)
    first = cb.Predictions(y, logits=z, ids=ids)
    in_order, backwards = (
        cb.compare({"a": first, "b": cb.Predictions(y[k], logits=z[k] / 2, ids=k)}).differences["b"].nll
        for k in (ids, ids[::-1])
    )
    assert (backwards.low, backwards.high) == approx((in_order.low, in_order.high))


def test_constant_scores_give_no_estimate_of_the_prior():
    with pytest.raises(cb.InputError, match="say nothing of the classes' shares"):
        cb.estimate_prior([0.5] * 100, source=0.52)


@pytest.mark.parametrize("command", ["fit {} --test {} -o out.json", "compare {} {}"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_score_of_class_0_is_not_taken_for_that_of_class_1(run, command, order):
    other = pl.read_csv("binary.csv").select("label", prob_0=1 - pl.col("prob"))
    other.write_csv("other.csv")
    code, _, err = run(*command.format(*["binary.csv", "other.csv"][::order]).split())
    assert code == 2 and "'0'" in err and "'1'" in err


def replies(tmp_path):
    records = [
        {"id": k, "target": "AB"[k % 3 == 0], "response": "Answer: A\nConfidence: 80%", "samples": ["A", "A", "B"]}
        | {"subject": None if k < 4 else "xy"[k % 2], "w": None if k == 4 else k + 1}
        for k in range(30)
    ]
    return write_lines(tmp_path / "replies.jsonl", records)


def test_drop_missing_reaches_a_logs_groups_and_weights(run, run_json, tmp_path):
    command = "report", replies(tmp_path), "--by", "subject", "--weight", "w"
    assert "Or pass --drop-missing" in run(*command)[2]
    report, kept = run_json(*command, "--drop-missing"), np.arange(5, 30)
    assert report["left_out"] == {"missing value": 5} and list(report["groups"]) == ["x", "y"]
    assert report["accuracy"] == approx(np.average(kept % 3 != 0, weights=kept + 1))


def test_a_calibrator_is_not_used_on_another_kind_of_confidence(tmp_path):
    stated, votes = (cb.read(replies(tmp_path), source=source) for source in ("verbalised", "agreement"))
    with pytest.warns(UserWarning, match="same score"):
        calibrator = cb.fit_calibrator(stated)
    calibrator.save(tmp_path / "saved.json")
    loaded = cb.load_calibrator(tmp_path / "saved.json")
    assert "(verbalised confidence)" in str(loaded) and len(loaded.apply(stated)) == len(stated)
    for use in (loaded.apply, lambda rows: cb.evaluate_calibrator(calibrator, rows, ignore_ids=True)):
        with pytest.raises(cb.InputError, match=r"fitted on 'verbalised.*hold 'agreement"):
            use(votes)
