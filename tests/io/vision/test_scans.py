"""Scans as they are stored, against the same voxels in plain arrays."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest

import calibrant as cb
from simulations import scans

AFFINE = np.array([[-1.0, 0, 0, 90], [0, -1, 0, 120], [0, 0, 2.5, -70], [0, 0, 0, 1]])
REPORT = "report", "scores", "--label-file", "labels"


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("scores", "labels", "masks"):
        Path(name).mkdir()


def case(seed=0, shape=(12, 12, 12), n_classes=2):
    """Labels, and probabilities with the class last, of a block in one corner."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1, (*shape, n_classes))
    logits[..., 0] += 7
    logits[:3, 1:6, -4:, 0] -= 9
    probs = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    return (1.5 * logits + rng.gumbel(size=logits.shape)).argmax(axis=-1).astype(np.uint8), probs.astype(np.float32)


def save(path, values, affine=AFFINE, dtype=None):
    nibabel.save(nibabel.Nifti1Image(values, affine, dtype=dtype), path)


def ece(y, p):
    y, p = np.ravel(y), np.ravel(p).astype(float)
    return np.abs(np.bincount(np.ceil(p * 15).clip(1).astype(int), y - p)).sum() / len(p)


def refusal(run, *arguments):
    code, _, err = run(*arguments)
    assert code == 2, err
    return err


def test_cases_of_different_shapes_give_the_report_of_their_voxels(run_json):
    cases = [case(k, (8 + k % 3, 9, 10 + k % 5)) for k in range(22)]
    for k, (y, p) in enumerate(cases):
        save(f"scores/case_{k}_prob.nii.gz", p[..., 1])
        save(f"labels/case_{k}_seg.nii", y.astype(np.float32))
    y, p = (
        np.concatenate([own.ravel() for own in part]) for part in zip(*((y, p[..., 1]) for y, p in cases), strict=True)
    )
    cluster = np.repeat(np.arange(22), [own.size for own, _ in cases])
    whole, region = (cb.evaluate(y[k], p[k], cluster=cluster[k]) for k in (slice(None), p >= 0.05))
    each = [ece(y, p[..., 1]) for y, p in cases]
    in_memory = cb.evaluate(cb.read("scores", label_file="labels", by="case")).to_dict()
    for report in (run_json(*REPORT, "--by", "case"), in_memory):
        found = report["cases"]
        assert report["n_clusters"] == 22 and report["findings"][0]["kind"] == "background"
        for ours, theirs in ((report["ece"], whole.ece), (found["region"]["ece"], region.ece)):
            assert [ours[key] for key in ("value", "low", "high")] == pytest.approx(
                [theirs.value, theirs.low, theirs.high]
            )
        assert [own["ece"] for own in found["each"].values()] == pytest.approx(each)
        assert [report["groups"][f"case_{k}"]["ece"]["value"] for k in range(22)] == pytest.approx(each)
        assert found["ece"] == pytest.approx({"mean": np.mean(each), "sd": np.std(each, ddof=1)})
        assert found["region"]["missed"] == pytest.approx(np.mean(p[y == 1] < 0.05))
    cut = run_json(*REPORT, "--min-score", 0.05)
    assert cut["ece"]["value"] == pytest.approx(ece(y[p >= 0.05], p[p >= 0.05]))
    assert cut["left_out"] == {"low score": np.sum(p < 0.05)} and cut["findings"][0]["kind"] != "background"


