"""A document as Markdown, LaTeX or HTML that needs no script and no network."""

import base64
import re
from functools import cache
from typing import Any

from calibrant._base.wording import printable
from calibrant._version import __version__
from calibrant.output.canvas import svgs
from calibrant.output.document import Block, Bullets, Chart, Document, Notes, Table

# Markup, formulas, entities, and what a site would turn into a link, a mention or an emoji.
_MARKUP = re.compile(r"[\\`*\[\]|~$&#@]|<(?! )|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_BLOCK_MARKER = re.compile(r"^(?=[-+=>])|^\d+(?=[.)](\s|$))")

_NAMED = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    "`": "textasciigrave",
}
_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"\\{name}{{}}" for char, name in _NAMED.items()}
    | {"±": r"$\pm$"}
    | {char: f"{{{char}}}" for char in "[]*"}  # After a row's end or a rule, these would be read as its arguments.
)


def markdown(document: Document) -> str:
    parts = [f"## {_inline(document.title)}", *map(markdown_paragraph, (document.subtitle, document.columns_line))]
    for section in document.sections:
        blocks = [text for block in section.blocks if (text := _block(block))]
        if blocks and section.heading:
            parts.append(f"### {_inline(section.heading)}")
        parts += blocks
    return "\n\n".join(part for part in parts if part)


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip())


def markdown_paragraph(text: str) -> str:
    return _BLOCK_MARKER.sub(r"\g<0>\\", _inline(text))


def _block(block: Block) -> str:
    if isinstance(block, str):
        return markdown_paragraph(block)
    if isinstance(block, Bullets):
        return "\n".join(f"- {markdown_paragraph(item)}" for item in block.items)
    if isinstance(block, Notes):
        return "\n>\n".join(f"> Note: {_inline(item)}" for item in block.items)
    return _table(block) if isinstance(block, Table) and block.rows and not block.terminal_only else ""


def _table(table: Table) -> str:
    columns = range(len(table.rows[0]))
    header, *rows = ([*map(_inline, row)] for row in (table.header or ["" for _ in columns], *table.rows))
    rule = [":---" if table.is_left(column) else "---:" for column in columns]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def latex_escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_ESCAPES))


def latex_float(table: Table, caption: str) -> str:
    """A table with a header, shrunk only if it is wider than the line."""
    header, *rows = (" & ".join(map(latex_escaped, row)) + r" \\" for row in (table.header or (), *table.rows))
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{latex_escaped(caption)}}}",
        r"\smallskip\setlength{\tabcolsep}{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{table.align}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _images(chart: Chart) -> list[str]:
    """Each panel as an image of its own, so that panels reflow on a narrow screen."""
    return [f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}" for image in svgs(chart)]


def _finalize(value: Any) -> Any:
    return printable(value) if type(value) is str else value


@cache
def _templates() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("calibrant.output"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(images=_images, kind=lambda block: type(block).__name__, version=__version__)
    return environment


def html_page(document: Document) -> str:
    return str(_templates().get_template("page.html").render(document=document))


def html_fragment(document: Document) -> str:
    """For a notebook: its styles reach nothing outside it."""
    return str(_templates().get_template("document.html").render(document=document))
