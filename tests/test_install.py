"""The project as users get it: installed with no extras, and run outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parent.parent
# Root ignores file modes, unless it gives up its capabilities.
OBEYING_MODES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


def call(*command, **options):
    options.setdefault("env", {name: value for name, value in os.environ.items() if name != "PYTHONPATH"})
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def install(folder, requirement):
    call(sys.executable, "-m", "venv", folder)
    call(folder / "bin" / "pip", "install", requirement, cwd=folder)
    return folder


def report(environment, folder, home, **variables):
    """Run the main job, check its text and its page, and return what it printed."""
    shutil.copy(ROOT / "examples" / "digits.csv", folder)
    (folder / "report.html").unlink(missing_ok=True)
    command = [environment / "bin" / "calibrant", "report", "digits.csv", "--html", "report.html"]
    variables |= {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(folder)}
    done = call(*OBEYING_MODES, *command, cwd=folder, env=variables)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all("Overconfident" in text and "0.1227" in text for text in (done.stdout, page))
    assert "<svg" in page or "image/svg" in page
    assert done.stderr == "Wrote report.html\n"
    return done.stdout


@pytest.fixture(scope="module")
def read_only(tmp_path_factory):
    """An environment that got the wheel, and has been read-only since."""
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    environment = install(folder / "environment", *folder.glob("*.whl"))
    call("chmod", "-R", "a-w", environment)
    yield environment
    call("chmod", "-R", "u+w", environment)
    shutil.rmtree(environment)


def test_from_a_git_url(tmp_path):
    git = ["git", "--git-dir", tmp_path / "calibrant.git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    call(*git, "init", "--bare")
    call(*git, "--work-tree", ROOT, "add", "--all")  # The tree as it stands, committed or not.
    call(*git, "--work-tree", ROOT, "commit", "--message", "Test")
    environment = install(tmp_path / "environment", f"git+{(tmp_path / 'calibrant.git').as_uri()}")
    report(environment, tmp_path, home=tmp_path)
    assert list(environment.rglob("calibrant/_kernels/__pycache__/*.nbc"))
    shutil.rmtree(environment)


def test_from_a_wheel_with_no_home_it_compiles_once(read_only, tmp_path):
    first = report(read_only, tmp_path, read_only / "missing", NUMBA_DEBUG_CACHE="1")
    second = report(read_only, tmp_path, read_only, NUMBA_DEBUG_CACHE="1")
    assert ("data saved" in first, "data saved" in second, "data loaded" in second) == (True, False, True)
    assert (tmp_path / f"calibrant-{os.geteuid()}").stat().st_mode & 0o777 == 0o700


def test_a_folder_that_others_can_write_is_no_cache(read_only, tmp_path):
    planted = tmp_path / f"calibrant-{os.geteuid()}"
    planted.mkdir()
    planted.chmod(0o777)
    code = "import calibrant as cb; print(cb.ece([1, 0], [0.5, 0.5]))"
    variables = {"PATH": os.environ["PATH"], "HOME": str(read_only), "TMPDIR": str(tmp_path)}
    done = call(*OBEYING_MODES, read_only / "bin" / "python", "-c", code, cwd=tmp_path, env=variables)
    assert (done.stdout, done.stderr, list(planted.iterdir())) == ("0.0\n", "", [])
