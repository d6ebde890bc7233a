"""What the studies share: their command line, tables and figure style."""

import argparse
from pathlib import Path

import numpy as np
from cycler import cycler
from matplotlib import pyplot
from rich.console import Console
from rich.progress import track

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
_STYLE = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "savefig.dpi": 130,
}


def run(main, description, arguments=None):
    """Call `main(folder, quick)` as the command line asks."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build"), help="for the figures (default: build)")
    parser.add_argument("--quick", action="store_true", help="a smaller run, whose numbers are noisier")
    options = parser.parse_args(arguments)
    options.folder.mkdir(parents=True, exist_ok=True)
    pyplot.switch_backend("agg")
    with pyplot.rc_context(_STYLE):
        results = main(options.folder, options.quick)
    pyplot.close("all")
    print(f"\nThe files are in {options.folder}.")
    return results


def progress(steps, doing):
    return track(steps, doing, console=Console(stderr=True), transient=True)


def show_table(title, header, rows):
    """Print a Markdown table that also lines up in a terminal."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")


def show_findings(title, report):
    print(f"\n{title}\n")
    for finding in report.findings:
        print(f"- [{finding.kind}] {finding}")


def draw_diagrams(reports, path):
    """Reliability diagrams in a row, each under its name."""
    figure, axes = pyplot.subplots(1, len(reports), figsize=(3.7 * len(reports), 5.4))
    for ax, (name, report) in zip(axes, reports.items(), strict=True):
        report.plot(ax=ax, scale="linear")  # One scale, so that the panels can be compared.
        ax.set_title(f"{name}\n{ax.get_title('left')}", loc="left", fontsize=9)
    figure.savefig(path, bbox_inches="tight")


def spread(values, decimals=3):
    """The mean and standard deviation over seeds."""
    return f"{np.mean(values):.{decimals}f} ± {np.std(values, ddof=1):.{decimals}f}"