@pytest.mark.parametrize("form", ["plain", "two channels", "vector", "scaled", "flipped", "logits", "array", "one-hot"])
def test_one_volume_is_one_case_however_it_is_stored(run_json, form):
    y, both = case(shape=(90, 80, 75) if form == "plain" else (30, 9, 8))
    p, path, options = both[..., 1], "p.nii.gz", []
    save("y.nii.gz", np.eye(2)[y] if form == "one-hot" else y.astype(float), dtype=np.int16)
    if form == "flipped":
        nibabel.save(nibabel.Nifti1Image(p, AFFINE).as_reoriented(np.array([[2, -1], [0, 1], [1, -1]])), path)
    elif form == "array":
        np.save(path := "p.npy", np.moveaxis(both, -1, 0))
    elif form == "scaled":
        save(path, p, dtype=np.uint8)
        p = nibabel.load(path).get_fdata()
    else:
        forms = {"two channels": both, "one-hot": both, "vector": both[..., None, :], "logits": np.log(both)}
        save(path, forms.get(form, p))
        options = ["--kind", "logits"] if form == "logits" else []
    report = run_json("report", path, "--label-file", "y.nii.gz", *options)
    assert (report["n"], report["n_clusters"], report["ece"]["low"]) == (y.size, 1, None)
    assert (report["ece"]["value"], report["brier"]) == pytest.approx((ece(y, p), np.mean((p - y) ** 2)), rel=1e-5)
    assert report["cases"]["each"]["y"]["ece"] == pytest.approx(report["ece"]["value"])


@pytest.mark.parametrize("shapes", [[(7, 8, 9), (9, 8, 7)], [(7, 8, 9), (7, 8, 9)]])
def test_archives_may_hold_their_own_labels(run_json, shapes):
    cases = [case(k, shape) for k, shape in enumerate(shapes)]
    for name, (y, p) in zip(("ann", "bo"), cases, strict=True):
        np.savez(f"scores/{name}.npz", probabilities=np.moveaxis(p, -1, 0), labels=y)
    each = run_json("report", "scores")["cases"]["each"]
    assert [each[name]["ece"] for name in ("ann", "bo")] == pytest.approx([ece(y, p[..., 1]) for y, p in cases])


@pytest.mark.parametrize(("n_classes", "options"), [(2, {}), (3, {}), (2, {"min_score": 0.05})])
def test_padding_counts_voxel_by_voxel(run_json, n_classes, options):
    y, p = case(n_classes=n_classes)
    padded = np.broadcast_to(
        np.float32([1 - 0.01 * (n_classes - 1), *[0.01] * (n_classes - 1)]), (30, 30, 30, n_classes)
    )
    padded = padded.copy()
    padded[9:-9, 9:-9, 9:-9], y = p, np.pad(y, 9)
    y[-1, -1] = 1
    save("scores/a.nii", padded)
    save("labels/a.nii", y)
    report = run_json(*REPORT, *(["--min-score", 0.05] if options else []))
    expected = cb.evaluate(cb.read("scores", label_file="labels", **options))
    assert (report["n"], report["left_out"]) == (expected.n, expected.left_out)
    found = report["ece"]["value"], report["cases"]["ece"]["mean"], report["brier"], report["nll"]
    assert found == pytest.approx((expected.ece.value, expected.ece.value, expected.brier, expected.nll))
    if n_classes > 2:
        assert report["classwise"]["ece"]["value"] == pytest.approx(expected.classwise.ece.value)


def write_nnunet(y, p, labels, is_reoriented=False):
    arranged = p[::-1, ::-1] if is_reoriented else p
    np.savez_compressed("scores/liver_1.npz", probabilities=arranged.transpose(3, 2, 1, 0))
    save("scores/liver_1.nii.gz", p.argmax(axis=-1).astype(np.uint8))
    Path("scores/liver_1.pkl").write_bytes(b"\x80\x04")
    Path("scores/dataset.json").write_text(json.dumps({"labels": labels}))
    save("labels/liver_1.nii.gz", y)
    save("labels/liver_2.nii.gz", y)


@pytest.mark.parametrize("is_reoriented", [False, True])
def test_nnunet_cubes_have_their_axes_reversed(run, run_json, is_reoriented):
    y, p = case(n_classes=3)
    y[-1] = 3
    write_nnunet(y, p, {"background": 0, "tumour": 2, "liver": 1, "ignore": 3}, is_reoriented)
    if is_reoriented:
        assert "do not lie on the segmentation" in refusal(run, *REPORT)
        Path("scores/plans.json").write_text(json.dumps({"image_reader_writer": "NibabelIOWithReorient"}))
    report, y, p = run_json(*REPORT), y[:-1], p[:-1]
    assert report["ece"]["value"] == pytest.approx(ece(p.argmax(axis=-1) == y, p.max(axis=-1)))
    assert [own["name"] for own in report["classwise"]["classes"]] == ["background", "liver", "tumour"]
    assert report["left_out"] == {"ignored label": 144} and "1 case ('liver_2')" in report["notes"][0]
    assert run_json(*REPORT, "--pos-label", "tumour")["ece"]["value"] == pytest.approx(ece(y == 2, p[..., 2]))


