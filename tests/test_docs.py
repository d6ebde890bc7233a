"""The code in the README and the manual runs as it stands."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_EXTRAS = re.compile(r"^\s*(import|from) .*\b(torch|torchmetrics|transformers|dask|distributed|netcal)\b", re.MULTILINE)


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def marked(page):
    needs_extras = any(_EXTRAS.search(code) for _, code in blocks(page))
    return pytest.param(page, id=page.name, marks=[pytest.mark.frameworks] * needs_extras)


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if blocks(page)])
def test_the_code_runs(page, run, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("calibrant "):
                command, *_ = re.split(r" [>|] ", line)
                exit_code, _, err = run(*shlex.split(command, comments=True)[1:])
                assert exit_code in ((0, 1, 3) if line.startswith("calibrant check") else (0,)), f"{line}\n{err}"
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
