"""A page's small diagrams share one pair of axes, and none shows what the one before it drew."""

from dataclasses import replace

import numpy as np

import calibrant as cb
from calibrant.evaluation.layout import class_chart, group_diagrams
from calibrant.output.canvas import svgs, zoomed
from calibrant.output.document import Zoom


def test_panels_drawn_in_turn_are_those_drawn_alone():
    rng = np.random.default_rng(0)
    probs = rng.dirichlet([0.05, 1, 4], 400)
    report = cb.evaluate(rng.multinomial(1, probs).argmax(axis=1), probs, by=np.arange(400) < 30)
    classes = class_chart(report)
    scales = replace(classes, panels=[*zoomed(classes, Zoom("log", None)).panels[:2], classes.panels[2]])
    for chart in (scales, group_diagrams(report)):
        assert chart.are_alike and svgs(chart) == svgs(replace(chart, are_alike=False))
