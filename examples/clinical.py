"""A risk model, from its predictions file to a paper's figures, table, referral threshold and methods paragraph.

Real: 569 patients' diagnoses and cell measurements, from "Breast Cancer Wisconsin (Diagnostic)" by W. Wolberg,
O. Mangasarian, N. Street and W. Street (UCI, CC BY 4.0), as scikit-learn ships it.
Simulated: the three sites, the repeat slides of each patient, and one site's wrongly scaled microscope.
This shows a workflow. It is no evidence about breast cancer or any clinic.
"""

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from study import run, show_table, spread

import calibrant as cb

FEATURES = "radius", "texture", "smoothness"
DEVELOPMENT_PATIENTS = 119
MAGNIFICATION = {"North": 1.0, "South": 1.0, "West": 1.2}
REFER_AT = 0.1  # Fixed beforehand: finding one cancer is worth nine needless referrals.
MOST_MISSED = 0.05, 0.1  # Two limits on the share of cancers among the slides that are not referred.


def predict(seed):
    """What a modelling team would hand over: a row for each slide of the patients that the model never saw."""
    rng, data = np.random.default_rng(seed), load_breast_cancer()
    columns = dict(zip(data.feature_names, data.data.T, strict=True))
    means = np.column_stack([columns[f"mean {name}"] for name in FEATURES])
    errors = np.column_stack([columns[f"{name} error"] for name in FEATURES])
    malignant = data.target_names[data.target] == "malignant"

    # One to four slides each, which scatter around the patient's measurements by their recorded standard errors.
    patient = np.repeat(np.arange(len(means)), rng.integers(1, 5, len(means)))
    slides = rng.normal(means[patient], errors[patient])
    place = rng.permutation(len(means))[patient]
    known = place < DEVELOPMENT_PATIENTS
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(slides[known], malignant[patient][known])

    site = np.array(list(MAGNIFICATION))[place % len(MAGNIFICATION)]
    slides[:, FEATURES.index("radius")] *= [MAGNIFICATION[name] for name in site]
    risk = model.predict_proba(slides)[:, 1]
    table = pl.DataFrame({"patient": patient, "site": site, "malignant": malignant[patient].astype(int), "risk": risk})
    return table.filter(~known)


def discharge_rule(table, max_risk):
    """Not referring a slide is the answer "benign", given with a confidence of one minus the risk."""
    benign, confidence = table["malignant"] == 0, 1 - table["risk"]
    return cb.select_threshold(benign, confidence=confidence, cluster=table["patient"], max_risk=max_risk)


def write_paper(path, folder):
    predictions = cb.read(path, label="malignant", probs="risk", sites="site", cluster="patient")
    report = cb.evaluate(predictions, n_bins=10, referral_thresholds=[REFER_AT])
    report.plot(folder / "clinical-figure.pdf", figure="curve", size=(3.4, 3.9))  # A journal's column.
    report.plot(folder / "clinical-forest.png", figure="sites")
    report.plot_groups(folder / "clinical-sites.png")
    report.plot_net_benefit(folder / "clinical-net-benefit.png")
    report.to_html(folder / "clinical.html")
    table = cb.results_table({"Risk model": report})
    table.save(folder / "clinical-table.tex")
    table.save_methods(folder / "clinical-methods.tex")
    print(report, table.to_markdown(), table.methods, sep="\n\n")
    return report


def show_other_seeds(seeds):
    """Whether the conclusions survive another split and another draw of what is simulated."""
    tables = [predict(seed) for seed in range(seeds)]
    rows = []
    for name, unit in ("Patients", "patient"), ("Slides", None):
        reports = [
            cb.evaluate(t["malignant"], t["risk"], by=t["site"], cluster=unit and t[unit], n_bins=10) for t in tables
        ]
        rejected = [
            sum(r.group_summary.verdicts[site].adjusted_p_value <= 0.05 for r in reports) for site in MAGNIFICATION
        ]
        rows.append((name, spread([r.ece.high - r.ece.low for r in reports]), *rejected))
    header = ["Taken as independent", "Width of the ECE's interval", *(f"{site} rejected" for site in MAGNIFICATION)]
    show_table(f"Over {seeds} seeds", header, rows)
    for limit in MOST_MISSED:
        rules = [discharge_rule(table, limit) for table in tables]
        risks = [1 - rule.threshold for rule in rules if rule.threshold is not None]
        print(f"\nMissing at most {limit:.0%}: certified for {len(risks)} seeds, at risks up to {spread(risks, 2)}.")


def main(folder, quick):
    path = folder / "clinical-predictions.csv"
    predict(seed=0).write_csv(path)
    report = write_paper(path, folder)
    rules = {limit: discharge_rule(pl.read_csv(path), limit) for limit in MOST_MISSED}
    print("\nDischarging, where an answer is a slide called benign:", *rules.values(), sep="\n\n")
    if not quick:
        show_other_seeds(20)
    return report, rules


if __name__ == "__main__":
    run(main, __doc__)
