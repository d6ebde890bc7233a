"""Files as people save them give the clean file's answer, or a message that names the cause."""

import gzip
import io
import json
import pickle
import sys

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
import safetensors.numpy
from pytest import approx
from scipy.special import softmax
from table_files import LOGITS, NLL, ROWS, WIDE, WRITERS, Y, workbook

import calibrant as cb

CLEAN = "label,prob\n1,0.9\n0,0.25\n1,0.5\n0,0.85\n"
BRIER = (0.1**2 + 0.25**2 + 0.5**2 + 0.85**2) / 4
GRADED = CLEAN.replace("label,prob", "correct,confidence")


@pytest.fixture
def file(tmp_path):
    def write(content, name="in.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def relabelled(text, one, zero):
    return text.replace("\n1,", f"\n{one},").replace("\n0,", f"\n{zero},")


def with_column(name, cell):
    header, *rows = CLEAN.splitlines()
    return "\n".join([f"{name},{header}", *(f"{cell},{row}" for row in rows)])


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME_AS_CLEAN = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   ").replace("\n", "\n "),
    "NumPy's header": "# " + CLEAN.replace(",", " "),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": 'label,prob\n1,"0,9"\n0,"0,25"\n1,"0,5"\n0,"0,85"\n',
    "sep line": "sep=;\n" + EUROPEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no BOM": CLEAN.encode("utf-16-le"),
    "Windows-1252": with_column("site", "Zürich – “Süd”").encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).replace("5\n", "5\r", 1),
    "titles": "Model B,\nRows,4\n\n" + CLEAN,
    "a year for a title": "2024\n" + CLEAN,
    "comments": "# seed 3, fold 1, final\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,\n  \n"),
    "files joined with cat": CLEAN.replace("1,0.5", "label,prob\n1,0.5"),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("prob,", "prob"),
    "pandas index": with_column("", "7"),
    "stray quotes": with_column("screen", '5" wide'),
    "line breaks in cells": with_column("question", '"Which,\nif any?"'),
    "case and spaces": CLEAN.replace("label,prob", " True Label , PROB").replace(",0", " , 0"),
    "percent signs": "label,prob\n1,90%\n0,25 %\n1,50.0%\n0,85%\n",
    "labels as floats": relabelled(CLEAN, "1.0", "0.0"),
    "yes and no": relabelled(CLEAN, "Yes", " no"),
    "true and false": relabelled(CLEAN, "TRUE", "False"),
    "correct and wrong": relabelled(GRADED, "correct", "Wrong"),
    "the class in the column's name": relabelled(CLEAN, "Cat", "dog").replace("prob", "prob_cat"),
    "the negative class": "label,prob_0\n0,0.9\n1,0.25\n0,0.5\n1,0.85\n",
    "gzipped": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_same_as_the_clean_file(file, content):
    predictions = cb.read(file(content, "run[1].csv"))
    assert (len(predictions), cb.brier(predictions)) == (4, approx(BRIER, abs=1e-15))


def test_what_comes_late_in_a_long_file(file):
    head = "label,prob,site\n" + "1,1,a\n" * 50_000
    for last in ("0,0.4,a", "no,40e-2,a", '0,"0,4",a', "0,0.4,Zürich", "\n\n0,0.4,a"):
        assert cb.brier(cb.read(file((head + last).encode("cp1252")))) == approx(0.16 / 50_001)
    with pytest.raises(cb.InputError, match=r"row 50002 .*4 cells"):
        cb.read(file(head + "0,0,4,a\n"))


@pytest.mark.parametrize("name", WRITERS)
def test_formats(tmp_path, name):
    WRITERS[name](tmp_path / name)
    predictions = cb.read(tmp_path / name)
    assert (len(predictions), cb.nll(predictions)) == (40, approx(NLL, abs=1e-6))


