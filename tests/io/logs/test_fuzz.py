"""Whatever is done to a log, it is read or refused with an InputError."""

import copy
import gzip
import io
import json
import random
from contextlib import suppress

import pytest
from log_files import STAMP, batch_line, chat, choice_record, generation_record, token

import calibrant as cb
from calibrant.io.logs.inspect_ai import zipfile
from calibrant.io.options import ReadOptions
from calibrant.io.read import open_input

SAID = "Answer: B\nConfidence: 80%"
LETTER = token("B", 0.5, B=0.5, A=0.3)
TOKENS = [token("Answer: ", 0.9), LETTER]
LEGACY = {"tokens": ["B"], "token_logprobs": [-0.5], "top_logprobs": [{"B": -0.5, "A": -1.5}]}
LLAMA = {"token": "B", "prob": 0.5, "top_probs": [{"token": "B", "prob": 0.5}, {"token": "A", "prob": 0.3}]}
PART = {"type": "output_text", "text": "Answer: B", "logprobs": TOKENS}
STEPS = [{"function": "regex", "regex_pattern": r": (\w)", "group_select": 0}, {"function": "take_first_k", "k": 2}]
RESULTS = {"results": {}, "configs": {"t": {"target_delimiter": " ", "filter_list": [{"name": "f", "filter": STEPS}]}}}
HEADER = {"status": "success", "eval": {"task": "t", "model": "m", "config": {"epochs": 2}}}
SCORES = {"choice": {"value": "C", "answer": "B"}}
SAMPLES = [
    {"id": 1, "epoch": epoch, "choices": [*"xyz"], "output": chat(TOKENS), "scores": SCORES, "metadata": {"g": 1}}
    for epoch in (1, 2)
]
BODIES = [
    chat(TOKENS, SAID),
    {"choices": [{"text": "B", "logprobs": LEGACY}]},
    {"object": "response", "output": [{"type": "message", "content": [PART]}]},
    {"content": "B", "completion_probabilities": [LLAMA]},
]
BATCH = [batch_line(f"q{n}", body) | {"gold": "B", "g": 1} for n, body in enumerate(BODIES)]
CHOICES = [choice_record(n, [0.5, 0.2], "0", acc=1.0, acc_norm=1.0) | {"doc_hash": "ab", "g": 1} for n in range(2)]
VOTES = [generation_record(n, [SAID, "Answer: C", "C"], "C", "B", "f") | {"g": 1} for n in range(2)]
JUDGED = {"response": SAID, "judge_response": {"correct": "yes", "confidence": 80}, "g": 1}


def plain(**fields):
    return {"log.jsonl": [{"id": n // 2, "response": SAID, "g": 1} | fields for n in range(3)]}


# Each log's files, by name.
LOGS = {
    "choices": {f"samples_t_{STAMP}.jsonl": CHOICES, f"results_{STAMP}.json": RESULTS},
    "votes": {f"samples_t_{STAMP}.jsonl.gz": VOTES, f"results_{STAMP}.json": RESULTS},
    "batch": {"log.jsonl": BATCH, "key.jsonl": [{"id": f"q{n}", "answer": "B"} for n in range(4)]},
    "list": {"log.json": BATCH, "key.json": {"q0": "B", "q1": ["A", "B"]}},
    "inspect": {"log.json": HEADER | {"samples": SAMPLES}},
    "archive": {"log.eval": {"header.json": HEADER} | {f"samples/1_epoch_{s['epoch']}.json": s for s in SAMPLES}},
    "last exam": {"log.json": {"a": JUDGED, "b": JUDGED}},
    "samples": plain(samples=["B", SAID, None], target="B", prediction="B"),
    "entries": plain(logprobs=TOKENS, correct=True),
    "object": plain(logprobs=LEGACY, target=["B"]),
    "by option": plain(top_logprobs={"B": -0.5, "A": -1.5}, correct=1),
    "by token": plain(token_logprobs=[-0.1, -0.2], correct="yes"),
}
ODD = [None, True, 0, -1, 7, 2**63, 10**400, 0.5, -1e308, 1e308, float("nan"), float("inf"), "", " ", "B", "(", "-1"]
ODD += [
    '"\\',
    "\0",
    "\ud800",
    "٣",
    "²",
    "9" * 5000,
    "doc_id",
    "Confidence: 7",
    [],
    [[]],
    [None],
    ["B", 1],
    {},
    {"": {}},
]
OPTIONS = [{}] * 8 + [{role: "g"} for role in ("by", "cluster", "weight", "id")]
OPTIONS += [{"source": kind} for kind in ("token", "verbalised", "agreement", "judge")]
OPTIONS += [{"tokens": "whole"}, {"choices": "A,B"}, {"metric": "acc_norm"}, {"pass_mark": 0.5}, {"scale": 10}]
OPTIONS += [{"by": "g", "drop_missing": True}, {"equivalent": "operator:eq"}]


def places(value):
    """Every (container, key) inside a value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def reshaped(value, rng):
    value = json.loads(json.dumps(value))
    for _ in range(rng.randint(1, 3)):
        if inside := list(places(value)):
            (container, key), (other, its_key) = rng.choices(inside, k=2)
            if rng.random() < 0.15:
                del container[key]
            else:
                container[key] = copy.deepcopy(other[its_key] if rng.random() < 0.2 else rng.choice(ODD))
    return value


def damaged(data, rng):
    at = rng.randrange(len(data) + 1)
    noise = rng.choice([rng.randbytes(1), b"\xff" * 4, b"\n", b"]", b"}", b",", b"[" * 2000, b'{"a":' * 2000])
    return rng.choice([data[:at], data[:at] + noise + data[at:], data[:at] + noise + data[at + len(noise) :]])


def saved(name, value):
    if name.endswith(".eval"):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_ZSTANDARD) as archive:
            for member, content in value.items():
                archive.writestr(member, json.dumps(content))
        return buffer.getvalue()
    text = "".join(json.dumps(record) + "\n" for record in (value if ".jsonl" in name else [value])).encode()
    return gzip.compress(text) if name.endswith(".gz") else text


def read(folder, contents, **options):
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    log, *others = (folder / name for name in contents)
    key = next((path for path in others if path.stem == "key"), None)
    return open_input([log], ReadOptions(label_file=key, **options))


def attempt(folder, files, seed):
    rng, contents = random.Random(seed), {name: saved(name, value) for name, value in files.items()}
    name = rng.choice([*files, next(iter(files))])
    contents[name] = saved(name, reshaped(files[name], rng)) if rng.random() < 0.8 else damaged(contents[name], rng)
    with suppress(cb.InputError):
        for predictions in (read(folder, contents, **rng.choice(OPTIONS)) or {}).values():
            assert 0 <= cb.ece(predictions) <= 1


@pytest.mark.parametrize("files", LOGS.values(), ids=LOGS)
def test_a_changed_log_is_read_or_refused(files, tmp_path):
    assert read(tmp_path, {name: saved(name, value) for name, value in files.items()})
    for seed in range(150):
        attempt(tmp_path, files, seed)


@pytest.mark.parametrize("files", LOGS.values(), ids=LOGS)
def test_a_log_that_is_cut_inside_a_record_is_refused(files, tmp_path):
    contents = {name: saved(name, value) for name, value in files.items()}
    name, whole = next(iter(contents.items()))
    for size in range(1, len(whole) - 1, max(len(whole) // 30, 1)):
        if b"}\n" not in whole[size - 2 : size + 1]:
            with pytest.raises(cb.InputError):
                read(tmp_path, contents | {name: whole[:size]}) or cb.read(tmp_path / name)