def test_nnunet_regions_are_measured_one_at_a_time(run, run_json):
    y, p = case(n_classes=3)
    regions = np.stack([1 - p[..., 0], p[..., 2]], axis=-1)
    write_nnunet(y, regions, {"background": 0, "whole": [1, 2], "core": 2})
    assert "--pos-label with one of 'whole', 'core'" in refusal(run, *REPORT)
    assert run_json(*REPORT, "--pos-label", "whole")["ece"]["value"] == pytest.approx(ece(y > 0, regions[..., 0]))


def test_masks_and_the_other_commands(run, run_json):
    ys, ps, inside = [], [], np.zeros((12, 12, 12), np.uint8)
    inside[:6] = 1
    for k in range(6):
        y, p = case(k)
        for folder, values in (("scores", p), ("labels", y), ("masks", inside)):
            save(f"{folder}/{k}.nii.gz", values)
        ys.append(y[:6]), ps.append(p[:6, ..., 1])
    for mask in ("masks", "masks/0.nii.gz"):
        assert run_json(*REPORT, "--mask", mask)["ece"]["value"] == pytest.approx(ece(ys, ps))
    assert "no voxel of the true background" in refusal(run, *REPORT, "--mask", "labels")
    assert "one of the model's classes" in refusal(run, *REPORT, "--ignore-index", 0)
    assert "plain background" in refusal(run, "check", *REPORT[1:], "--max-ece", 0.05)
    assert run("check", *REPORT[1:], "--max-ece", 0.05, "--min-score", 0.05)[0] == 3
    assert "plain background" in run("fit", *REPORT[1:], "--method", "platt", "-o", "c.json")[1]
    assert "plain background" in run("compare", "scores", "scores/*.gz", *REPORT[2:])[1]
    assert "scans are not written" in refusal(run, "apply", "c.json", "scores", "-o", "out.csv")
    assert run_json(*REPORT, "--strategy", "quantile")["cases"]["n"] == 6


def test_files_that_do_not_meet_are_refused(run):
    y, both = case()
    p, shifted, gap = both[..., 1], AFFINE + np.eye(4, k=3), both[..., 1].copy()
    gap[1, 2, 3] = np.nan
    save("labels/a.nii.gz", y)
    for values, affine, message in [
        (p[1:], AFFINE, "its shape is (11, 12, 12)"),
        (p, shifted, "up to 1 mm apart"),
        (p, np.eye(4), "its affine differs"),
        (y, AFFINE, "a segmentation, and not probabilities"),
        (y.astype(float), AFFINE, "a segmentation, and not probabilities"),
        (gap, AFFINE, "a.nii.gz: at voxel 1, 2, 3, the score is missing"),
    ]:
        save("scores/a.nii.gz", values, affine)
        assert message in refusal(run, *REPORT)
    save("scores/a.nii.gz", p)
    assert "--label-file" in refusal(run, "report", "scores")
    assert "--weight is not for scans" in refusal(run, *REPORT, "--weight", "w")
    whole = Path("scores/a.nii.gz").read_bytes()
    for damaged in (whole[:-200], whole[:-8] + bytes(4) + whole[-4:]):
        Path("scores/a.nii.gz").write_bytes(damaged)
        assert "a.nii.gz: it cannot be read" in refusal(run, *REPORT)
    np.savez("scores/a.npz", probs=p.T)
    assert "axes in the opposite order" in refusal(run, *REPORT)
    np.savez("scores/b.npz", probs=p)
    assert "no labels are named as 'b'" in refusal(run, *REPORT)


def test_the_interval_of_the_region_covers():
    assert scans.coverage(20, 0.6, 0.5, 100) >= 0.93
