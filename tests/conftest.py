import json
import os
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

from calibrant.cli import main

matplotlib.use("agg")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val):
    """Packed bytes hold the time, and every worker must find the same names."""
    return "bytes" if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Markers choose what runs, so a skip can only be hiding something."""
    report = yield
    if report.skipped:
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def data():
    """The folder of real predictions, for tests marked `real_data`."""
    return Path(os.environ["CALIBRANT_DATA"]).resolve()


@pytest.fixture
def run(capsys):
    """Run the command line in this process; returns (exit code, stdout, stderr)."""

    def command(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return command


@pytest.fixture
def run_json(run):
    """Run a command that must succeed, and parse its --json output strictly."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    def command(*arguments):
        code, out, err = run(*arguments, "--json")
        assert code == 0, err
        return json.loads(out, parse_constant=refuse)

    return command


@pytest.fixture
def in_pieces(monkeypatch):
    """A context in which small files count as large."""
    from calibrant.io.tables import pieces, stream

    @contextmanager
    def lowered():
        with monkeypatch.context() as patch:
            patch.setattr(pieces, "MOST_IN_MEMORY", 200_000)
            patch.setattr(pieces, "PIECE_BYTES", 50_000)
            patch.setattr(pieces, "_MOST_PIECE_ROWS", 512)
            patch.setattr(stream, "_ROWS_IN_CACHE", 300)
            yield

    return lowered
