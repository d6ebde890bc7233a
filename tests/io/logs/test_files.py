"""Logs as they are saved, packed and piped, and past the limits."""

import gzip
import io
import json
import tracemalloc

import pytest
from log_files import STAMP, choice_record, rows, write_lines

import calibrant as cb
from calibrant.io import files as limits
from calibrant.io import files as log_file
from calibrant.io.logs import ledger as choices
from calibrant.io.logs.inspect_ai import zipfile

LINES = [{"id": f"é{n}", "response": f"Confidence: {n}0%", "correct": n == 9} for n in (6, 9)]
ROWS = {"é6": (0.6, 0), "é9": (0.9, 1)}
HEADER = {"status": "success", "eval": {"task": "quiz"}}
SAMPLES = [
    {"id": line["id"], "output": {"completion": line["response"]}, "scores": {"match": {"value": line["correct"]}}}
    for line in LINES
]
JUDGED = {line["id"]: line | {"judge_response": {"correct": line["correct"]}} for line in LINES}
TEXTS = {
    "lines": "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in LINES),
    "indented": "\n".join(json.dumps(line, indent=2) for line in LINES),
    "list": json.dumps(LINES, indent=0),
    "inspect": json.dumps(HEADER | {"samples": SAMPLES}, indent=2),
    "last exam": json.dumps(JUDGED),
}


@pytest.mark.parametrize("chunk", [7, 1 << 20])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_a_log_is_known_by_its_content(text, encoding, chunk, tmp_path, monkeypatch):
    monkeypatch.setattr(log_file, "CHUNK_BYTES", chunk)
    data = text.replace("\n", "\r\n").encode(encoding)
    for name, content in {"log.txt": data, "log.json.gz": gzip.compress(data)}.items():
        (tmp_path / name).write_bytes(content)
        assert rows(cb.read(tmp_path / name)) == ROWS
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        piped = cb.read("-")
        assert (rows(piped), piped.name) == (ROWS, "standard input")


def test_an_archive_is_read_from_a_pipe(run_json, monkeypatch):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("_journal/start.json", json.dumps(HEADER))
        for sample in SAMPLES:
            archive.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stream.getvalue())))
    assert run_json("report", "-")["mean_confidence"] == 0.75


def test_a_folder_of_gzipped_tasks_keeps_their_names(tmp_path):
    for task in ("arc", "mmlu"):
        line = json.dumps(choice_record(0, [0.4, 0.1], "0", acc=1.0))
        (tmp_path / f"samples_{task}_{STAMP}.jsonl.gz").write_bytes(gzip.compress(line.encode()))
    assert rows(cb.read(tmp_path)) == {"arc/0": (0.8, 1), "mmlu/0": (0.8, 1)}


@pytest.mark.parametrize("chunk", [50, 1 << 20])
def test_a_bad_line_is_named(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(log_file, "CHUNK_BYTES", chunk)
    for bad in ('{"id": 7, "resp\n', "Killed\n"):
        (tmp_path / "log.jsonl").write_text(TEXTS["lines"] * 2 + "\n" + bad + TEXTS["lines"], encoding="utf-8")
        with pytest.raises(cb.InputError, match="line 6:"):
            cb.read(tmp_path / "log.jsonl")


def refused_within(megabytes, path, message):
    tracemalloc.start()
    try:
        with pytest.raises(cb.InputError, match=message):
            cb.read(path)
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()


def test_sizes_past_the_limits_are_refused_before_they_are_held(tmp_path, monkeypatch):
    monkeypatch.setattr(log_file, "LONGEST_RECORD", 2 << 20)
    monkeypatch.setattr(limits, "FREELY_UNPACKED", 50 << 20)
    cb.read(write_lines(tmp_path / "small.jsonl", LINES))
    endless = gzip.compress(b"x" * (1 << 20)) * 45
    (tmp_path / "log.jsonl.gz").write_bytes(gzip.compress(TEXTS["lines"].encode() + b'{"id": "') + endless)
    refused_within(20, tmp_path / "log.jsonl.gz", "a record runs on")
    padded = gzip.compress(json.dumps(LINES[0] | {"prompt": "x" * (1 << 20)}).encode() + b"\n")
    (tmp_path / "log.jsonl.gz").write_bytes(padded * 60)
    refused_within(20, tmp_path / "log.jsonl.gz", "unpacks to more")
    for megabytes, message in ((30, "a record runs on"), (60, "unpacks to more")):
        with zipfile.ZipFile(tmp_path / "log.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
            archive.writestr("header.json", json.dumps(HEADER))
            archive.writestr("samples/1_epoch_1.json", b" " * (megabytes << 20))
        refused_within(20, tmp_path / "log.eval", message)


def test_one_question_of_very_many_choices_is_not_padded_to(tmp_path, monkeypatch):
    monkeypatch.setattr(choices, "_MOST_CELLS", 20)
    records = [choice_record(n, [0.05] * count, "0", acc=1.0) for n, count in enumerate([2, 2, 12])]
    with pytest.raises(cb.InputError, match="3 questions of up to 12 choices"):
        cb.read(write_lines(tmp_path / "log.jsonl", records))
