"""Run the code in the manual's pages. As a script, redraw each picture that a page's own code draws."""

import io
import re
import shlex
import shutil
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib import pyplot
from PIL import Image

from calibrant.cli import main
from examples.recipe_data import RECIPES, simulate

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_VERDICTS = {"check": (0, 1, 3), "monitor": (0, 1)}  # Exit codes that are answers, and not errors.


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def run_page(page, folder):
    """Run a page's Python and its `calibrant` commands in a folder, and return what they print."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    if page.stem in RECIPES:
        simulate(page.stem, folder)
    namespace = {"__name__": "__main__"}
    with chdir(folder), redirect_stdout(io.StringIO()) as printed:
        for language, code in blocks(page):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
                continue
            for line in re.findall(r"^calibrant (.*)", code.replace("\\\n", " "), re.MULTILINE):
                arguments = shlex.split(re.split(r" [>|] ", line)[0], comments=True)
                if main(arguments) not in _VERDICTS.get(arguments[0], (0,)):
                    raise RuntimeError(f"{page.name}: calibrant {line}")
    pyplot.close("all")
    return printed.getvalue()


def redraw(page):
    shown = re.findall(r"images/([\w-]+\.png)", page.read_text(encoding="utf-8"))
    drawn = [name for name in shown if any(name in code for _, code in blocks(page))]
    if drawn:
        with TemporaryDirectory() as folder:
            run_page(page, Path(folder))
            for name in drawn:  # At half the resolution, and in few colours, to keep the files small.
                picture = Image.open(Path(folder, name)).convert("RGB").reduce(2)
                picture.quantize(128, Image.Quantize.MAXCOVERAGE).save(ROOT / "docs/images" / name, optimize=True)
                print(f"docs/images/{name}")


if __name__ == "__main__":
    for page in PAGES:
        redraw(page)