@pytest.mark.parametrize(
    "write",
    [
        np.savetxt,
        lambda path, array: np.savetxt(path, array, delimiter=","),
        lambda path, array: pd.DataFrame(array).to_csv(path),
        lambda path, array: path.write_text(json.dumps(array.tolist())),
    ],
)
def test_scores_and_labels_with_no_names(tmp_path, write):
    write(tmp_path / "z.txt", LOGITS)
    write(tmp_path / "y.txt", Y)
    write(tmp_path / "both.dat", np.column_stack([Y, LOGITS]))
    assert cb.nll(cb.read(tmp_path / "z.txt", kind="logits", label_file=tmp_path / "y.txt")) == approx(NLL)
    with pytest.raises(cb.InputError, match="kind="):
        cb.read(tmp_path / "z.txt", label_file=tmp_path / "y.txt")
    if not (tmp_path / "both.dat").read_text().startswith("["):
        assert cb.nll(cb.read(tmp_path / "both.dat", kind="logits", label="0")) == approx(NLL)


def test_npy_is_mapped_and_not_read(tmp_path):
    np.save(tmp_path / "z.npy", LOGITS)
    np.save(tmp_path / "y.npy", Y)
    values = cb.read(tmp_path / "z.npy", kind="logits", label_file=tmp_path / "y.npy").scores.values
    while not isinstance(values, np.memmap):
        values = values.base
    assert values.filename == tmp_path / "z.npy"


def test_bfloat16(tmp_path):
    logits = LOGITS.astype(ml_dtypes.bfloat16)
    safetensors.numpy.save_file({"labels": Y, "logits": logits}, tmp_path / "in.safetensors")
    expected = -np.log(softmax(logits.astype(float), axis=1)[np.arange(40), Y]).mean()
    assert cb.nll(cb.read(tmp_path / "in.safetensors")) == approx(expected, abs=1e-6)


@pytest.mark.frameworks
def test_torch_files(tmp_path):
    import torch

    labels, logits = torch.tensor(Y), torch.tensor(LOGITS, requires_grad=True)
    torch.save({"labels": labels, "logits": logits, "epoch": 3}, tmp_path / "dict.pt")
    torch.save((logits, labels), tmp_path / "pair.pt")
    torch.save(logits.bfloat16(), tmp_path / "z.pt")
    torch.save(labels, tmp_path / "y.pt")
    torch.save({"labels": Y, "logits": LOGITS}, tmp_path / "objects.pt")
    assert cb.nll(cb.read(tmp_path / "dict.pt")) == approx(NLL)
    assert cb.nll(cb.read(tmp_path / "pair.pt", logits="0", label="1")) == approx(NLL)
    assert cb.nll(cb.read(tmp_path / "z.pt", kind="logits", label_file=tmp_path / "y.pt")) == approx(NLL, abs=0.01)
    with pytest.raises(cb.InputError, match=r"pickled.*torch\.save"):
        cb.read(tmp_path / "objects.pt")


def test_pickles_are_refused_with_a_line_that_converts_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.pkl").write_bytes(pickle.dumps(WIDE))
    np.savez("in.npz", labels=Y.astype(object), logits=LOGITS)
    with pytest.raises(cb.InputError, match=r"pandas\.read_pickle\('in\.pkl'\)\.to_csv"):
        cb.read("in.pkl")
    with pytest.raises(cb.InputError, match="pickled") as refusal:
        cb.read("in.npz")
    exec(str(refusal.value).partition("in Python: ")[2], {"numpy": np})
    assert cb.nll(cb.read("plain.npz")) == approx(NLL)


def test_standard_input(run_json, monkeypatch):
    for content in (
        CLEAN.encode(),
        gzip.compress(EUROPEAN.encode()),
        pl.read_csv(CLEAN.encode()).write_ndjson().encode(),
    ):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert run_json("report", "-")["brier"] == approx(BRIER)


def test_several_files(file, tmp_path):
    first = file("label,prob\n1,0.9\n0,0.25\n", "part9.csv")
    second = file("Prob;Label\n0,5;yes\n0,85;no\n", "part10.csv")
    assert cb.read(tmp_path / "part*.csv").pairs.values.tolist() == [0.9, 0.25, 0.5, 0.85]
    assert cb.brier(cb.read([second, first])) == approx(BRIER)
    with pytest.raises(cb.InputError, match=r"bad\.csv, row 3 "):
        cb.read([first, file("label,prob\n1,0.5\n1,7\n", "bad.csv")])
    with pytest.raises(cb.InputError, match="prob_2"):
        cb.read([file("y,logit_0,logit_1\n0,1,2\n"), file("y,logit_0,logit_1,prob_2\n0,1,2,3\n", "more.csv")])
    with pytest.raises(cb.InputError, match="twice"):
        cb.read([first, tmp_path / "part*.csv"])


