"""The definitions in plain, slow NumPy and SciPy, sharing no code with the package."""

import numpy as np
from scipy.special import log_softmax, softmax
from scipy.stats import norm


def classifier(n, n_classes, seed=0, temperature=1.0, spread=2.0):
    """Labels and float64 logits that are calibrated once divided by `temperature`."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, spread, (n, n_classes))
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), logits * temperature


def top_label(y, probs):
    return probs.argmax(axis=1) == y, probs.max(axis=1)


def logit_rows(y, logits):
    """Per row: correct, confidence, Brier score, negative log-likelihood."""
    logits = logits.astype(np.float64, order="C")
    probs, rows = softmax(logits, axis=1), np.arange(len(y))
    return (logits.argmax(axis=1) == y, probs.max(axis=1), brier_rows(y, probs), -log_softmax(logits, axis=1)[rows, y])


def brier_rows(y, probs):
    errors = probs.astype(np.float64, order="C")
    errors[np.arange(len(y)), y] -= 1
    return (errors**2).sum(axis=1)


def inner_edges(values, n_bins, strategy):
    if strategy == "uniform":
        return (np.arange(1, n_bins) / n_bins).astype(values.dtype)
    return np.array([np.sort(values)[-(-m * len(values) // n_bins) - 1] for m in range(1, n_bins)], values.dtype)


def table(outcomes, values, n_bins=15, strategy="uniform"):
    """Count, mean value and frequency of each bin that holds rows."""
    bins = (values[:, None] > inner_edges(values, n_bins, strategy)).sum(axis=1)
    members = [bins == m for m in np.unique(bins)]
    return np.array([(rows.sum(), values[rows].mean(dtype=np.float64), outcomes[rows].mean()) for rows in members]).T


def ece(outcomes, values, n_bins=15, strategy="uniform"):
    count, says, happens = table(outcomes, values, n_bins, strategy)
    return np.average(np.abs(says - happens), weights=count)


def classwise_ece(y, probs, n_bins=15, strategy="uniform", above=-1.0):
    errors = []
    for k, column in enumerate(probs.T):
        kept = column > above
        errors.append(ece((y == k)[kept], column[kept], n_bins, strategy) if kept.any() else 0.0)
    return np.mean(errors)


def ece_interval(confidence, outcome, n_bins=15):
    """The formulas of docs/intervals.md at 95%, bin by bin."""
    z, n, residual = norm.ppf(0.975), len(confidence), outcome - confidence
    place = np.clip(np.ceil(confidence * n_bins).astype(int) - 1, 0, None)
    bins = np.unique(place)
    count, d, q, w = (
        np.array([x[place == b].sum() for b in bins])
        for x in (np.ones(n), residual, residual**2, confidence * (1 - confidence))
    )
    s, v0 = np.sqrt(np.maximum(q, w) * (1 + 1 / count)), max(q.sum(), w.sum())
    near = 0.7 ** np.abs(bins[:, None] - bins) - np.eye(len(bins))
    hint = np.clip(near @ d / np.sqrt(near**2 @ s**2 + 1e-300), -2, 2)
    trust = min(0.2 * (s.sum() ** 2 / (s**2).sum() - 1), 0.6)
    helped, plain = (np.clip(x, -np.pi / 2, np.pi / 2) for x in (d / s + trust * hint, d / s))
    g = max((d * np.sin(x) - s * np.cos(x)).sum() - charge for x, charge in ((helped, 0), (plain, 0.4 * v0**0.5)))
    v, u, e = v0 - max(g, 0) ** 2 / n, np.maximum(q - d**2 / count, 0), np.abs(d).sum()
    spread, b, t = np.sqrt(u).sum(), 0, 0
    for _ in range(13):
        upper = e - spread * b + z**2 / 2 + z * np.sqrt(v - b * (2 * t + b) * u.sum() + z**2 / 4)
        t = upper / spread
        b = 2 * norm.pdf(t) - 2 * t * norm.sf(t)
    return max(g - z * v**0.5, 0) / n, max(upper, e) / n
