"""COCO detections, against pycocotools and published figures."""

import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import calibrant as cb


def scene(seed=0, n_images=40, first=1):
    """Whole-numbered boxes and scores of one decimal, so that overlaps and scores tie. Class 9 has no truth."""
    rng, annotations, results = np.random.default_rng(seed), [], []
    for image in rng.permutation(np.arange(first, first + n_images)).tolist():
        for _ in range(rng.integers(0, 6)):
            box, kind = [*rng.integers(20, 26, 2) * 10, *rng.integers(2, 12, 2) * 10], int(rng.integers(1, 4))
            place = {"image_id": image, "category_id": kind}
            own = {"id": len(annotations) + 1, "area": int(box[2] * box[3]), "iscrowd": int(rng.random() < 0.15)}
            annotations.append({**place, **own, "bbox": list(map(int, box))})
            for _ in range(rng.integers(0, 4)):
                moved = (box + rng.integers(-1, 2, 4) * 10).tolist()
                named = kind if rng.random() < 0.9 else 9
                results.append({**place, "category_id": named, "bbox": moved, "score": int(rng.integers(1, 10)) / 10})
    categories = [{"id": k, "name": name} for k, name in ((3, "cat"), (1, "dog"), (2, "cow"), (9, "yak"))]
    images = [{"id": k} for k in range(first, first + n_images)]
    return results, {"info": {}, "images": images, "annotations": annotations, "categories": categories}


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(results, truth, name="a"):
        Path(f"{name}.json").write_text(json.dumps(results))
        Path(f"{name}_truth.json").write_text(json.dumps(truth))
        return f"{name}.json", "--label-file", f"{name}_truth.json"

    return write


def by_pycocotools(results, truth, iou):
    """Each measured detection's (image, class, score, IoU or 0), and the AP."""
    true = COCO(truth)
    job = COCOeval(true, true.loadRes(results), "bbox")
    job.params.iouThrs, job.params.maxDets, job.params.areaRng = np.array([iou]), [100], [[0, 1e10]]
    job.evaluate()
    job.accumulate()
    rows = []
    for each in filter(None, job.evalImgs):
        key = each["image_id"], each["category_id"]
        true_ids = [annotation["id"] for annotation in job._gts[key]]
        for k, (score, match) in enumerate(zip(each["dtScores"], each["dtMatches"][0], strict=True)):
            if not each["dtIgnore"][0][k]:
                rows.append((*key, score, job.ious[key][k, true_ids.index(match)] if match else 0))
    precision = job.eval["precision"]
    return np.array(rows), precision[precision > -1].mean()


@pytest.mark.parametrize(("seed", "iou"), [(0, 0.5), (1, 0.5), (2, 0.75), (3, 0.1), (4, 1.0)])
def test_matches_ap_and_laece_are_those_of_pycocotools(save, seed, iou):
    results, truth = scene(seed)
    results += [{**results[0], "score": 0.05 + k / 1000} for k in range(110)]
    path, _, truth_path = save(results, truth)
    expected, ap = by_pycocotools(path, truth_path, iou)
    rows = cb.read(path, label_file=truth_path, iou=iou)
    ours = zip(rows.cluster.tolist(), rows.pairs.values.tolist(), rows.labels.tolist(), strict=True)
    assert sorted(ours) == sorted((image, score, overlap > 0) for image, _, score, overlap in expected.tolist())
    assert rows.left_out["over 100 of an image and class"] >= 10
    laeces = []
    for kind in (1, 2, 3):
        _, _, scores, overlaps = expected[expected[:, 1] == kind].T
        bins = np.ceil((scores * 25).round(9))
        laeces.append(sum(abs((scores - overlaps)[bins == b].sum()) for b in set(bins)) / len(scores))
    found = cb.evaluate(rows).detection
    truths = sum(not annotation["iscrowd"] for annotation in truth["annotations"])
    assert (found.ap, found.laece) == pytest.approx((ap, np.mean(laeces)), abs=1e-12)
    assert found.recall == np.count_nonzero(expected[:, 3]) / truths
    assert (found.classes["yak"].ap, found.classes["yak"].hits) == (None, 0)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "counts", "figures"),
    [("indoor", (267, 494), (0.312140, 0.0695898, 0.238159)), ("sahi", (74, 89), (0.184978, 0.354849, 0.247201))],
)
def test_real_detectors(data, run_json, name, counts, figures):
    files = data / f"{name}_detections.json", "--label-file", data / f"{name}_truth.json"
    report = run_json("report", *files, "--bins", 10)
    found = report["detection"]
    assert (found["hits"], report["n"]) == counts
    assert (found["ap"], report["ece"]["value"], found["laece"]) == pytest.approx(figures, abs=1e-6)


def test_ids_may_be_zero_or_text(save, run_json):
    results, truth = scene()
    expected = run_json("report", *save(results, truth))
    for annotation in truth["annotations"]:
        annotation["id"] = 0
    for result in results:
        result["image_id"] = f"{result['image_id']:06}"
    assert run_json("report", *save(results, truth)) == expected


def test_groups_and_the_score_cut(save, run_json):
    results, truth = scene()
    for annotation in truth["annotations"]:
        annotation["iscrowd"] = 0
    files = save(results, truth)
    report = run_json("report", *files, "--by", "class")
    for name, group in report["groups"].items():
        assert group["ece"]["value"] == pytest.approx(report["detection"]["classes"][name]["ece"])
    assert report["n_clusters"] == len({result["image_id"] for result in results})
    areas = np.array([result["bbox"][2] * result["bbox"][3] for result in results if result["score"] >= 0.3])
    cut = run_json("report", *files, "--by", "size", "--min-score", 0.3)
    assert [cut["groups"][size]["n"] for size in ("small", "large")] == [sum(areas < 1024), sum(areas >= 9216)]
    assert cut["left_out"] == {"low score": len(results) - len(areas)} and cut["detection"]["min_score"] == 0.3


