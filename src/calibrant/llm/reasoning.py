"""Tell what a model says from what it thinks on the way."""

import re

_TAG = re.compile(
    r"<(?:(/?)(?:think|thinking|thought|reasoning|scratchpad)>|\|channel\|>(?:analysis|(final))<\|message\|>)", re.I
)


def without_reasoning(text: str) -> str:
    """The text with its reasoning blocks blanked, so that positions stay as they were."""
    if "<" not in text:
        return text
    parts, done, thinking = [], 0, False
    for tag in _TAG.finditer(text, text.index("<")):
        closes = bool(tag[1] or tag[2])
        # A block may close without opening: some chat templates put the opening tag in the prompt.
        said = "" if thinking or closes else text[done : tag.start()]
        parts.append(said.ljust(tag.end() - done))
        done, thinking = tag.end(), not closes
    parts.append(" " * (len(text) - done) if thinking else text[done:])
    return "".join(parts)
