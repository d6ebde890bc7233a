"""Four ways in which an ECE misleads, and how often the default findings say so.

All the data is simulated, so the true error is known.
"""

from collections import Counter

import numpy as np
from matplotlib import pyplot
from study import COLOURS, run, show_findings, show_table

import calibrant as cb

WAVE = 0.1  # The wavy model's gap is a sine of this height, so its true errors are:
TRUE_ECE, TRUE_RMS = 2 * WAVE / np.pi, WAVE / np.sqrt(2)
ROWS, BINS = (200, 2_000, 20_000), (2, 5, 10, 15, 30, 50, 100)


def base_rate(rng, n):
    """A disease that one in ten have, and a model that says about 10% to everyone."""
    return cb.Predictions(rng.random(n) < 0.1, rng.uniform(0.09, 0.11, n))


def cancelling(rng, n):
    """Separates the classes perfectly, yet says 42% to negatives and 48% to positives, 45% of the rows."""
    positive = rng.permutation(n) < 0.45 * n
    return cb.Predictions(positive, np.where(positive, 0.47, 0.41) + rng.uniform(0, 0.02, n))


def wavy(rng, n, height=WAVE):
    """Too high and too low by turns, in four waves from 0.1 to 0.9."""
    says = rng.uniform(0.1, 0.9, n)
    return cb.Predictions(rng.random(n) < says + height * np.sin(10 * np.pi * (says - 0.1)), says)


def calibrated(rng, n):
    return wavy(rng, n, height=0)


def swapped_runners_up(rng, n):
    """Right about class 0, always its first choice, but gives class 1's probability to class 2 and the reverse."""
    top = rng.uniform(0.5, 0.9, (n, 1))
    truth = np.hstack([top, 0.25 * (1 - top), 0.75 * (1 - top)])
    return cb.Predictions(rng.multinomial(1, truth).argmax(axis=1), truth[:, [0, 2, 1]])


# Each pitfall's model, rows and bins, and the finding that should give it away. The control should not get it.
PITFALLS = {
    "Base rate": (base_rate, 2_000, 15, "no-skill"),
    "Gaps cancel": (cancelling, 2_000, 10, "hidden-by-bins"),
    "Too few bins": (wavy, 5_000, 5, "hidden-by-bins"),
    "Too few bins, fewer rows": (wavy, 2_000, 5, "hidden-by-bins"),
    "Too many bins": (wavy, 200, 100, "inflated-by-noise"),
    "Top label only": (swapped_runners_up, 2_000, 15, "classwise"),
    "Control: calibrated": (calibrated, 2_000, 5, "hidden-by-bins"),
}


def flag_rates(samples):
    """For each pitfall, the share of samples in which each kind of finding appears."""
    rates, rows = {}, []
    for name, (model, n, n_bins, kind) in PITFALLS.items():
        reports = [cb.evaluate(model(np.random.default_rng(seed), n), n_bins=n_bins) for seed in range(samples)]
        show_findings(f"{name}: an ECE of {reports[0].ece.value:.3f} in the first sample", reports[0])
        counts = Counter(finding.kind for report in reports for finding in report.findings)
        rates[name] = counts[kind] / samples
        mean_ece, passes = np.mean([(report.ece.value, report.ece.p_value > 0.05) for report in reports], axis=0)
        rows.append((name, f"{n:,}", n_bins, f"{mean_ece:.3f}", f"{passes:.0%}", f"`{kind}`", f"{rates[name]:.0%}"))
    header = ["Pitfall", "Rows", "Bins", "Mean ECE", "Passes the ECE's test", "Finding", "Flagged"]
    show_table(f"Over {samples} samples each", header, rows)
    return rates


def bias(samples):
    """The wavy model's mean estimates, by rows and bins. RMS errors are averaged as squares."""
    rng = np.random.default_rng(0)
    means = {name: np.empty((len(ROWS), len(BINS))) for name in ("ECE", "Plug-in RMS error", "Debiased RMS error")}
    for i, n in enumerate(ROWS):
        draws = [wavy(rng, n) for _ in range(samples)]
        for j, n_bins in enumerate(BINS):
            means["ECE"][i, j] = np.mean([cb.ece(draw, n_bins=n_bins) for draw in draws])
            for name, debiased in ("Plug-in RMS error", False), ("Debiased RMS error", True):
                squares = [cb.rms_error(draw, n_bins=n_bins, debiased=debiased) ** 2 for draw in draws]
                means[name][i, j] = np.sqrt(np.mean(squares))
    rows = [
        (name, f"{n:,}", *(f"{value:.3f}" for value in values))
        for name, table in means.items()
        for n, values in zip(ROWS, table, strict=True)
    ]
    title = f"The wavy model over {samples} samples: its true ECE is {TRUE_ECE:.3f}, and RMS error {TRUE_RMS:.3f}"
    show_table(title, ["Estimate", "Rows", *(f"{m} bins" for m in BINS)], rows)
    return means


def draw_bias(means, path):
    figure, axes = pyplot.subplots(1, 3, figsize=(9, 3), sharey=True)
    for ax, (name, table), truth in zip(axes, means.items(), (TRUE_ECE, TRUE_RMS, TRUE_RMS), strict=True):
        for n, values, colour in zip(ROWS, table, COLOURS, strict=False):
            ax.plot(BINS, values, "o-", color=colour, markersize=3, label=f"{n:,} rows")
        ax.axhline(truth, color="black", linestyle="--", linewidth=1, label="Truth")
        ax.set(title=name, xlabel="Bins", xscale="log", xticks=BINS, xticklabels=BINS)
        ax.minorticks_off()
    axes[0].set(ylabel="Mean estimate", ylim=0)
    axes[-1].legend()
    figure.savefig(path)


def main(folder, quick):
    samples = 10 if quick else 200
    rates, means = flag_rates(samples), bias(samples)
    draw_bias(means, folder / "pitfalls.png")
    return rates, means


if __name__ == "__main__":
    run(main, __doc__)
