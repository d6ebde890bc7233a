"""Files that are cut short, corrupt or vast: an InputError, and never a wrong answer that could be known."""

import gzip
import random
import re
import subprocess
import sys
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import polars as pl
import pytest
from table_files import WRITERS

import calibrant as cb
from calibrant.io import files as limits

TOKENS = [*(bytes([byte]) for byte in b'",\n\r\t;[]{}:%-\0\xff'), b"null", b"NaN", b"1e999", b"9" * 30, b"[[1]]", b"{}"]


@pytest.fixture
def sound(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    return path


def mutated(content, rng):
    if rng.random() < 0.5:
        start, stop = rng.choice(list(re.finditer(rb'"[^"]*"|[-\w.]+', content))).span()
    else:
        stop = (start := rng.randrange(len(content))) + rng.choice([0, 1, 20])
    return content[:start] + rng.choice([b"", *TOKENS]) + content[stop:]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", WRITERS)
def test_only_an_input_error_comes_of_a_corrupt_file(sound, name):
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith(".gz") else (bytes, bytes)
    content, rng, refused = unpack(sound.read_bytes()), random.Random(name), 0
    for k in range(20):
        (path := sound.with_name(f"{k} {name}")).write_bytes(pack(mutated(content, rng)))
        try:
            cb.read(path, drop_missing=k % 2 == 1)
        except cb.InputError:
            refused += 1
    assert refused


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_file_is_refused_unless_its_rows_are_whole(sound, name):
    content, whole = sound.read_bytes(), cb.read(sound).log_losses()
    for size in (30, len(content) // 3, len(content) // 2, *range(len(content) - 64, len(content), 8)):
        (path := sound.with_name(f"{size} {name}")).write_bytes(content[:size])
        with suppress(cb.InputError):
            losses = cb.read(path).log_losses()
            assert losses.tolist() == whole[: len(losses)].tolist()
            assert len(losses) == len(whole) or name.endswith((".csv", ".tsv", ".jsonl"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,prob,site\n1,0.85,a\n0,0.25,b\n1,0.8", "last row stops after 2 of 3 cells"),
        ("label,prob\n1,0.85\n0,0.25\n1", "last row stops after 1 of 2 cells"),
        ("label\tlogits\n0\t[1, 2, 3]\n0\t[1, 2", "row 3 .*not closed"),
        ('label,logits\n0,"[1, 2, 3]"\n0,"[1, 2', "not closed"),
        ('{"label": 1, "prob": 0.85}\n{"label": 1, "prob": 0.8', "line 2: it cannot be read"),
        ('{"label": 1, "prob": 0.85}\n' * 5000 + '{"label": 1, "prob": 0.8', "line 5,001: it cannot be read"),
    ],
    ids=range(6),
)
def test_text_that_stops_within_a_row(tmp_path, text, message):
    (tmp_path / "in.txt").write_text(text)
    with pytest.raises(cb.InputError, match=message):
        cb.read(tmp_path / "in.txt", drop_missing=True)


def test_a_last_line_needs_no_end(tmp_path):
    for last in ("1,0.5,b", '1,0.5,"two\nlines"', "1,0.5,", "1,0.5,b\n "):
        (tmp_path / "in.csv").write_text(f"label,prob,note\n1,0.5,a\n1,0.5,a\n{last}")
        assert len(cb.read(tmp_path / "in.csv")) == 3


def test_what_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_UNPACKED", 1 << 20)
    for name in ("in.npz", "in.xlsx"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("logits.npy", bytes(1 << 22))
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(bytes(1 << 22)))
    zeros = pl.DataFrame({"label": np.zeros(1 << 19, int), "prob": np.zeros(1 << 19)})
    zeros.write_parquet(tmp_path / "in.parquet")
    zeros.write_ipc(tmp_path / "in.arrow", compression="zstd")
    pl.DataFrame({"label": [0] * 64, "logits": np.zeros((64, 1 << 13))}).write_parquet(tmp_path / "lists.parquet")
    for path in tmp_path.iterdir():
        with pytest.raises(cb.InputError, match="unpacks to more than 1,048,576"):
            cb.read(path)


UNDER_A_CAP = """
import resource, sys
from calibrant.cli import main, process
process.prepare()
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for line in sys.argv[1:]:
    print(main(line.split()))
"""


def test_vast_and_corrupt_input_is_refused_under_a_memory_cap_in_one_line(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["label", "prob"])
    book.active["XFD1048576"] = 1
    book.save(tmp_path / "stray.xlsx")
    (tmp_path / "keys.jsonl").write_text("".join(f'{{"label": 1, "prob_{k}": 1}}\n' for k in range(12_000)))
    deep = '{"label": 1, "prob": ' + '{"a":' * 500 + "1" + "}" * 501
    (tmp_path / "deep.jsonl").write_text('{"label": 1, "prob": 1}\n' * 5000 + deep)
    with zipfile.ZipFile(tmp_path / "shape.npz", "w") as archive:
        for name in ("label.npy", "prob.npy"):
            with archive.open(name, "w") as member:
                np.lib.format.write_array_header_1_0(
                    member, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
                )
    arrow = pl.DataFrame({"label": [0, 1], "prob": [0.5, 0.5]}).write_ipc(None).getvalue()
    head, offset, tail = arrow.rpartition(arrow.index(b"\xff" * 4, 16).to_bytes(8, "little"))
    (tmp_path / "panic.arrow").write_bytes(
        head + offset[:1] + b"\x09" + offset[2:] + tail
    )  # The footer now points past the end.
    refusals = {
        "report stray.xlsx": "column XFD and row 1,048,576",
        "report keys.jsonl": "12,001 keys",
        "report deep.jsonl": "nested more than 64",
        "report shape.npz": "not enough memory",
        "report panic.arrow": "cannot be read (it is damaged)",
        "compare absent.csv absent.csv --bins 1000000000": "--bins",
        "fit absent.csv -o c.json --method histogram --fit-bins 1000000000": "--fit-bins",
        "threshold absent.csv --max-risk 5": "--max-risk",
        "report absent.csv --edges 0,half,1": "--edges",
    }
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *refusals], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["2"] * len(refusals), done.stderr
    for line, message in zip(done.stderr.splitlines(), refusals.values(), strict=True):
        assert line.startswith("calibrant: ") and message in line
