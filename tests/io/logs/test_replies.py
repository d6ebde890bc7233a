"""Logs of generated replies: OpenAI-compatible APIs and plain JSON Lines."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from log_files import batch_line, chat, rows, token, write_lines

import calibrant as cb
from calibrant.io import files as log_file
from calibrant.io.files import File
from calibrant.io.formats import TableFormat, format_of
from calibrant.io.options import ReadOptions
from calibrant.io.read import open_input

SAYS_B = token("B", 0.2, A=0.5, B=0.2, _B=0.1, The=0.1, C=0)  # Sampled, though A is likelier.
B_OVER_OPTIONS = 0.375


@pytest.fixture
def read(tmp_path):
    def reading(lines, key=None, **options):
        if key is not None:
            options["label_file"] = tmp_path / "key.csv"
            options["label_file"].write_text("id,answer\n" + "".join(f"{q},{a}\n" for q, a in key.items()))
        return cb.read(write_lines(tmp_path / "log.jsonl", lines), **options)

    return reading


def test_a_batch_is_joined_by_id_and_every_loss_is_counted(read):
    predictions = read(
        [
            batch_line("q2", chat([SAYS_B])),
            batch_line("rejected", {"error": {"message": "no"}}, 400),
            {"custom_id": "expired", "response": None, "error": {"code": "batch_expired"}},
            batch_line("empty", None),
            batch_line("stranger", chat([SAYS_B])),
            batch_line("marker", chat([token("B", 0, A=0.9, C=0.05)])),
            batch_line("silent", chat("B")),
            batch_line("astray", chat([token("Hmm", 0.5, Hmm=0.5, A=0.4)])),
            batch_line("q1", chat([SAYS_B])),
        ],
        {"q1": "B"} | dict.fromkeys(["q2", "rejected", "expired", "empty", "marker", "silent", "astray", "lost"], "A"),
    )
    assert rows(predictions) == {"q1": (B_OVER_OPTIONS, 1), "q2": (B_OVER_OPTIONS, 0)}
    assert predictions.left_out == {
        "request failed": 3,
        "not in the answer key": 1,
        "in the answer key but not in the log": 1,
        "answer token's log-probability not measured (-9999)": 1,
        "no token log-probabilities": 1,
        "answer is not one of the options": 1,
    }
    assert "20.0% of the probability lay outside" in " ".join(predictions.notes)


def _llama(entry):
    top = [{"token": other["token"], "prob": math.exp(other["logprob"])} for other in entry["top_logprobs"]]
    return {"id": 7, "token": entry["token"], "prob": math.exp(entry["logprob"]), "top_probs": top}


LEGACY = {"tokens": ["B"], "token_logprobs": [SAYS_B["logprob"]]} | {
    "top_logprobs": [{entry["token"]: entry["logprob"] for entry in SAYS_B["top_logprobs"]}]
}
MESSAGE = {"type": "message", "content": [{"type": "output_text", "text": "B", "logprobs": [SAYS_B]}]}
BODIES = {
    "chat": chat([SAYS_B]),
    "responses": {"object": "response", "error": None, "output": [{"type": "reasoning", "summary": []}, MESSAGE]},
    "legacy": {"choices": [{"text": "B", "logprobs": LEGACY}]},
    "llama.cpp text": {"choices": [{"text": "B", "logprobs": {"content": [SAYS_B]}}]},
    "llama.cpp native": {"content": "B", "completion_probabilities": [_llama(SAYS_B)]},
    "vLLM reasoning": {
        "choices": [{"message": {"content": "B"}, "logprobs": {"content": [token("B? </think>", 0.01), SAYS_B]}}]
    },
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_every_servers_shape(read, body, tmp_path):
    expected = {"q": (B_OVER_OPTIONS, 1)}
    assert rows(read([batch_line("q", body)], {"q": "B"})) == expected
    assert rows(read([body | {"id": "q"}], {"q": "B"})) == expected
    assert rows(read([{"item": "q", "response": body, "gold": "B"}], id="item", label="gold")) == expected
    (tmp_path / "replies").mkdir()
    (tmp_path / "replies" / "q.json").write_text(json.dumps(body, indent=2))
    assert rows(cb.read(tmp_path / "replies", label_file=tmp_path / "key.csv")) == expected


def test_only_the_answers_tokens_count(read):
    lead = [token(text, 0.1) for text in ("Let me think.", "\n", "Answer", ":")]
    answer = [token(" New", 0.9), token(" York", 0.4)]
    line = batch_line("q", chat([*lead, *answer, token("\nConfidence: 70%", 0.1)]))
    key = {"q": "new york"}
    assert rows(read([line], key)) == {"q": (0.36, 1)}
    assert rows(read([line], key, tokens="normalised")) == {"q": (0.6, 1)}
    assert rows(read([line], key, source="verbalized")) == {"q": (0.7, 1)}
    with pytest.raises(cb.InputError, match="choices="):
        read([line], key, tokens="options")


def test_a_character_that_spans_tokens(read):
    halves = [token("", 0.5) | {"bytes": [byte]} for byte in "é".encode()]
    body = chat([token("Answer: ", 0.1), *halves, token("t", 0.8), token("", 0.1)])
    body["choices"][0]["message"]["content"] = "Answer: ét"
    assert rows(read([batch_line("q", body)], {"q": "ét"})) == {"q": (0.2, 1)}


def test_a_lone_token_is_not_renormalised_to_certainty(read):
    assert rows(read([batch_line("q", chat([token("B", 0.2, B=0.2)]))], {"q": "B"})) == {"q": (0.2, 1)}


def test_logits_in_place_of_logprobs_are_refused(read):
    with pytest.raises(cb.InputError, match="raw_logprobs"):
        read([batch_line("q", chat([token("B", 900.0, A=20.0, B=900.0)]))], {"q": "B"})


def test_several_choices_are_a_cluster_and_a_vote(read, tmp_path, run_json):
    replies = [f"Answer: {answer}\nConfidence: {stated}%" for answer, stated in [("7", 90), ("0.5", 60), ("1/2", 70)]]
    lines, key = [batch_line("q", chat(*replies)), batch_line("r", chat(*replies[:1] * 2))], {"q": "0.5", "r": "7"}
    stated = read(lines, key)
    assert rows(stated) == {"q": (0.9, 0), "q#2": (0.6, 1), "q#3": (0.7, 0), "r": (0.9, 1), "r#2": (0.9, 1)}
    assert stated.cluster.tolist() == [*"qqqrr"]
    votes = read(lines, key, source="agreement", equivalent=lambda a, b: "7" not in (a, b))
    assert (rows(votes), votes.source) == ({"q": (0.666666667, 1), "r": (1, 1)}, "agreement across 2 to 3 samples")
    options = ReadOptions(label_file=tmp_path / "key.csv")
    assert list(open_input([tmp_path / "log.jsonl"], options)) == ["verbalised", "agreement"]
    flags = ["--label-file", tmp_path / "key.csv", "--source", "verbalised", "--equivalent", "operator:ne"]
    assert run_json("report", tmp_path / "log.jsonl", *flags)["accuracy"] == 1


def test_answer_keys(read, tmp_path):
    lines = [batch_line("1", chat("B\nConfidence: 80%")), batch_line("02", chat("C) Rome\nConfidence: 60%"))]
    (tmp_path / "key.json").write_text(json.dumps({"1": "A", "02": ["C", "D"]}, indent=1))
    write_lines(tmp_path / "key.jsonl", [{"id": 1, "gold": "A"}, {"id": "02", "gold": "C"}])
    (tmp_path / "judged.csv").write_text("Custom Id,correct,topic\n02,yes,x\n1,no,y\n")
    for name in ("key.json", "key.jsonl", "judged.csv"):
        assert rows(read(lines, label_file=tmp_path / name)) == {"1": (0.8, 0), "02": (0.6, 1)}
    assert read(lines, label_file=tmp_path / "judged.csv", by="topic").by.tolist() == ["y", "x"]
    for key, message in [
        (None, "2 answers.*label_file="),
        ({"2": "A"}, "not the answer key's"),
        ({"1": "", "02": ""}, "not scored: 2"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            read(lines, key)
    with pytest.raises(cb.InputError, match="letters but the true answers are not"):
        read(lines[:1], {"1": 1})
    with pytest.raises(cb.InputError, match="two different answers"):
        read(lines, {"1": "A", "1 ": "B"})


def test_plain_lines_with_usual_names_or_named_fields(read):
    replies = ["Paris\nConfidence: 90%", "Answer: Rome\nConfidence: 6/10", "Paris", None]
    usual = read([{"id": n, "response": text, "target": "paris"} for n, text in enumerate(replies)])
    named = [{"out": {"said": text}, "judge": {"ok": "Paris" in (text or "")}} for text in replies]
    assert rows(usual) == rows(read(named, reply="out.said", correct="judge.ok")) == {0: (0.9, 1), 1: (0.6, 0)}
    assert usual.left_out == {"no confidence stated": 2}
    keyed = read([{"id": n, "response": text} for n, text in enumerate(replies)], {0: "Paris", 1: "Oslo", 9: "x"})
    assert rows(keyed) == rows(usual)
    assert keyed.left_out == {"not in the answer key": 2, "in the answer key but not in the log": 1}
    with pytest.raises(cb.InputError, match="no field 'said'"):
        read(named, reply="said", correct="judge.ok")


def test_a_failed_first_request_does_not_hide_the_fields(read):
    predictions = read(
        [{"id": 0, "problem_id": 7, "error": "timeout"}, {"id": 1, "response": "Confidence: 70%", "correct": True}]
    )
    assert (rows(predictions), predictions.left_out) == ({1: (0.7, 1)}, {"no confidence stated": 1})


def test_plain_log_probabilities(read):
    tops = {entry["token"]: entry["logprob"] for entry in SAYS_B["top_logprobs"]}
    for logprobs in ([SAYS_B], {"content": [SAYS_B]}, tops):
        assert rows(read([{"response": "B", "logprobs": logprobs, "label": "B"}])) == {0: (B_OVER_OPTIONS, 1)}
    assert rows(read([{"top_logprobs": tops, "label": "B"}])) == {0: (0.625, 0)}
    line = {"token_logprobs": [math.log(0.9), math.log(0.4)], "correct": True}
    assert (rows(read([line])), rows(read([line], tokens="normalised"))) == ({0: (0.36, 1)}, {0: (0.6, 1)})
    with pytest.raises(cb.InputError, match="two ways"):
        read([{"response": "B", "logprobs": [-2.0, -0.2], "label": 1}])


def test_plain_samples(read):
    assert rows(read([{"samples": ["5", "4.0", 4, None], "answer": 4}])) == {0: (0.5, 1)}
    with pytest.raises(cb.InputError, match="not about its majority"):
        read([{"response": "5", "samples": ["5", "4", "4"], "correct": False}])


def test_questions_that_repeat_only_late_in_a_log_still_vote(read, monkeypatch):
    monkeypatch.setattr(log_file, "CHUNK_BYTES", 10)
    said = [("q", "5"), ("r", "1"), ("q", "4"), ("r", "1"), ("q", "4")]
    lines = [{"id": name, "response": text, "correct": text == "4"} for name, text in said]
    assert rows(read(lines)) == {"q": (0.666666667, 1), "r": (1, 0)}


def test_a_stray_statement_is_not_the_default_kind(read):
    lines = [{"response": "4", "samples": ["4", "4"], "target": "4"} for _ in range(9)]
    predictions = read([*lines, lines[0] | {"response": "4, I am 90% sure"}])
    assert (len(predictions), predictions.source) == (10, "agreement across 2 samples")
    assert "10.0% of the answers have verbalised" in " ".join(predictions.notes)


@pytest.mark.parametrize(
    "record",
    [{"confidence": 0.5, "correct": 1, "response": "A"}, {"logprobs": [-1, -2], "label": 0}, {"label": 0, "text": "a"}],
)
def test_a_table_is_no_log(tmp_path, record):
    write_lines(tmp_path / "table.jsonl", [record])
    assert isinstance(format_of(File.at(tmp_path / "table.jsonl"), ReadOptions()), TableFormat)


def stating(*numbers):
    return [{"response": f"Confidence: {number}", "correct": 1} for number in numbers]


def test_numbers_with_no_unit_are_read_on_the_whole_logs_scale(read):
    with pytest.raises(cb.InputError, match=r"3 replies state a confidence such as 10.*scale="):
        read(stating(1, 7, 10))
    assert read(stating(1, 7, 10, "85%"), scale=10).pairs.values.tolist() == [0.1, 0.7, 1, 0.85]
    assert read(stating(1, 0.9, 0.4, 90)).pairs.values.tolist() == [1, 0.9, 0.4, 0.9]
    for predictions in (read(stating(1, *[90] * 200)), read(stating(85, *[9] * 200), scale=10)):
        assert set(predictions.pairs.values) == {0.9}
        assert predictions.left_out == {"confidence off the scale, or on no clear one (see --scale)": 1}


@pytest.mark.parametrize(
    ("fields", "option"),
    [
        ({"correct": 1}, {"choices": "A,B"}),
        ({"correct": 1}, {"equivalent": "operator:eq"}),
        ({"correct": 1, "response": "A", "token_logprobs": [-0.1]}, {"percent": True}),
        ({"correct": 1, "response": "A", "token_logprobs": [-0.1]}, {"scale": 10}),
        ({"correct": 1, "lp": None}, {"logprobs": "lp"}),
        ({"correct": 1, "all": ["A"]}, {"samples": "all"}),
        ({"correct": 1, "gold": "A"}, {"label": "gold", "correct": "correct"}),
        ({"correct": 1}, {"percent": True, "scale": 10}),
        ({"gold": "A"}, {"pass_mark": 0}),
    ],
)
def test_an_option_that_would_change_nothing_is_refused(read, fields, option):
    lines = [{"response": "A\nConfidence: 80%"} | fields]
    assert len(read(lines)) == 1
    with pytest.raises(cb.InputError, match=f"{next(iter(option))}="):
        read(lines, **option)


def test_choices_grade_a_log_that_has_no_token_probabilities(read):
    lines = [{"response": "Yes, it does.\nConfidence: 80%", "gold": "yes"}]
    assert (rows(read(lines)), rows(read(lines, choices="yes,no"))) == ({0: (0.8, 0)}, {0: (0.8, 1)})


@pytest.mark.parametrize("chunk", [10, 1 << 20])
def test_the_options_are_the_whole_logs(read, monkeypatch, chunk):
    monkeypatch.setattr(log_file, "CHUNK_BYTES", chunk)
    lines = [{"response": "A", "logprobs": [token("A", 0.6, A=0.6, B=0.2, F=0.2)], "gold": gold} for gold in "AAF"]
    assert rows(read(lines)) == {0: (0.6, 1), 1: (0.6, 1), 2: (0.6, 0)}
    sums = [{"response": f"{said}\nConfidence: 80%", "gold": 4} for said in "44x"]
    assert rows(read(sums)) == {0: (0.8, 1), 1: (0.8, 1), 2: (0.8, 0)}


def test_replies_that_name_no_option_are_not_quietly_wrong(read):
    lines = [{"response": f"{said}\nConfidence: 80%", "gold": "B"} for said in ("B", "I pick B", "Surely B")]
    with pytest.raises(cb.InputError, match="2 of 3 answers are none of the options"):
        read(lines)
    assert "1 of 2 answers are none of the options" in " ".join(read(lines[:2]).notes)
    prose = [{"response": "It is in Paris.\nConfidence: 80%", "gold": "Paris"}] * 100
    with pytest.raises(cb.InputError, match=r"none of 100 answers.*'It is in Paris' is taken as the answer"):
        read(prose)
    assert len(read(prose, equivalent="operator:eq")) == 100
    with pytest.raises(cb.InputError, match="not one answer"):
        read([lines[0] | {"gold": {"text": "B"}}])


def test_a_shared_id_does_not_make_different_runs_or_questions_one(read, tmp_path):
    line = {"id": 1, "response": "4\nConfidence: 80%", "gold": "4"}
    with pytest.raises(cb.InputError, match="more than one true answer"):
        read([line, line | {"gold": "5"}])
    files = [
        write_lines(tmp_path / "runs" / name, [line, line | {"id": 2}]) for name in ("before.jsonl", "after.jsonl")
    ]
    with pytest.raises(cb.InputError, match=r"in more than one file.*compare"):
        cb.read(tmp_path / "runs")
    assert cb.read(files, id="id").cluster.tolist() == [1, 2, 1, 2]
    with pytest.raises(cb.InputError, match="named twice"):
        cb.read([files[0], files[0]], id="id")


@given(st.lists(st.lists(st.sampled_from(["4", "4.0", "5", "x", "X.", "", None]), max_size=6), max_size=6))
def test_a_logs_votes_are_those_of_each_question_alone(tmp_path_factory, questions):
    questions = [["4", "4"], *questions]
    path = write_lines(
        tmp_path_factory.getbasetemp() / "votes.jsonl", [{"samples": own, "gold": 4} for own in questions]
    )
    for same in (None, lambda a, b: a[0].isdigit() == b[0].isdigit()):
        votes = {n: cb.llm.agreement(own, equivalent=same) for n, own in enumerate(questions) if len(own) > 1}
        right = "45" if same else "4"
        expected = {n: (round(v.confidence, 9), v.answer[0] in right) for n, v in votes.items() if v.answer}
        assert rows(cb.read(path, equivalent=same)) == expected
