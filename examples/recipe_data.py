"""Simulate the files that the manual's recipes read, in a folder for each recipe under build/recipes."""

import json
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit


def write_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def classifier_for_a_paper(rng):
    """Two overconfident methods, with three seeds each."""
    for split in "val", "test":
        Path(split).mkdir(exist_ok=True)
        z = rng.normal(0, 2, (3_000, 5))
        labels = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
        for method, scale in {"baseline": 2.0, "ours": 1.3}.items():
            for seed in range(3):
                logits = scale * rng.lognormal(0, 0.05) * z + rng.normal(0, 0.3, z.shape)
                np.savez(f"{split}/{method}_{seed}.npz", labels=labels, logits=logits)


def clinical_risk_model(rng):
    """Risks that are too high and too extreme, by an amount that differs among 12 hospitals."""
    hospital, log_odds = rng.integers(0, 12, 4_000), rng.normal(-1.8, 1.1, 4_000)
    died = rng.logistic(size=4_000) < 0.85 * log_odds + rng.normal(-0.4, 0.3, 12)[hospital]
    risk, older = expit(log_odds), expit(log_odds + rng.normal(0, 0.7, 4_000))
    pl.DataFrame({"hospital": hospital, "died": died, "risk": risk, "older": older}).write_csv("cohort.csv")


def segmentation(rng):
    """An overconfident model of one small lesion in each of 24 volumes."""
    for case in range(24):
        log_odds = rng.normal(-9, 1, (24, 24, 16 + case % 4))
        log_odds[4:11, 4:11, 4:11] += 10
        scans = {"predictions": expit(2 * log_odds), "labels": (rng.logistic(log_odds) > 0).astype(np.uint8)}
        for folder, values in scans.items():
            Path(folder).mkdir(exist_ok=True)
            np.save(f"{folder}/case_{case}.npy", values)


def detector(rng):
    """A detector whose boxes hit with the square of their score."""
    for split in "val", "test":
        boxes = [
            {"image_id": k // 4, "category_id": 1, "bbox": [200 * (k % 4), 0, *[20 + k % 100] * 2]} for k in range(1600)
        ]
        images, categories = [{"id": k} for k in range(400)], [{"id": 1, "name": "car"}]
        truth = {"images": images, "annotations": boxes, "categories": categories}
        results = [
            {**box, "score": score} | ({} if rng.random() < score**2 else {"bbox": [0, 500, *box["bbox"][2:]]})
            for box, score in zip(boxes, rng.uniform(0.1, 1, len(boxes)), strict=True)
        ]
        Path(f"{split}-truth.json").write_text(json.dumps(truth))
        Path(f"{split}-detections.json").write_text(json.dumps(results))


def language_model(rng):
    """Replies that state too high a confidence, in round numbers, beside eight samples of each question."""
    records = []
    for question, skill in enumerate(rng.uniform(0.3, 0.95, 800)):
        answer, *samples = rng.choice(list("ABC"), 9, p=[skill, (1 - skill) / 2, (1 - skill) / 2]).tolist()
        reply = f"Answer: {answer}\nConfidence: {5 * round(min(11 + 9 * skill + rng.normal(), 20))}%"
        records.append({"id": question, "response": reply, "samples": samples, "target": "A"})
    write_lines("replies.jsonl", records)


def rare_event(rng):
    """Two months of fraud scores, of which the low ones are too low and the high ones too high."""
    for month in "january", "february":
        log_odds = rng.normal(-7.5, 2, 200_000)
        is_fraud = rng.random(len(log_odds)) < expit(0.7 * log_odds - 1.5)
        pl.DataFrame({"label": is_fraud, "prob": expit(log_odds)}).write_parquet(f"{month}.parquet")


def release_gate(rng):
    """A calibrated release, and an overconfident candidate on the same rows."""
    z = rng.normal(0, 2, (5_000, 4))
    labels = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    for name, logits in {"released": z, "candidate": 1.5 * z}.items():
        columns = {f"logit_{k}": column for k, column in enumerate(logits.T)}
        pl.DataFrame({"id": range(len(z)), "label": labels, **columns}).write_parquet(f"{name}.parquet")


def abstention_in_a_service(rng):
    """Two logs of graded replies, and one of new replies."""
    for name in "fit", "choose", "new":
        truth, records = {} if name == "new" else {"expected": "Paris"}, []
        for stated in rng.choice([60, 70, 80, 90, 95, 100], 2_000):
            answer = "Paris" if rng.random() < 0.97 * (stated / 100) ** 2 else "Lyon"
            records.append({"reply": f"Answer: {answer}\nConfidence: {stated}%", **truth})
        write_lines(f"{name}.jsonl", records)


def calibrating_a_judge(rng):
    """Marks from 1 to 10, of which a 6 is right half of the time."""
    mark = rng.integers(1, 11, 2_000)
    pl.DataFrame({"mark": mark, "correct": rng.random(2_000) < expit(mark - 6)}).write_csv("graded.csv")
    pl.DataFrame({"mark": [3, 8, 10]}).write_csv("new.csv")


def where_is_it_off(rng):
    """Risks that are too low in Oslo and too high in Lyon."""
    for year in "last-year", "this-year":
        site, age = rng.choice(["Leeds", "Lyon", "Oslo", "Porto", "Turin"], 10_000), rng.integers(20, 90, 10_000)
        log_odds = (age - 60) / 15 + rng.normal(size=10_000)
        label = log_odds + 0.6 * (site == "Oslo") - 0.6 * (site == "Lyon") > rng.logistic(size=10_000)
        pl.DataFrame({"site": site, "age": age, "prob": expit(log_odds), "label": label}).write_csv(f"{year}.csv")


def daily_monitor(rng):
    """Twelve days of predictions, which become too high on 9 March."""
    day, prob = np.arange(12).repeat(2000), rng.uniform(0.1, 0.9, 24_000)
    label = rng.random(24_000) < prob - 0.06 * (day >= 8)
    log = pl.DataFrame({"date": np.datetime64("2025-03-01") + day, "label": label, "prob": prob})
    log.write_parquet("log", partition_by="date")


RECIPES = {
    "classifier-for-a-paper": classifier_for_a_paper,
    "clinical-risk-model": clinical_risk_model,
    "segmentation": segmentation,
    "detector": detector,
    "language-model": language_model,
    "rare-event": rare_event,
    "release-gate": release_gate,
    "abstention-in-a-service": abstention_in_a_service,
    "calibrating-a-judge": calibrating_a_judge,
    "where-is-it-off": where_is_it_off,
    "daily-monitor": daily_monitor,
}


def simulate(recipe, folder):
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        RECIPES[recipe](np.random.default_rng(0))


if __name__ == "__main__":
    for recipe in RECIPES:
        simulate(recipe, Path("build/recipes", recipe))
        print(f"build/recipes/{recipe}")
