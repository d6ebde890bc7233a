"""Results to standard output and to files."""

import os
import signal
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import cast

from calibrant._base.errors import InputError
from calibrant._base.progress import note
from calibrant._base.wording import reason_of
from calibrant._kernels.numba_internals import listen
from calibrant.cli.options import OutputFlags, PaperFlags
from calibrant.output.result import Result


def say(text: str) -> None:
    """Print, spelling out what the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"it cannot be written ({reason_of(error)})", place="standard output") from None


def check_targets(targets: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Before any work: no output may replace an input or another output."""
    announce_compiling()  # Every command starts here, once its imports are done.
    allow_interrupts()
    taken = [path for path in inputs if path is not None]
    for target in (path for path in targets if path is not None):
        for other in taken:
            if target.resolve() == other.resolve() or (target.exists() and other.exists() and target.samefile(other)):
                raise InputError("it is also an input or another output", "Choose another name.", place=str(target))
        if target.is_dir():
            raise InputError("it is a folder", "Name a file.", place=str(target))
        if not target.resolve().parent.is_dir():
            raise InputError("its folder does not exist", "Create it first.", place=str(target))
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError("it is read-only", "Choose another name.", place=str(target))
        taken.append(target)


def check_output(
    output: OutputFlags, inputs: Iterable[Path | None], *other_targets: Path | None, draws: bool = False
) -> None:
    """`draws` says that one of the other targets is a figure."""
    if output.json and output.markdown:
        raise InputError("--json and --markdown both replace the summary", "Choose one.")
    if output.look() and output.plot is None and not draws:
        argument = "size" if output.size else "limits" if output.limits else "axis"
        raise InputError("it shapes the figure of --plot, and there is none", "Pass --plot FILE.", argument=argument)
    if output.plot is not None:
        from calibrant.output.canvas import file_format

        file_format(output.plot)
    if isinstance(output, PaperFlags) and (output.table or output.methods):
        from calibrant.comparison.paper import METHODS_ENDINGS, TABLE_ENDINGS, ending_of

        for path, endings in ((output.table, TABLE_ENDINGS), (output.methods, METHODS_ENDINGS)):
            if path is not None:
                ending_of(path, endings)
        other_targets += output.table, output.methods
    check_targets([output.html, output.plot, *other_targets], inputs)


def _plot(result: Result, figure: str | None, output: OutputFlags, path: Path) -> None:
    try:
        result.plot(path, figure=figure, **output.look())
    except InputError as error:
        if error.argument == "scale":  # On the command line, --scale is an option for logs.
            error.argument = "axis"
        raise


def emit(result: Result, output: OutputFlags, figure: str | None = None) -> None:
    files: list[tuple[Path | None, Callable[[Path], object]]] = [
        (output.html, result.to_html),
        (output.plot, partial(_plot, result, figure, output)),
    ]
    if isinstance(output, PaperFlags) and (output.table or output.methods):
        from calibrant.comparison.paper import Reports, results_table

        table = results_table(cast(Reports, result))
        files += [(output.table, table.save), (output.methods, table.save_methods)]
    # Files come first, so that a closed pipe cannot lose them.
    for path, write in files:
        if path is not None:
            write(path)
            note(f"Wrote {path}")
    say(result.to_json() if output.json else result.to_markdown() if output.markdown else str(result))


def allow_interrupts() -> None:
    """Polars' own handler of Ctrl-C, which importing it installs, makes a wait for standard input go on."""
    if hasattr(signal, "siginterrupt"):
        signal.siginterrupt(signal.SIGINT, True)


@cache
def announce_compiling() -> None:
    """Tell the person at the terminal, once, why a first run is slow."""
    if sys.stderr.isatty():
        notice = cache(lambda: note("Compiling for this machine. It takes a few seconds, and is kept for next time."))
        listen("compile", notice, lambda: None)