def test_labels_are_joined_by_id(file):
    scores = file("key,prob\n007,0.9\n7,0.25\n8,0.5\n9,0.85\n")
    labels = file("key,sick,site\n9,0,b\n7,0,a\n10,1,a\n8,1,b\n007,1,a\n", "labels.csv")
    predictions = cb.read(scores, label_file=labels, id="key", by="site")
    assert cb.brier(predictions) == approx(BRIER)
    assert (predictions.ids.tolist(), predictions.by.tolist()) == (["007", "7", "8", "9"], list("aabb"))
    assert "1 label had no prediction" in predictions.notes[0]
    partial = file("key,label\n7,0\n007,1\n", "labels.csv")
    with pytest.raises(cb.InputError, match=r"row 4 .*'8' is not in .*2 such rows.*drop_missing="):
        cb.read(scores, label_file=partial, id="key")
    assert cb.read(scores, label_file=partial, id="key", drop_missing=True).left_out == {"missing value": 2}
    with pytest.raises(cb.InputError, match=r"labels\.csv, row 3 .*'7' is there already"):
        cb.read(scores, label_file=file("key,label\n7,0\n7,1\n", "labels.csv"), id="key")


def test_a_lone_column_keeps_its_rows_in_step(file):
    scores = file('confidence\n0.9\n""\n0.8\n0.7\n\n')
    grades = file("correct\ncorrect\nwrong\n\nwrong\n", "grades.csv")
    predictions = cb.read(scores, label_file=grades, drop_missing=True)
    assert (predictions.pairs.values.tolist(), predictions.labels.tolist()) == ([0.9, 0.7], [1, 0])
    labels = file("label\ngrade 1\ngrade 2\n", "labels.csv")
    assert cb.brier(cb.read(file("prob\n0\n1\n"), label_file=labels, pos_label="grade 2")) == 0


def test_a_shared_id_column_is_never_overruled_by_row_order(file):
    labels = file("id,label\nb,0\na,1\n", "labels.csv")
    assert cb.brier(cb.read(file("id,prob\na,1\nb,0\n"), label_file=labels)) == 0


def test_ids_groups_and_clusters(file):
    path = file(
        "id,item_id,year,site,patient,label,prob\n1,01,2019,NA,07,1,0.5\n1,02,2020,EU,7,0,0.5\n2,03,NA,,,0,0.5\n"
    )
    predictions = cb.read(path, by="year", cluster="patient", drop_missing=True)
    assert [a.tolist() for a in (predictions.ids, predictions.by, predictions.cluster)] == [
        ["01", "02"],
        [2019, 2020],
        ["07", "7"],
    ]
    assert cb.read(path, by="site", drop_missing=True).by.tolist() == ["NA", "EU"]
    assert len(set(cb.read(file("label,prob,site\n1,1,caf\xe9\n1,1,cafe\u0301\n", "sites.csv"), by="site").by)) == 1
    assert pickle.loads(pickle.dumps(cb.read(path))).ids.tolist() == ["01", "02", "03"]
    with pytest.raises(cb.InputError, match=r"row 4 .*'patient'.*drop_missing="):
        cb.read(path, cluster="patient")


