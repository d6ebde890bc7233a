import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import reference
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import roc_auc_score
from totals import accumulated, assert_agree, leaves, risks

import calibrant as cb
from calibrant._kernels.bins import EDGES
from calibrant.streaming.accumulator import Accumulator

N = 3000
CUTS = [1, 2, 2, 700, 2999]
RNG = np.random.default_rng(1)
Y, Z = reference.classifier(N, 5, temperature=1.4)
WEIGHTS = RNG.gamma(2, size=N) * (RNG.random(N) > 0.01)
STATED = RNG.integers(0, 21, N) / 20
SHAPES = {
    "logits": {"y": Y, "logits": Z},
    "float32": {"y": Y, "probs": softmax(Z, axis=1).astype(np.float32)},
    "float16": {"y": risks(N)["y"], "probs": risks(N)["probs"].astype(np.float16)},
    "risks": risks(N),
    "stated": {"y": RNG.random(N) < STATED * 0.8 + 0.1, "confidence": STATED},
    "weights": {**risks(N), "sample_weight": WEIGHTS},
    "ignored": {"y": np.where(np.arange(N) % 7 < 2, -100, Y), "logits": Z, "ignore_index": -100},
    "named": {"y": np.array(["no", "yes"])[risks(N)["y"]], "probs": risks(N)["probs"], "pos_label": "yes"},
    "groups": {**risks(N), "by": np.arange(N)[::-1] // 400 * 5, "sample_weight": WEIGHTS},
    "sites": {"y": Y, "logits": Z, "by": np.array([f"site {k}" for k in RNG.integers(8, 13, N)])},
    "days": {**risks(N), "by": np.datetime64("2024-01-01") + RNG.integers(0, 4, N) ** 2},
}
FIXTURE = Path(__file__).parents[1] / "fixtures" / "accumulator_v1.json"


def whole(arrays, **options):
    return cb.evaluate(**arrays, classwise=False, **options)


def same(first, second, **tolerance):
    assert leaves(first.report().to_dict()) == pytest.approx(leaves(second.report().to_dict()), **tolerance)


@pytest.mark.parametrize("shape", SHAPES)
def test_batches_give_the_report_of_all_rows(shape):
    assert_agree(accumulated(SHAPES[shape], CUTS).report(), whole(SHAPES[shape]))


@pytest.mark.parametrize(
    "settings", [{"n_bins": 7}, {"n_bins": 10, "closed": "left"}, {"edges": [0, 0.3, 0.30001, 0.9, 1]}, {"n_bins": 301}]
)
@pytest.mark.parametrize("shape", ["stated", "float16"])
def test_other_bins(shape, settings):
    assert_agree(accumulated(SHAPES[shape], CUTS, **settings).report(), whole(SHAPES[shape], **settings))


def test_against_the_plain_definitions():
    total = accumulated(SHAPES["logits"], CUTS)
    correct, confidence, brier, nll = reference.logit_rows(Y, Z)
    expected = {"ece": reference.ece(correct, confidence), "brier": brier.mean(), "nll": nll.mean()}
    assert {name: total.point_values()[name] for name in expected} == pytest.approx(expected, abs=1e-12)
    assert total.report().auroc == pytest.approx(roc_auc_score(correct, confidence), abs=1e-4)


@pytest.mark.parametrize("value", [5e-324, 1e-300, 1e-9, 0.5, 0.7071, 0.7072, 1 - 1e-12, 1.0])
def test_the_log_loss_of_any_probability(value):
    total = Accumulator()
    total.update([1] * 9, [value] * 9)
    assert total.point_values()["nll"] == pytest.approx(-np.log(value), rel=1e-14, abs=0)


def test_a_long_run_of_small_equal_batches_keeps_its_precision():
    total, correct, stated = Accumulator(), np.arange(400) % 20 < 17, np.full(400, 0.9)
    for _ in range(5000):
        total.update(correct, confidence=stated)
    assert total.point_values()["ece"] == pytest.approx(0.05, abs=1e-12)


@settings(max_examples=20, phases=[Phase.generate])
@given(st.data())
def test_every_bound_holds_where_rows_crowd_into_few_cells(data):
    centre = data.draw(st.sampled_from([0.0, 1e-30, 1e-5, 0.2, 0.5, 0.999]))
    steps = np.array(data.draw(st.lists(st.integers(0, 40), min_size=2, max_size=60)))
    y = data.draw(st.lists(st.booleans(), min_size=len(steps), max_size=len(steps)))
    arrays = {
        "y": y,
        "probs": centre * (1 + steps * data.draw(st.sampled_from([1e-9, 2e-5]))) + steps * (centre == 0) / 40,
    }
    options = {
        "strategy": "quantile",
        "n_bins": data.draw(st.integers(1, 6)),
        "closed": data.draw(st.sampled_from(["left", "right"])),
    }
    arrays["by"] = np.arange(len(y)) % 2
    streamed, exact = accumulated(arrays, [1], **options).report(), whole(arrays, **options)
    assert_agree(streamed, exact, unless=["findings", "settings"])


def test_values_on_and_beside_every_cut_fall_in_order():
    values = np.unique(np.concatenate([EDGES, np.nextafter(EDGES, 0), np.nextafter(EDGES, 1), [-0.0]]))
    total = Accumulator()
    total.update(np.ones(len(values)), values)
    counts = total._state.overall.tables["grid"][0, :, -1].astype(int)
    cells = np.repeat(np.arange(len(counts)), counts)
    assert ((EDGES[cells] <= values) & (values <= EDGES[cells + 1])).all()
    assert counts[0] == counts[-1] == 1


@pytest.mark.parametrize("side", [0, 1])
def test_the_grid_resolves_values_near_the_ends(side):
    rng = np.random.default_rng(0)
    score = rng.normal(size=20_000)
    arrays = {"y": rng.logistic(size=len(score)) < 2 * score, "probs": np.abs(side - 1e-7 * np.exp(score))}
    report = accumulated(arrays, []).report()
    assert report.approximate["auroc"] < 1e-3
    assert report.auroc == pytest.approx(roc_auc_score(arrays["y"], arrays["probs"]), abs=1e-4)


def test_tied_values_are_exact_and_not_marked():
    report = accumulated(SHAPES["stated"], CUTS, strategy="quantile").report()
    assert report.approximate == {}
    assert "≈" not in str(report)
    assert_agree(report, whole(SHAPES["stated"], strategy="quantile"))


@pytest.mark.parametrize("shape", ["risks", "groups"])
def test_equal_mass_bins_are_marked_everywhere(shape):
    report = accumulated(SHAPES[shape], CUTS, strategy="quantile").report()
    assert_agree(report, whole(SHAPES[shape], strategy="quantile"), unless=["findings", "settings.edges"])
    assert 0 < report.to_dict()["approximate"]["ece.value"] < 0.02
    for text in (str(report), report.to_markdown(), report._repr_html_() if shape == "risks" else str(report)):
        assert "the ECE within" in " ".join(text.split())
        assert f"≈ {report.auroc:.4f}" in text


def test_many_groups_share_a_bounded_memory():
    arrays = {**risks(6000), "by": np.arange(6000) % 600}
    total = accumulated(arrays, [100, 300, 400])
    assert len(pickle.dumps(total)) < 60e6
    assert_agree(total.report(), whole(arrays))


def test_measures_with_no_known_bound_are_close():
    arrays = {**risks(50_000), "sample_weight": np.random.default_rng(0).gamma(2, size=50_000)}
    streamed, exact = (
        leaves(report.to_dict()["unbinned"]) for report in (accumulated(arrays, []).report(), whole(arrays))
    )
    for name in ("risk.slope", "risk.intercept", "risk.observed", "tests.cox", "tests.spiegelhalter"):
        for path in filter(lambda path: path.startswith(name), exact):
            assert streamed[path] == pytest.approx(exact[path], rel=1e-3, abs=1e-6), path
    numbers = {path: value for path, value in exact.items() if isinstance(value, float)}
    assert {path: streamed[path] for path in numbers} == pytest.approx(numbers, rel=1e-3, abs=1e-3)


def test_group_order():
    order = [f"site {k}" for k in (10, 8, 12, 9, 11)]
    assert_agree(
        accumulated(SHAPES["sites"], CUTS).report(group_order=order), whole(SHAPES["sites"], group_order=order)
    )


def clustered(n_clusters, n=N):
    return {**risks(n), "cluster": np.random.default_rng(2).permutation(n) % n_clusters, "by": np.arange(n) % 3}


# The test flips the clusters' signs at random, and meets them in another order.
SIMULATED = ["ece.p_value", "findings", "group_summary.verdicts", "notes", "unbinned"]


@pytest.mark.parametrize("n_clusters", [5, 100, 1024, N])
def test_clusters_that_span_batches(n_clusters):
    arrays = clustered(n_clusters, min(N, 1000) if n_clusters == N else N)
    streamed, exact = accumulated(arrays, [1, 2, 700]).report(), whole(arrays)
    assert_agree(streamed, exact, unless=SIMULATED)
    assert streamed.ece.p_value == pytest.approx(exact.ece.p_value, abs=0.05)


def test_more_clusters_than_units_do_not_depend_on_batches_or_on_how_names_are_typed():
    arrays = clustered(5000, 20_000)
    first = accumulated(arrays, [500, 900])
    parts = [{name: values[rows] for name, values in arrays.items()} for rows in (slice(800), slice(800, None))]
    parts[0]["cluster"] = parts[0]["cluster"].astype(str)
    for second in (sum(accumulated(part, []) for part in order) for order in (parts, parts[::-1])):
        same(first, second, abs=1e-9)
    streamed, exact = first.report(), whole(arrays)
    assert streamed.n_clusters == pytest.approx(5000, rel=0.1)
    assert "in about" in str(streamed)
    assert streamed.ece.high - streamed.ece.low == pytest.approx(exact.ece.high - exact.ece.low, rel=0.1)


def test_each_sequence_is_a_new_cluster():
    arrays = {"y": Y.reshape(1500, 2), "logits": Z.reshape(1500, 2, 5), "by": np.arange(1500) % 2}
    halves = [{name: values[rows] for name, values in arrays.items()} for rows in (slice(700), slice(700, None))]
    for total in (accumulated(arrays, [8, 16, 1200]), accumulated(halves[0], []) + accumulated(halves[1], [3])):
        assert_agree(total.report(), whole(arrays), unless=["notes", "unbinned"])


@pytest.mark.parametrize("shape", ["logits", "named", "groups"])
def test_adding_pickling_and_saving_lose_nothing(shape, tmp_path):
    arrays = SHAPES[shape]
    parts = [
        accumulated({k: v[rows] if isinstance(v, np.ndarray) else v for k, v in arrays.items()}, [])
        for rows in (slice(0), slice(1), slice(1, 2000), slice(2000, None))
    ]
    sizes = [part.n for part in parts]
    for k, part in enumerate(parts):
        part.save(tmp_path / f"{k}.json")
    loaded = [Accumulator.load(tmp_path / f"{k}.json") for k in range(4)]
    for total in (sum(parts), sum(reversed(loaded)), sum(pickle.loads(pickle.dumps(parts)))):
        assert_agree(total.report(), whole(arrays))
    assert [part.n for part in parts] == sizes
    parts[2] += parts[2]
    assert parts[2].n == 2 * sizes[2]


@pytest.mark.parametrize("shape", ["ignored", "named", "weights"])
def test_flat_arrays_add_and_an_empty_process_rebuilds_the_report(shape):
    arrays = SHAPES[shape]
    flat = [
        accumulated({k: v[rows] if isinstance(v, np.ndarray) else v for k, v in arrays.items()}, []).to_array()
        for rows in (slice(0), slice(2), slice(2, 999), slice(999, None))
    ]
    assert not flat[0].any()
    assert_agree(Accumulator().with_array(sum(flat)).report(), whole(arrays))


def test_flat_arrays_that_do_not_belong_together_are_refused():
    logits, vector = (accumulated(SHAPES[shape], []).to_array() for shape in ("logits", "risks"))
    for empty, array in [
        (Accumulator(), logits + vector),
        (Accumulator(closed="left"), logits),
        (Accumulator(9), logits),
    ]:
        with pytest.raises(cb.InputError, match="same settings"):
            empty.with_array(array)
    with pytest.raises(cb.InputError, match="float64"):
        Accumulator().with_array(logits.astype(np.float32))
    with pytest.raises(cb.InputError, match="groups"):
        accumulated(SHAPES["sites"], []).to_array()


@pytest.mark.parametrize(
    ("batch", "words"),
    [
        ({"y": Y, "probs": softmax(Z, axis=1)}, "kind of score"),
        ({"y": Y % 4, "logits": Z[:, :4]}, "number of classes"),
        ({"y": Y, "logits": Z, "classes": list("abcde")}, "their classes"),
        ({"y": Y, "logits": Z, "sample_weight": WEIGHTS}, "weights"),
        ({"y": Y, "logits": Z, "by": Y}, "groups"),
        ({"y": Y, "logits": Z, "cluster": Y}, "clusters"),
        (risks(9), "what is measured"),
    ],
)
def test_unlike_rows_are_refused_and_change_nothing(batch, words):
    total = accumulated(SHAPES["logits"], [])
    before = total.to_array()
    with pytest.raises(cb.InputError, match=words):
        total.update(**batch)
    with pytest.raises(cb.InputError, match=words):
        total += accumulated(batch, [])
    assert np.array_equal(total.to_array(), before)


@pytest.mark.parametrize("settings", [{"n_bins": 10}, {"strategy": "quantile"}, {"closed": "left"}, {"edges": [0, 1]}])
def test_other_settings_cannot_be_added(settings):
    with pytest.raises(cb.InputError, match="same settings"):
        Accumulator() + Accumulator(**settings)


def test_no_rows_give_no_report():
    total = Accumulator()
    with pytest.raises(cb.InputError, match="no rows"):
        total.report()
    total.update([-1], [0.5], ignore_index=-1)
    with pytest.raises(cb.InputError, match=r"every row is left out \(ignored label"):
        total.report()


def test_a_file_saved_by_the_first_release_still_loads_and_adds():
    # It holds these rows, whose two bins miss by 0.25 (weight 1) and by 1.7 - 0.4 (weights 2, 4 and 2).
    rows = {"y": [0, 1, 0, 1], "probs": [0.25, 0.8, 0.625, 0.8], "sample_weight": [1, 2, 4, 2], "by": list("aabb")}
    rows["cluster"] = ["p1", "p1", "p2", 7]
    saved = Accumulator.load(FIXTURE)
    assert saved.report().ece.value == pytest.approx((0.25 + 1.7) / 9)
    fresh = accumulated(rows, [], n_bins=2)
    same(saved, fresh, abs=1e-12)
    assert (saved + fresh).report().n_clusters == 3


def _edit(change):
    def edited(text):
        data = json.loads(text)
        change(data)
        return json.dumps(data)

    return edited


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:-40], "damaged.*truncated"),
        (lambda text: "[]", "not an accumulator"),
        (lambda text: text.replace("accumulator/1", "accumulator/4"), "newer.*Upgrade"),
        (lambda text: text.replace("0.25", "0.26", 1), "damaged.*checksum"),
        (_edit(lambda data: data["binning"].update(n_bins=3)), "damaged"),
        (_edit(lambda data: data["binning"].update(n_bins=0)), "damaged"),
        (_edit(lambda data: data.pop("totals")), "damaged"),
        (_edit(lambda data: data["totals"]["rows"].update(view="other")), "damaged"),
        (_edit(lambda data: data["totals"]["rows"].update(n_classes=10**30)), "damaged"),
        (_edit(lambda data: data["totals"]["rows"].pop("weighted")), "damaged"),
        (_edit(lambda data: data["totals"]["groups"].pop()), "damaged"),
        (_edit(lambda data: data["totals"]["cluster_keys"].pop()), "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(damage, words, tmp_path):
    (path := tmp_path / "total.json").write_text(damage(FIXTURE.read_text()))
    with pytest.raises(cb.InputError, match=f"total.json.*{words}"):
        Accumulator.load(path)
