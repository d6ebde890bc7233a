"""Gates, comparisons, rules and fits on files in pieces give what they give on whole ones."""

import json

import numpy as np
import polars as pl
import pytest
import reference
from totals import leaves, risks

N = 2400
ROW = np.arange(N)
RISK, RNG = risks(N), np.random.default_rng(1)
OLD = pl.DataFrame({"label": RISK["y"], "prob": RISK["probs"], "w": 1 + ROW % 3, "site": ROW // 900, "who": ROW % 97})
NEW = OLD.with_columns(prob=RISK["probs"] ** np.exp(RNG.normal(0.2, 0.2, N)))
THIRD = OLD.with_columns(prob=RISK["probs"] ** 2)
Y, Z = reference.classifier(N, 3, temperature=1.6)
MATRIX = pl.DataFrame({"label": Y, **{f"logit_{k}": Z[:, k] for k in range(3)}})
SOFTER = MATRIX.with_columns(pl.col("^logit.*$") / 1.5 + pl.col("logit_0") * pl.Series(RNG.normal(0, 0.1, N)))
LOADED = "Loading all the rows"
# Reports are compared in test_stream.py.
OF_REPORTS = "report.", "reports.", "comparison.reports."


@pytest.fixture
def saved(tmp_path):
    def save(frame, name):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        frame.write_csv(path) if name.endswith(".csv") else frame.write_parquet(path)
        return path

    return save


@pytest.fixture
def both(run, in_pieces):
    """The leaves of the JSON from files in pieces and from whole ones, which exit alike."""

    def results(*arguments, is_loaded=False):
        code, whole, problem = run(*arguments, "--json")
        assert code != 2, problem
        with in_pieces():
            streamed_code, streamed, notes = run(*arguments, "--json")
        assert (streamed_code, LOADED in notes) == (code, is_loaded), notes
        return leaves(json.loads(streamed)), leaves(json.loads(whole))

    return results


def assert_same(streamed, whole, unless=(), slack=1e-7):
    for path in streamed.keys() | whole.keys():
        if not path.startswith((*OF_REPORTS, *unless)):
            expected = pytest.approx(whole[path], slack, 1e-10) if isinstance(whole[path], float) else whole[path]
            assert streamed[path] == expected, path


DESIGNS = [(), ("--by", "site"), ("--cluster", "who", "--by", "site"), ("--cluster", "who", "--weight", "w")]
LIMITS = "--max-ece", 0.05, "--max-relative-ece", 0.2, "--min-accuracy", 0.8, "--max-brier", 0.14


@pytest.mark.parametrize("design", [*DESIGNS, ("--by", "prob:3")])
def test_a_gate(design, both, saved):
    old = saved(OLD.with_columns(age=OLD["prob"]), "old.parquet")
    new = saved(NEW.with_columns(age=OLD["prob"]), "new.csv")
    streamed, whole = both("check", new, "--baseline", old, *LIMITS, *(word.replace("prob", "age") for word in design))
    assert streamed["report.settings.accumulated"]
    assert_same(streamed, whole)


def test_unequal_weights_can_only_widen_the_interval_of_a_mean(both, saved):
    old, new = saved(OLD, "old.csv"), saved(NEW, "new.parquet")
    streamed, whole = both("check", new, "--baseline", old, *LIMITS, "--weight", "w", "--by", "site")
    for path, value in whole.items():
        if path.startswith(("criteria", "comparison.differences")) and path.endswith(("value", "low", "high")):
            wider = (streamed[path] - value) * (-1 if path.endswith("low") else 1)
            assert -1e-9 < wider < (1e-9 if path.endswith("value") or ".ece." in path else 0.02 * max(value, 0.1)), path


def assert_same_comparison(streamed, whole):
    """Risk figures come from a grid, and their variances from rows dealt into 1,024 units."""
    assert streamed[f"reports.{whole['reference']}.settings.accumulated"]
    assert_same(streamed, whole, ["risk_differences"])
    for path in (path.removesuffix("value") for path in whole if path.startswith("risk_d") and path.endswith("value")):
        assert streamed[f"{path}value"] == pytest.approx(whole[f"{path}value"], abs=1e-3)
        if streamed[f"reports.{whole['reference']}.n_clusters"] is not None:
            assert streamed[f"{path}low"] is None
            continue
        widths = [own[f"{path}high"] - own[f"{path}low"] for own in (streamed, whole)]
        if path.endswith("auroc."):  # It is widened by the grid's bound.
            assert streamed[f"{path}low"] <= whole[f"{path}value"] <= streamed[f"{path}high"]
            assert 0.8 * widths[1] <= widths[0] < 1.2 * widths[1] + 1e-3, path
        else:
            assert widths[0] == pytest.approx(widths[1], rel=0.2), path


@pytest.mark.parametrize("design", [*DESIGNS, ("--edges", "0,0.1,0.5,1"), ("--reference", "c.csv")])
def test_three_models(design, both, saved):
    for k, part in enumerate([NEW[:700], NEW[700:]]):
        folder = saved(part, f"b/part-{k}.parquet").parent
    assert_same_comparison(*both("compare", saved(OLD, "a.parquet"), folder, saved(THIRD, "c.csv"), *design))


def with_ids(frame, ids=ROW):
    return frame.with_columns(id=ids)


def by_score(frame):
    return frame.sort("label", "prob")


def as_answers(frame):
    return frame.select(correct=(pl.col("prob") > 0.5) == (pl.col("label") == 1), confidence="prob")


PAIRS = {
    "matrices": (MATRIX, SOFTER, "row"),
    "copies": (OLD, OLD, "row"),
    "answers": (as_answers(OLD), as_answers(NEW), "row"),
    "ids": (with_ids(OLD), with_ids(NEW), "id"),
    "ids that repeat": (with_ids(OLD, ROW // 4), with_ids(NEW, ROW // 4), "id"),
    "fewer rows": (OLD, NEW[:2000], "none"),
    "other labels": (OLD, NEW[::-1], "none"),
    "each sorted": (by_score(OLD), by_score(NEW), "none"),
    "a certain error": (OLD, NEW.with_columns(prob=np.where(ROW == 2000, 1 - OLD["label"], NEW["prob"])), "row"),
}


@pytest.mark.parametrize("case", PAIRS)
def test_rows_are_paired_as_in_memory(case, both, saved):
    first, second, pairing = PAIRS[case]
    streamed, whole = both("compare", saved(first, "a.csv"), saved(second, "b.parquet"))
    assert streamed["pairing"] == pairing
    assert_same_comparison(streamed, whole)


@pytest.mark.parametrize(
    ("first", "second", "flags"),
    [
        (with_ids(OLD), with_ids(NEW)[::-1], ()),
        (with_ids(OLD), with_ids(NEW)[:2000], ()),
        (OLD, NEW.with_columns(w=1 + ROW % 2), ("--weight", "w")),
        (OLD, NEW[:2000], ("--cluster", "who")),
        (OLD, NEW, ("--strategy", "quantile")),
        (OLD.with_columns(seed=ROW % 2), NEW.with_columns(seed=ROW % 2), ()),
    ],
)
def test_rows_that_cannot_be_read_side_by_side_are_loaded(first, second, flags, both, saved):
    streamed, whole = both("compare", saved(first, "a.parquet"), saved(second, "b.parquet"), *flags, is_loaded=True)
    assert streamed == whole


@pytest.mark.parametrize("limit", [("--max-risk", 0.08), ("--min-sensitivity", 0.9), ("--max-risk", 1e-4)])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_a_rule_counts_the_rows_that_it_then_accepts(limit, dtype, both, saved, tmp_path, run):
    files = [saved(own.cast({"prob": dtype}), f"{k}.parquet") for k, own in enumerate([OLD[:1300], OLD[1300:]])]
    streamed, whole = both("threshold", files[0], "--test", files[1], *limit, "-o", rule := tmp_path / "rule.json")
    if whole["threshold"] is None:
        assert (streamed["threshold"], streamed["shortfall.fewest"]) == (None, whole["shortfall.fewest"])
        return
    assert streamed["threshold"] == pytest.approx(whole["threshold"], abs=3e-4)
    assert streamed["test.verdict"] == whole["test.verdict"]
    for prefix, file in zip(("", "test."), files, strict=True):
        assert run("apply", rule, file, "-o", tmp_path / "out.parquet")[0] == 0
        taken = pl.read_parquet(tmp_path / "out.parquet").filter("accept")
        if "--max-risk" in limit:
            errors = ((taken["prob"] > 0.5) != (taken["label"] == 1)).sum()
            assert (streamed[f"{prefix}accepted"], streamed[f"{prefix}errors"]) == (len(taken), errors)
        else:
            found = streamed[f"{prefix}events"] - streamed[f"{prefix}events_missed"]
            assert (streamed[f"{prefix}referred"], found) == (len(taken), taken["label"].sum())


@pytest.mark.parametrize("frame", [MATRIX, MATRIX.with_columns(pl.col("^logit.*$") * 30), as_answers(OLD)])
def test_a_curve(frame, both, saved):
    streamed, whole = both("threshold", saved(frame, "a.csv"))
    assert "rounded down" in streamed["notes.0"]
    for name in ("n", "error_rate", "aurc", "prr"):
        assert streamed[name] == pytest.approx(whole[name], abs=2e-4)


def test_a_rule_on_clusters_needs_all_the_rows(both, saved):
    streamed, whole = both("threshold", saved(with_ids(OLD, ROW % 900), "a.csv"), "--max-risk", 0.2, is_loaded=True)
    assert streamed == whole


def test_a_rule_refuses_rows_that_have_been_used(run, both, in_pieces, saved, tmp_path):
    first, again, fitted = saved(OLD, "a.parquet"), saved(OLD[::-1], "b.csv"), tmp_path / "c.json"
    run("fit", first, "-o", fitted)
    with in_pieces():
        assert "was fitted on these rows" in run("threshold", again, "--calibrator", fitted, "--max-risk", 0.1)[2]
        assert "cannot test it" in run("threshold", first, "--test", again, "--max-risk", 0.1)[2]
    streamed, whole = both("threshold", saved(NEW, "c.csv"), "--calibrator", fitted, "--max-risk", 0.1)
    assert streamed["threshold"] == pytest.approx(whole["threshold"], abs=3e-4)


VOTES = OLD.with_columns(pl.col("prob").round(1))
FITS = [
    (OLD, ()),
    (OLD, ("--weight", "w")),
    (OLD.select("label", logit=(pl.col("prob") - 0.5) * 150), ()),
    (VOTES, ()),
    (VOTES, ("--method", "platt")),
    (OLD, ("--method", "intercept")),
    (MATRIX, ("--method", "beta")),
    (OLD.with_columns(prob=0.001 + 0.998 * OLD["label"]), ()),
]


@pytest.mark.parametrize(("frame", "flags"), FITS)
def test_a_logistic_map_is_that_of_all_the_rows(frame, flags, run, in_pieces, saved, tmp_path):
    arguments = "fit", saved(frame, "a.parquet"), *flags, "-o", (out := tmp_path / "c.json")
    assert run(*arguments)[0] == 0
    whole = leaves(json.loads(out.read_text()))
    with in_pieces():
        code, text, notes = run(*arguments)
    assert (code, LOADED in notes) == (0, False) and "a random" in " ".join(text.split())
    assert_same(leaves(json.loads(out.read_text())), whole, slack=1e-6)