@pytest.mark.parametrize(
    ("text", "options", "nll"),
    [
        ("label,prob_Big Cat,prob_dog\n big_cat ,0.8,0.2\nDOG,0.2,0.8\n", {}, -np.log(0.8)),
        ("label,prob_a,prob_A\nA,0.2,0.8\na,0.8,0.2\n", {}, -np.log(0.8)),
        ("label,prob_yes,prob_no\n1,0.8,0.2\n0,0.2,0.8\n", {}, -np.log(0.8)),
        ("label,prob_1,prob_0\ntrue,0.8,0.2\nfalse,0.2,0.8\n", {}, -np.log(0.8)),
        ("label,prob_NA,prob_EU\nNA,0.8,0.2\nEU,0.2,0.8\n", {}, -np.log(0.8)),
        ("label,prob_2,prob_1,prob_other\n2,0.8,0.1,0.1\nother,0.1,0.1,0.8\n", {"probs": "prob*"}, -np.log(0.8)),
        ("label,1,2\n1,0.8,0.2\n2,0.2,0.8\n", {"kind": "probs"}, -np.log(0.8)),
        ("label,prob_0\n1,0.2\n1,0.2\n", {}, -np.log(0.8)),
        ("label,run_0\n1,0.8\n0,0.2\n", {"probs": "run_0"}, -np.log(0.8)),
        ("label_0,prob_0\n1,0.8\n0,0.2\n", {"label": "label_0"}, -np.log(0.8)),
        ("label,prob\n2,0.8\n1,0.2\n", {"pos_label": 2}, -np.log(0.8)),
        ("label,prob\nM,0.8\nb,0.2\nm,0.8\n?,0\n", {"pos_label": "m", "ignore_index": "?"}, -np.log(0.8)),
        ("label,prob\nno,0.8\nyes,0.2\n", {"pos_label": "no"}, -np.log(0.8)),
        ("label,prob_cat,prob_dog\n0,0.2,0.8\n", {"classes": "dog,cat"}, -np.log(0.8)),
        ("label,prob_c1,prob_c0\n0,0.2,0.8\n", {}, -np.log(0.8)),
        ("label,cat_p,dog_p\ndog,0.2,0.8\n", {"probs": "*_p"}, -np.log(0.8)),
        ('[{"label": 0, "probs": {"dog": 0.2, "cat": 0.8}}]', {"classes": "cat,dog"}, -np.log(0.8)),
        ('[{"label": 0, "probs": {"LABEL_1": 0.2, "LABEL_0": 0.8}}]', {}, -np.log(0.8)),
        ("label,pred,confidence\ncaf\xe9,cafe\u0301,0.8\n", {}, -np.log(0.8)),
        ("label,logprob\n1,-0.5\n", {}, 0.5),
        ("label,prob\n1,80%\n0,20\n", {"percent": True}, -np.log(0.8)),
        ("label,prob_A,prob_B,prob_C\nA,0.8,0.2,\nC,0.1,0.1,0.8\n", {}, -np.log(0.8)),
        ("correct,confidence\nright,0.8\nunsure,0.2\nwrong,0.2\n", {"pos_label": "Right"}, -np.log(0.8)),
        ("label,pred,confidence\nCat,cat ,0.8\n3,3.0,0.8\ndog,cat,0.2\n", {}, -np.log(0.8)),
        ("label,pred,confidence\nyes,1,0.8\nno,1,0.2\nno,0,0.8\n", {}, -np.log(0.8)),
        ("label,pred,confidence\na,a,0.8\nA,A,0.8\na,A,0.2\n", {"classes": "a,A"}, -np.log(0.8)),
        ("label,pred,confidence\n9007199254740993,9007199254740992,0.2\n1,1,0.8\n", {}, -np.log(0.8)),
        ("val_labels,val_prob,test_labels,test_prob\n0,0.5,1,0.8\n", {"probs": "test_prob"}, -np.log(0.8)),
        ('{"label": 0, "logits": [0, -Infinity, 0]}\n{"label": 1, "logits": [1, 1.0]}\n', {}, np.log(2)),
        (
            '{"label": "a", "probs": {"a": 0.8, "b": 0.2}}\n{"label": "c", "probs": {"c": 0.8, "a": 0.2}}\n',
            {},
            -np.log(0.8),
        ),
    ],
)
def test_labels_meet_their_classes(file, text, options, nll):
    assert cb.nll(cb.read(file(text, "in.txt"), **options)) == approx(nll)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("label,prob,prob\n1,0.5,0.2\n", {}, "several columns are named 'prob'"),
        ("label,Label,prob\n1,0,0.2\n", {}, "could each be the label column.*label="),
        ("label,logit_0,logit_1,logit_max\n1,0,1,1\n", {}, "could each be the scores.*logits="),
        ("label,prob\n1,90\n0,25\n", {}, "row 2 .*percent="),
        ("label,prob\n1,90%\n0,0.5\n", {}, "row 3 .*no % sign.*percent="),
        ("label,prob\n1,0.5\n2,0.5\n", {}, "row 3 .*pos_label="),
        ("label,prob\nyes,0.5\nmaybe,0.5\n", {}, "row 3 .*'maybe'"),
        ("label,prob\npass,0.5\nfail,0.5\n", {}, "pos_label="),
        ("label,prob\ncat,0.5\ndog,0.5\n", {"pos_label": "cow"}, "no label equals 'cow'"),
        ("label,prob_cat,prob_dog\ncat,0.5,0.5\ncow,0.5,0.5\n", {}, "row 3 .*'cow' is not one of 'cat', 'dog'"),
        ("label,prob_cat,prob_dog\ncat,0.5,0.5\n0,0.5,0.5\n", {}, "row 3 .*0 is not one of"),
        ('[{"label": 0, "probs": {"dog": 0.6, "cat": 0.4}}]', {}, "keys have no order.*classes="),
        ("correct,confidence\nCorrect,0.5\nOdd,0.5\n", {}, "row 3 .*'Odd'.*pos_label='Correct'.*ignore_index='Odd'"),
        ("label,pred,confidence\na,a,0.5\nA,A,0.5\n", {}, "one class or two.*classes="),
        ("label,pred,confidence\ncat,0,0.5\ndog,1,0.5\n", {}, "no predicted label"),
        ('label,prob,w\n1,0.5,"1,200"\n', {"weight": "w"}, "row 2 .*'w'.*thousands"),
        (
            "Title\n\nlabel,prob\n1,0.5\n\n1,\n,\n0,NA\n",
            {},
            r"row 6 \(the header is row 3\).*2 such rows.*drop_missing=",
        ),
        ("label,prob\n1,0.5\nTotal,0.5\n", {}, "row 3 .*'Total'"),
        ("note,label,prob\na,1,0.5\n1,0,1,0.5\n", {}, "row 3 .*4 cells"),
        ('label,prob,note\n1,0.5,"a\n0,0.5,b\n', {}, "not closed"),
        ('label,probs\n0,"[0.5, 0.5]"\n0,"[0.5, x]"\n', {}, "row 3 .*'x' is not a number"),
        ('label,probs\n2,"[0.5, 0.5]"\n0,"[0.5, 0.2, 0.3]"\n', {}, "row 2 .*the row has 2"),
        ('label,probs\n0,"[0.5, 0.5]"\n0,\n', {}, "row 3 .*drop_missing="),
        ('{"label": 1, "prob": 0.5}\n{"label": 1, "prob":\n', {}, "line 2: it cannot be read"),
        ('{"label": 1, "prob": 0.5}\n{"label": 1, "prob": NaN}\n', {}, "row 1 .*drop_missing="),
        ('[{"label": 1, "probs": ' + "[" * 100 + "]" * 100 + "}]", {}, "nested more than 64"),
        ("[" * 100_000, {}, "nested more than 64"),
        ("a," * 300_001 + "\n", {}, "more than 300,000 columns"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_what_is_unclear_is_refused(file, text, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.read(file(text, "in.txt"), **options)


def test_two_likely_sheets(tmp_path):
    workbook(tmp_path / "in.xlsx", val=ROWS[:5], test=ROWS)
    with pytest.raises(cb.InputError, match=r"'val', 'test'.*sheet="):
        cb.read(tmp_path / "in.xlsx")
    assert cb.nll(cb.read(tmp_path / "in.xlsx", sheet="test")) == approx(NLL)


def test_rows_are_not_matched_by_place_against_a_column_that_both_files_have(file):
    scores = file("scan,prob\na,1\nb,0\n")
    with pytest.raises(cb.InputError, match=r"'scan' shows .* another order.*id="):
        cb.read(scores, label_file=file("scan,label\nb,0\na,1\n", "labels.csv"))
    with pytest.raises(cb.InputError, match="'sample_id' shows"):
        cb.read(file("id,prob\n1,1\n2,0\n", "ids.csv"), label_file=file("sample_id,label\n2,0\n1,1\n", "labels.csv"))
    assert cb.brier(cb.read(scores, label_file=file("scan,label\na,1\nb,0\n", "labels.csv"))) == 0


def test_numbered_labels_need_an_order_that_is_not_in_doubt(file):
    path = file("label,prob_dog,prob_cat\n0,0.8,0.2\n")
    with pytest.raises(cb.InputError, match="classes='dog,cat'"):
        cb.read(path)
    for options, nll in [
        ({"classes": "dog,cat"}, 0.8),
        ({"classes": "cat,dog"}, 0.2),
        ({"probs": "prob_dog,prob_cat"}, 0.8),
    ]:
        assert cb.nll(cb.read(path, **options)) == approx(-np.log(nll))
    assert cb.nll(cb.read(file("label,prob_cat,prob_dog\n0,0.8,0.2\n"))) == approx(-np.log(0.8))


def test_rows_are_not_grouped_by_their_outcome(file):
    for options in ({}, {"label": "label"}):
        with pytest.raises(cb.InputError, match=r"by: 'label' holds the outcomes.*classwise="):
            cb.read(file(CLEAN), by="label", **options)
    assert cb.read(file("label,pred,confidence\na,a,1\na,b,0\n"), by="pred").by.tolist() == ["a", "b"]


def test_arrays_of_bytes_dates_and_other_byte_orders(tmp_path):
    names, days = np.char.encode(["café", "tea"]), np.array([0, 86_400], "M8[s]")
    np.savez(tmp_path / "in.npz", label=names, prob_café=np.array([0.75, 0.5], ">f4"), day=days)
    predictions = cb.read(tmp_path / "in.npz", by="day")
    assert cb.brier(predictions) == approx((0.25**2 + 0.5**2) / 2)
    assert [day[:10] for day in predictions.by] == ["1970-01-01", "1970-01-02"]


@pytest.mark.parametrize(
    "late",
    [
        '{""b"": 0.25, ""a"": 0.75}',
        '{""a"": 0.75, ""c"": 0.25}',
        "{'a': np.float32(0.75), 'b': 0.25}",
        '{""a"": ""75%"", ""b"": 0.25}',
    ],
)
def test_a_late_mapping_that_is_unlike_the_first(file, late):
    text = "label,probs\n" + 'a,"{""a"": 0.75, ""b"": 0.25}"\n' * 200 + f'a,"{late}"\n'
    if "%" in late:
        with pytest.raises(cb.InputError, match="no % sign"):
            cb.read(file(text))
    else:
        assert cb.nll(cb.read(file(text))) == approx(-np.log(0.75))


@pytest.mark.parametrize("late", ["[3,1]", "[3 1]", " [3, 1] ", "(3, 1)", "tensor([3., 1.])"])
def test_a_late_list_that_is_unlike_the_first(file, late):
    text = "label\tlogits\n" + "0\t[3, 1]\n" * 200 + f"0\t{late}\n"
    assert cb.nll(cb.read(file(text))) == approx(np.log1p(np.exp(-2)))


@pytest.mark.parametrize(
    ("first", "late"),
    [
        ('"prob": 1, "note": null', '"prob": 0.5'),
        ('"probs": {"0": 0, "1": 1}', '"probs": {"1": 0.5, "2": 0.5}'),
        ('"logits": {"0": -999, "1": 0}, "seen": {"2": 1}', '"logits": {"1": 0, "2": 0}'),
    ],
)
def test_a_late_json_line_that_is_unlike_the_first(file, first, late):
    text = f'{{"label": 1, {first}}}\n' * 4000 + f'{{"label": 1, {late}, "w": 2}}\n'
    assert cb.nll(cb.read(file(text, "in.jsonl"))) == approx(np.log(2) / 4001)
    assert len(cb.read(file(text, "in.jsonl"), weight="w", drop_missing=True)) == 1


def test_an_id_that_repeats_gives_the_clusters(tmp_path, run_json):
    rng, question = np.random.default_rng(0), np.repeat(np.arange(100), 10)
    stated = rng.uniform(0.2, 0.9, 100)
    answers = {"correct": (rng.random(100) < stated)[question], "confidence": stated[question]}
    frame = pl.DataFrame({"sample_id": np.arange(1000) % 10, "id": question, "key": np.arange(1000), **answers})
    frame.write_csv(path := tmp_path / "in.csv")
    found, told = run_json("report", path), run_json("report", path, "--cluster", "id")
    assert found["ece"] == told["ece"] and "'id' repeat" in found["notes"][0]
    assert run_json("report", path, "--id", "key")["ece"]["p_value"] < 0.001 < 0.05 < found["ece"]["p_value"]
    assert cb.read(path).ids.tolist() == list(map(str, question))
    for ids in ([7, 7, 7], [1, None, None], ["a", "", ""], [1.0, np.nan, np.nan]):
        frame.head(3).select("correct", "confidence", id=pl.Series(ids)).write_parquet(path := tmp_path / "in.parquet")
        assert cb.read(path).cluster is None