def test_a_calibrator_changes_only_the_scores(save, run, run_json):
    results, truth = scene(1, 100, first=500)
    results[0]["note"] = {"é": [1.0, 2**70, None]}
    fitted, (test, _, test_truth) = save(*scene(0, 100)), save(results, truth, "b")
    run_json("fit", *fitted, "--test", test, "--test-label-file", test_truth, "--method", "platt", "-o", "c.json")
    assert run("apply", "c.json", test, "-o", "new.json")[0] == 0
    written = json.loads(Path("new.json").read_text())
    assert repr([{**new, "score": 0} for new in written]) == repr([{**old, "score": 0} for old in results])
    scores = cb.load_calibrator("c.json").predict_proba(confidence=[result["score"] for result in results])
    assert [new["score"] for new in written] == scores.tolist()
    comparison = run_json("compare", test, "new.json", "--label-file", test_truth)
    assert comparison["pairing"] == "id"
    assert run("check", test, "--label-file", test_truth, "--max-ece", 0.001)[0] == 1
    assert run_json("threshold", *fitted)["n_clusters"] > 50
    again = save(*scene(2, 100), "again")
    assert "share" in run("fit", *fitted, "--test", again[0], "--test-label-file", again[2], "-o", "d.json")[2]


def test_each_class_may_have_its_own_offset(save, run):
    results, truth = scene(n_images=100)
    files, names = save(results, truth), {category["id"]: category["name"] for category in truth["categories"]}
    assert run("fit", *files, "--by", "class", "--per-group", "-o", "c.json")[0] == 0
    assert "--label-file" in run("apply", "c.json", files[0], "-o", "new.json")[2]
    assert run("apply", "c.json", *files, "--by", "class", "-o", "new.json")[0] == 0
    scores, by = zip(*((result["score"], names[result["category_id"]]) for result in results), strict=True)
    expected = cb.load("c.json").predict_proba(confidence=list(scores), by=np.array(by))
    assert [new["score"] for new in json.loads(Path("new.json").read_text())] == expected.tolist()


def test_a_rule_marks_the_detections_that_it_accepts(save, run, run_json):
    results, truth = scene(n_images=200)
    true_boxes = [[own["image_id"], own["category_id"], own["bbox"]] for own in truth["annotations"]]
    results = [{**result, "score": 0.3} for result in results]
    results += [{"image_id": image, "category_id": kind, "bbox": box, "score": 0.9} for image, kind, box in true_boxes]
    files = save(results, truth)
    run_json("threshold", *files, "--max-risk", 0.2, "-o", "rule.json")
    assert run("apply", "rule.json", files[0], "-o", "marked.json")[0] == 0
    expected = [{**result, "confidence": result["score"], "accept": result["score"] > 0.5} for result in results]
    assert json.loads(Path("marked.json").read_text()) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: {"image_id": r["image_id"] + 1000}, "image_id of .* is not in a_truth.json"),
        (lambda r: {"category_id": r["category_id"] - 1}, "category_id of .* drop_missing"),
        (lambda r: {"category_id": r["category_id"] % 3 + 1}, "if the classes are disregarded"),
        (lambda r: {"bbox": [*r["bbox"][:2], *np.add(r["bbox"][:2], r["bbox"][2:]).tolist()]}, "x1, y1, x2, y2"),
        (lambda r: {"bbox": [*(r["bbox"][k] + r["bbox"][k + 2] / 2 for k in (0, 1)), *r["bbox"][2:]]}, "centres"),
        (lambda r: {"bbox": [value / 640 for value in r["bbox"]]}, "in pixels"),
        (lambda r: {"bbox": [5, 5, -1, 2]}, "record 1: the box has a negative"),
        (lambda r: {"bbox": []}, "bbox of four numbers"),
        (lambda r: {"score": r["score"] * 100}, "percent=True"),
    ],
)
def test_files_that_do_not_meet_are_refused(save, change, message):
    results, truth = scene(n_images=100)
    for annotation in truth["annotations"]:
        annotation["category_id"] = annotation["image_id"] % 3 + 1
    results = [{**result, "category_id": result["image_id"] % 3 + 1} for result in results]
    path, _, truth_path = save([result | change(result) for result in results], truth)
    with pytest.raises(cb.InputError, match=message):
        cb.read(path, label_file=truth_path)


def test_misuse_is_named(save, run):
    path, flag, truth = save(*scene())
    Path("table.csv").write_text("label,prob\n1,0.9\n0,0.2\n")
    for arguments, message in [
        ((path,), "Give the true boxes with --label-file"),
        ((truth, flag, truth), "laid out as COCO's truth"),
        ((truth, flag, path), "laid out as COCO's truth"),
        ((path, flag, truth, "--weight", "w"), "--weight is not for COCO detections"),
        ((path, flag, truth, "--iou", 50), "--iou: 50 is not from 0 to 1"),
        ((path, flag, truth, "--by", "colour"), "Use class, size"),
        (("table.csv", "--iou", 0.5), "--iou is for COCO detections"),
    ]:
        code, _, err = run("report", *arguments)
        assert code == 2 and message in err
