"""Several kinds of confidence from one log, on the questions that have them all."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from calibrant.inference.noise import Seed
from calibrant.kernels.jit import Array
from calibrant.predictions import Predictions
from calibrant.report.evaluate import report_on
from calibrant.report.report import Report
from calibrant.report.samples import as_confidence, common_binning


def with_sources(report: Report, sources: Mapping[str, Predictions], rng: Seed) -> Report:
    """Each is scored on its own answer's correctness, so that Brier and NLL mean the same for all."""
    if len(sources) < 2:
        return report
    rows = _shared_rows(sources)
    if not all(kept.any() for kept in rows.values()):
        return report
    parts = {name: as_confidence(source, rows[name]) for name, source in sources.items()}
    binning = common_binning([part.pairs for part in parts.values()], report.settings.binning)
    level = report.settings.confidence_level
    reports = {
        name: report_on(part, binning, level, rng, has_sweep=False, has_unbinned=False) for name, part in parts.items()
    }
    return dataclasses.replace(report, sources=reports)


def _shared_rows(sources: Mapping[str, Predictions]) -> dict[str, Array]:
    """Agreement has a row per question, where the other kinds may have one per sample: "q", "q#2" and so on."""
    ids: dict[str, list[object]] = {
        name: [] if source.ids is None else source.ids.tolist() for name, source in sources.items()
    }
    shared = set.intersection(*(set(own) for name, own in ids.items() if name != "agreement"))
    questions = shared
    if "agreement" in ids:
        voted = set(ids["agreement"])
        question_of = {key: key if key in voted else str(key).rpartition("#")[0] for key in shared}
        shared = {key for key in shared if question_of[key] in voted}
        questions = {question_of[key] for key in shared}
    return {
        name: np.array([key in (questions if name == "agreement" else shared) for key in own], bool)
        for name, own in ids.items()
    }
