"""The code in the README and the manual runs as it stands, and their links and pictures exist."""

import re

import pytest

from examples.manual import PAGES, ROOT, blocks, run_page

_EXTRAS = re.compile(r"^\s*(import|from) .*\b(torch|torchmetrics|transformers|dask|distributed|netcal)\b", re.MULTILINE)
_SAMPLE_OUTPUT = re.compile(r"^```sh\n[^`]*```\n\n```text\n([^`]*)```", re.MULTILINE)


def marked(page):
    needs_extras = any(_EXTRAS.search(code) for _, code in blocks(page))
    return pytest.param(page, id=str(page.relative_to(ROOT)), marks=[pytest.mark.frameworks] * needs_extras)


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if blocks(page)])
def test_the_code_runs_and_prints_what_the_page_shows(page, tmp_path):
    printed = " ".join(run_page(page, tmp_path).split())
    for sample in _SAMPLE_OUTPUT.findall(page.read_text(encoding="utf-8")):
        for line in sample.splitlines():
            assert " ".join(line.split()) in printed


def test_no_page_installs_calibrant_from_a_package_index():
    by_name = re.compile(r"""pip install ([^\n`#]* )?['"]?calibrant\b""")
    assert [page.name for page in PAGES if by_name.search(page.read_text(encoding="utf-8"))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
