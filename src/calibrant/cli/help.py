"""What a command's help and its shell completion list, and in which order."""

from typing import Any

from cyclopts import App, ArgumentCollection, Group, Parameter

# Every option that commands share, in the order of the help. A command's own options come before them all.
_GROUPS = {
    "Columns": "label probs logits confidence correct by weight cluster label-file drop-missing",
    "Output": "json markdown html plot table methods",
    "Figure": "figure plot-classes plot-groups axis limits size",
    "Labels and classes": "predicted classes pos-label neg-label absent-label ignore-index view multilabel",
    "Other tables and scores": "id sheet kind percent renormalise score uncertainty",
    "Risk models and survival": "sites referral-thresholds time horizon",
    "Raters, counts and ensembles": "votes raters trials member-axis",
    "Images and sequences": "class-axis mask min-score iou",
    "Language models' logs": "source tokens choices scale statement metric pass-mark task filter reply samples "
    "logprobs equivalent",
    "Bins": "bins strategy edges closed ties",
    "Statistics and computing": "confidence-level seed group-order scheduler",
}

_RANKINGS, _DETECTIONS, _ZOOM = "score uncertainty", "min-score iou", "axis limits"
_OUTCOMES = "time horizon votes raters trials member-axis"

# What a command refuses whatever its input. It still parses these, so that it can say why it does not take them.
_REFUSED = {
    "report": _RANKINGS,
    "scan": f"{_RANKINGS} {_OUTCOMES} {_DETECTIONS} {_ZOOM} multilabel",
    "apply": f"{_OUTCOMES} {_DETECTIONS} cluster mask",
    "compare": _RANKINGS,
    "threshold": f"{_ZOOM} multilabel by sites",
    "sets": f"{_RANKINGS} {_DETECTIONS} {_ZOOM} weight time horizon multilabel confidence correct predicted",
    "check": f"{_RANKINGS} {_ZOOM}",
    "monitor": f"{_RANKINGS} {_OUTCOMES} {_DETECTIONS} {_ZOOM} multilabel sites strategy ties",
}


class Commands(App):
    """An `App` whose commands list the everyday options first, the rest by kind of data, and none that they refuse."""

    def assemble_argument_collection(self, *, parse_docstring: bool = False, **others: Any) -> ArgumentCollection:
        arguments = super().assemble_argument_collection(parse_docstring=parse_docstring, **others)
        if not parse_docstring:  # They are to be parsed, not shown.
            return arguments
        groups = [Group(title, sort_key=k) for k, title in enumerate(_GROUPS)]
        shared = [(name, group) for group in groups for name in _GROUPS[group.name].split()]
        places = {f"--{name}": (place, group) for place, (name, group) in enumerate(shared)}
        refused = {f"--{name}" for name in _REFUSED.get(self.name[0], "").split()}
        for argument in arguments:
            if argument.name in places:
                listing = Parameter(group=places[argument.name][1], show=argument.name not in refused)
                argument.parameter = Parameter.combine(argument.parameter, listing)
        return ArgumentCollection(sorted(arguments, key=lambda argument: places.get(argument.name, (-1,))[0]))
