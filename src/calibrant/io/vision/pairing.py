"""Which files of scores, labels and masks belong to one case, by their names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from calibrant._base.errors import InputError, option
from calibrant._base.wording import listed, natural, plural, quoted
from calibrant.io.files import File, expand
from calibrant.io.options import ReadOptions
from calibrant.io.vision.recognition import files_in
from calibrant.io.vision.volumes import ENDINGS

# Words that say what a file holds, and not whose it is.
_ROLE = re.compile(
    r"(?i)prob(s|a|map|ability|abilities)?|pred(s|ictions?)?|softmax|logits?|seg(mentations?)?|labels?|gt|truth"
    r"|(brain)?masks?"
)


class CaseFiles(NamedTuple):
    """`number` is the case's place among the labels, and so is the same for every model."""

    name: str
    number: int
    scores: Path
    labels: Path
    mask: Path | None


def _case_name(path: Path) -> str:
    """Without its ending and words such as _seg. A file with no other name goes by its folder's."""
    pieces = re.split(r"([_.\- ])", File(path, path).name.stem)
    kept = [gap + word for gap, word in zip(["", *pieces[1::2]], pieces[::2], strict=True) if not _ROLE.fullmatch(word)]
    return "".join(kept).strip("_.- ") or path.absolute().parent.name


def _by_name(paths: Sequence[Path], what: str) -> dict[str, Path]:
    """Where there are archives, the other files in a folder are segmentations, as nnU-Net writes them."""
    if absent := [path for path in paths if not path.exists()]:
        raise InputError("there is no such file", place=str(absent[0]))
    files = files_in(paths, [".npz"] if what == "scores" else []) or files_in(paths, ENDINGS)
    if not files:
        remedy = "Give a .nii, .nii.gz, .npy or .npz file for each case."
        raise InputError(f"it holds no scan's {what}", remedy, place=str(paths[0]))
    named: dict[str, Path] = {}
    for path in sorted(files, key=lambda path: natural(str(path))):
        if (other := named.setdefault(name := _case_name(path), path)) is not path:
            problem = f"{other} and {path} are both named as the {what} of case {quoted(name)}"
            raise InputError(
                problem, f"Choose the files with a pattern, such as {str(path.parent / '*_seg.nii.gz')!r}."
            )
    return named


def paired_cases(paths: Sequence[Path], options: ReadOptions) -> tuple[list[CaseFiles], list[str]]:
    """The cases in order, and a note on those that are left out."""
    if options.label_file is None and (files_in(paths, [".nii"]) or not files_in(paths, [".npz"])):
        remedy = f"Give their file or folder with {option('label_file')}."
        raise InputError("a scan's labels are in a file of their own", remedy, place=str(paths[0]))
    label_paths = paths if options.label_file is None else expand(options.label_file)
    scores, labels = _by_name(paths, "scores"), _by_name(label_paths, "labels")
    if len(scores) == len(labels) == 1 and paths[0].is_file() and label_paths[0].is_file():
        scores = dict(zip(labels, scores.values(), strict=True))
    masks: dict[str, Path] = {}
    if options.mask is not None:
        masks = _by_name(expand(options.mask), "masks")
        if Path(options.mask).expanduser().is_file():
            masks = dict.fromkeys(scores, *masks.values())
    notes, unlabelled = [], [name for name in scores if name not in labels]
    if unlabelled and (not options.drop_missing or len(unlabelled) == len(scores)):
        problem = f"no labels are named as {listed(unlabelled, 3)}; they are of {listed(labels, 3)}"
        leave_out = f", or pass {option('drop_missing', True)}" if len(unlabelled) < len(scores) else ""
        raise InputError(problem, f"Give each case's files one name{leave_out}.", place=str(options.label_file))
    for names, lack in ((unlabelled, "labels"), ([name for name in labels if name not in scores], "scores")):
        if names:
            notes.append(f"Left out for want of {lack}: {plural(len(names), 'case')} ({listed(names, 3)}).")
    cases = [
        CaseFiles(name, k, scores[name], path, masks.get(name))
        for k, (name, path) in enumerate(labels.items())
        if name in scores
    ]
    if masks and (unmasked := [case.name for case in cases if case.mask is None]):
        raise InputError(f"no mask is named as {listed(unmasked, 3)}", "Give each case one.", place=str(options.mask))
    return cases, notes
