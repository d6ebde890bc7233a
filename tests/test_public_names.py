"""The public functions as a newcomer meets them: their help, their errors, their types and what they load."""

import doctest
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import calibrant as cb

PUBLIC = {name: getattr(module, name) for module in (cb, cb.llm) for name in module.__all__}
FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
DIGITS = Path(__file__).parents[1] / "examples" / "digits.csv"


def python(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]


@pytest.mark.parametrize("name", [*FUNCTIONS, "Predictions", "MultiLabel", "Accumulator"])
def test_the_help_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value = PUBLIC[name]
    example = doctest.DocTestParser().get_doctest(value.__doc__, vars(inspect.getmodule(value)), name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
    assert name not in FUNCTIONS or "Returns:" in value.__doc__


@pytest.mark.parametrize("name", [name for name, f in FUNCTIONS.items() if "y" in inspect.signature(f).parameters])
def test_common_keywords_are_spelt_out_and_a_misspelt_one_names_the_function(name):
    assert {"logits", "sample_weight"} <= inspect.signature(FUNCTIONS[name]).parameters.keys()
    with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected keyword argument 'logit'.*'logits'"):
        FUNCTIONS[name]([0, 1], logit=[0.0, 1.0])


def test_an_error_names_keywords_in_python_and_flags_on_the_command_line(run, tmp_path):
    (path := tmp_path / "a.csv").write_text("label,prob\n1,0.9\n0,\n")
    with pytest.raises(cb.InputError, match=r"row 3 .* pass drop_missing=True\."):
        cb.read(path)
    assert "pass --drop-missing." in run("report", path)[2]
    with pytest.raises(cb.InputError, match=r"^n_bins: 0 is not"):
        cb.ece([1], [0.5], n_bins=0)
    assert run("report", path, "--bins", "0")[2].startswith("calibrant: --bins: 0 is not")


def test_the_readers_of_replies_do_not_load_numba():
    assert (
        python("import sys, calibrant as cb; cb.llm.parse_confidence('90%'); print('numba' in sys.modules)") == "False"
    )


def test_a_report_on_a_csv_file_runs_little_of_the_code(run):
    files = set()
    run("report", DIGITS)  # Importing a file is not running it.
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        run("report", DIGITS)
    finally:
        sys.setprofile(None)
    ours = [file for file in files if file.startswith(str(Path(cb.__file__).parent))]
    assert 20 < len(ours) <= 60 and not any("logs" in Path(file).parts for file in ours)


@pytest.mark.frameworks
def test_a_users_calls_pass_strict_type_checking():
    calls = Path(__file__).with_name("typed_calls.py")
    done = subprocess.run([sys.executable, "-m", "mypy", calls], cwd=calls.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
