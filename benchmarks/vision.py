"""Scans beside nibabel's read of them, and detections beside faster-coco-eval: python -m benchmarks.vision"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np

import calibrant as cb
from benchmarks.harness import Race, duration, run_races, seconds, table_head, table_row, times
from calibrant.io.jobs.report import report_on_files
from calibrant.io.options import ReadOptions

_PEAK = """import re, sys
from calibrant.cli import main
main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""


def write_scans(folder, ending, least=0, n_cases=4, size=256):
    """A ball in a noisy background, in which scores under `least` are 0. The cases are links to one pair of files."""
    rng, axis = np.random.default_rng(0), np.linspace(-1, 1, size, dtype=np.float32) ** 2
    logits = np.maximum(40 * (0.3 - np.sqrt(axis[:, None, None] + axis[:, None] + axis)), -12)
    probs = 1 / (1 + np.exp(-logits - rng.standard_normal(logits.shape, np.float32)))
    probs[probs < least] = 0
    for name, values in (("scores", probs), ("labels", (logits > 0).astype(np.uint8))):
        (folder / name).mkdir(parents=True)
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), first := folder / name / f"case_0{ending}")
        for k in range(1, n_cases):
            (folder / name / f"case_{k}{ending}").hardlink_to(first)


def scan_row(folder, ending, least=0):
    write_scans(folder, ending, least)
    options = ReadOptions(label_file=folder / "labels")

    def ours():
        return report_on_files(folder / "scores", options, {}, classwise=None, needs_one_label=False, workers=None)

    def theirs():
        for path in folder.glob("*/*"):
            nibabel.load(path).get_fdata()

    our_time, their_time = seconds(ours, budget=1)[0], seconds(theirs, budget=1)[0]
    command = [sys.executable, "-c", _PEAK, "report", folder / "scores", "--label-file", folder / "labels"]
    peak = int(subprocess.check_output(command).split()[-1]) * 1024 / 1e9
    is_met = our_time <= 1.5 * their_time and peak < 1
    ratio = times(our_time / their_time) + " (missed)" * (not is_met)
    table_row(
        f"4 cases of 256³, {ending}{', mostly zeros' if least else ''}",
        duration(our_time),
        duration(their_time),
        ratio,
        f"{peak:.2f} GB",
    )
    return is_met


def write_detections(folder, n_images=5_000, n_detections=500_000, n_classes=80):
    rng, n_true = np.random.default_rng(0), 7 * n_images
    images, classes = rng.integers(1, n_images + 1, n_true), rng.integers(1, n_classes + 1, n_true)
    boxes = np.hstack([rng.uniform(0, 400, (n_true, 2)), rng.uniform(10, 200, (n_true, 2))]).round(2)
    near, spread = rng.integers(0, n_true, n_detections), rng.random(n_detections)
    found = np.abs(boxes[near] + rng.normal(0, 60, (n_detections, 4)) * spread[:, None]).round(2)
    named = np.where(rng.random(n_detections) < 0.4, classes[near], rng.integers(1, n_classes + 1, n_detections))
    scores = ((1 - spread) * rng.random(n_detections)).round(5)
    true = enumerate(zip(images.tolist(), classes.tolist(), boxes.tolist(), strict=True), 1)
    truth = {
        "images": [{"id": k} for k in range(1, n_images + 1)],
        "categories": [{"id": k, "name": f"class {k}"} for k in range(1, n_classes + 1)],
        "annotations": [
            {"id": k, "image_id": i, "category_id": c, "bbox": b, "area": b[2] * b[3], "iscrowd": int(k % 100 == 0)}
            for k, (i, c, b) in true
        ],
    }
    records = zip(images[near].tolist(), named.tolist(), found.tolist(), scores.tolist(), strict=True)
    results = [{"image_id": i, "category_id": c, "bbox": b, "score": s} for i, c, b, s in records]
    (folder / "truth.json").write_text(json.dumps(truth))
    (folder / "results.json").write_text(json.dumps(results))
    return folder / "results.json", folder / "truth.json"


def detection_race(folder):
    from faster_coco_eval import COCO, COCOeval_faster

    results, truth = write_detections(folder)

    def ours():
        return cb.evaluate(cb.read(results, label_file=truth)).detection.ap

    def theirs():
        true = COCO(str(truth))
        job = COCOeval_faster(true, true.loadRes(str(results)), "bbox", print_function=lambda *_: None)
        job.params.iouThrs, job.params.maxDets = np.array([0.5]), [100]
        job.params.areaRng, job.params.areaRngLbl = [[0, 1e10]], ["all"]
        job.evaluate()
        job.accumulate()
        return job.eval["precision"].mean()

    return Race("COCO files to a report, 500,000 detections", ours, "faster-coco-eval", theirs, 3, tolerance=1e-9)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        table_head("Report on", "Calibrant", "nibabel's read", "Ratio (at most 1.5x)", "Peak memory (under 1 GB)")
        is_met = scan_row(Path(scratch, "packed"), ".nii.gz") & scan_row(Path(scratch, "sparse"), ".nii.gz", 1e-3)
        scan_row(Path(scratch, "plain"), ".nii")  # Reading these is only a copy from memory, so it sets no floor.
        print()
        return max(int(not is_met), run_races([detection_race(Path(scratch))]))


if __name__ == "__main__":
    sys.exit(main())
