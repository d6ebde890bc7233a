"""The command line: parse, call, print. Commands import the library only once they run."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Literal

from cyclopts import Parameter

from calibrant._version import __version__
from calibrant.cli import process
from calibrant.cli.commands import apply, check, compare, fit, monitor, report, scan, sets, threshold
from calibrant.cli.options import Commands

app = Commands(
    name="calibrant",
    help="Whether a model's confidence can be believed, how sure that answer is, and how to fix it.",
    help_format="plaintext",
    version=__version__,
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for command in (
    report.report,
    scan.scan,
    fit.fit,
    apply.apply,
    compare.compare,
    threshold.threshold,
    sets.sets,
    check.check,
    monitor.monitor,
):
    app.command(command)


@app.command(name="--install-completion")
def install_completion(shell: Literal["bash", "zsh", "fish", "powershell"], /) -> None:
    """Let the Tab key complete commands and options in bash, zsh, fish or powershell."""
    print(f"Wrote {app.install_completion(shell=shell)}, which each new shell will load.", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. With no arguments given, the process is ours."""
    if arguments is None:
        process.prepare()
    try:
        with process.aborting_native_exits() if arguments is None else nullcontext():
            code = app(arguments, exit_on_error=False, print_error=False) or 0
        sys.stdout.flush()
    except BaseException as error:  # Python's own exit code would be 1, which says that a check failed.
        code = process.ended_by(error, with_traceback=arguments is not None or sys.flags.dev_mode)
        process.propose_command(error, ["calibrant", *(sys.argv[1:] if arguments is None else arguments)])
        process.abandon_output()
    return int(code)
