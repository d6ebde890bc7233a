"""Replies are read as they were meant: by the log's own verdict, by their structure, or not at all."""

import json
import math

import pytest
from log_files import STAMP, batch_line, chat, choice_record, generation_record, rows, token, write_lines
from pytest import approx

import calibrant as cb
from calibrant.io.logs import harness_filters


@pytest.fixture
def plain(tmp_path):
    def reading(*texts, gold="A", fields=None, **options):
        lines = [{"response": text, "target": gold} | (fields or {}) for text in texts]
        return cb.read(write_lines(tmp_path / "log.jsonl", lines), **options)

    return reading


@pytest.fixture
def api(tmp_path):
    def reading(lines, key, **options):
        (tmp_path / "key.json").write_text(json.dumps(key))
        return cb.read(write_lines(tmp_path / "log.jsonl", lines), label_file=tmp_path / "key.json", **options)

    return reading


@pytest.fixture
def harness(tmp_path):
    def write(records, task="quiz", name="results", model="toy", stamp=STAMP, steps=None, **config):
        config |= {"filter_list": [{"name": "none", "filter": steps}]} if steps else {}
        results = {"results": {}, "configs": {task: config}, "model_name": model}
        write_lines(tmp_path / "run" / f"{name}_{stamp}.json", [results])
        return write_lines(tmp_path / "run" / f"samples_{task}_{stamp}.jsonl", records).parent

    return write


@pytest.fixture
def inspect(tmp_path):
    def write(samples, model="mock/m", name="log.json"):
        header = {"status": "success", "eval": {"task": "quiz", "model": model}}
        (tmp_path / name).write_text(json.dumps(header | {"samples": samples}))
        return tmp_path / name

    return write


def sample(number, tokens, answer, value="C", text=None, explanation=None, **more):
    output = chat(tokens) | ({"completion": text} if text else {})
    score = {"value": value, "answer": answer, "explanation": explanation}
    return {"id": number, "output": output, "scores": {"choice": score}} | more


def voted(replies, extracted, target, score, number=0):
    return generation_record(number, replies, extracted, target) | {"exact_match": score}


def test_a_list_of_accepted_answers_grades_the_majority(harness):
    records = [voted(["Oslo", "Bergen", "Bergen"], "Oslo", "['Bergen', 'Bjørgvin']", 0.0)]
    assert rows(cb.read(harness(records))) == {0: (0.666666667, 1)}


def test_our_grading_is_not_used_where_the_logs_verdicts_dispute_it(harness):
    records = [voted(["Bergen"] * 3, "Bergen", "2", 1.0), voted(["Oslo", "Bergen", "Bergen"], "Oslo", "2", 0.0, 1)]
    predictions = cb.read(harness(records))
    assert (rows(predictions), sum(predictions.left_out.values())) == ({0: (1, 1)}, 1)
    with pytest.raises(cb.InputError, match="verdicts we cannot reproduce"):
        cb.read(harness(records[1:]))


def test_votes_are_extracted_by_the_runs_filter_or_not_counted(harness):
    records = [voted(["It is (B) here", "So (B) then", "Or (C)"], "(B)", "(B)", 1.0)]
    with pytest.raises(cb.InputError, match="cannot be reproduced"):
        cb.read(harness(records, name="out"))
    steps = [{"function": "multi_choice_regex", "regex_pattern": r"(\([A-Z]\))"}]
    assert rows(cb.read(harness(records, name="out", steps=steps))) == {0: (0.666666667, 1)}


def test_a_pattern_that_never_ends_is_refused(harness, monkeypatch):
    monkeypatch.setattr(harness_filters, "_MOST_SECONDS", 0.05)
    steps = [{"function": "regex", "regex_pattern": r"(a|aa)+$"}]
    with pytest.raises(cb.InputError, match="takes too long"):
        cb.read(harness([voted(["a" * 80 + "!"] * 2, "a", "a", 1.0)], steps=steps))


def test_the_runs_settings_are_found_under_any_name(harness):
    record = choice_record(0, [math.exp(-2), math.exp(-2.5)], "1", ["ab", "abcde"], acc=0.0, acc_norm=1.0)
    for request in record["arguments"].values():
        request["arg_1"] = "->" + request["arg_1"][1:]
    folder = harness([record], name="small", target_delimiter="->")
    assert cb.read(folder, metric="acc_norm").pairs.values == approx([1 / (1 + math.exp(-1 + 0.5))])
    harness([record], task="other", name="large", model="large", stamp=STAMP + "1")
    with pytest.raises(cb.InputError, match="more than one run"):
        cb.read(folder)


@pytest.mark.parametrize("options", [{}, {"pass_mark": 0.5}])
def test_with_several_true_choices_the_top_one_is_judged(harness, options):
    doc = {"doc": {"mc2_targets": {"labels": [1, 1, 0]}}}
    records = [choice_record(0, [0.3, 0.3, 0.4], "0", acc=0.6), choice_record(1, [0.1, 0.7, 0.2], "0", acc=0.8)]
    predictions = cb.read(harness([record | doc for record in records]), **options)
    assert (rows(predictions), predictions.view) == ({0: (0.4, 0), 1: (0.7, 1)}, "confidence")


def test_a_task_that_logs_only_pairs(harness):
    records = [choice_record(0, [0.2, 0.8], "0", mcc=[0, 1]), choice_record(1, [0.3, 0.7], "1", mcc=[1.0, 1.0])]
    assert rows(cb.read(harness(records))) == {0: (0.8, 0), 1: (0.7, 1)}


def test_several_letters_are_not_the_first(plain):
    answers = ["A, C", "A C", "A or B", "A, B, C, D", "(A) and (C)", "A) Rome or C) Oslo", "A/B"]
    assert not plain(*(f"Answer: {answer}\nConfidence: 90%" for answer in answers)).pairs.outcomes.any()
    answers = ["A) Vitamin C", "A, a city", "A. Both B and C", "A (D-Day)"]
    assert plain(*(f"Answer: {answer}\nConfidence: 90%" for answer in answers)).pairs.outcomes.all()


def test_several_letters_vote_as_a_set_and_all_their_tokens_count(inspect):
    samples = [
        sample(1, [token(first, 0.9, A=0.9, C=0.1), token(",", 1), token(second, 0.5)], f"{first},{second}")
        | {"epoch": epoch, "choices": [*"wxyz"]}
        for epoch, (first, second) in enumerate([("A", " C"), ("A", " B"), ("C", " A")], 1)
    ]
    assert cb.read(inspect(samples), source="agreement").pairs.values == approx([2 / 3])
    assert cb.read(inspect(samples)).pairs.values == approx([0.45] * 3)


RUNS_ON = "Answer: A\nConfidence: 80%\n\nQuestion: And 2 + 2?\nAnswer: B\nConfidence: 100%"


def test_conflicts_are_counted_and_many_are_refused(plain):
    with pytest.raises(cb.InputError, match=r"1 of 2 replies give conflicting.*statement='first'"):
        plain(RUNS_ON, "A\nConfidence: 70%")
    assert rows(plain(RUNS_ON, statement="first")) == {0: (0.8, 1)}
    assert rows(plain(RUNS_ON, statement="last")) == {0: (1, 0)}
    few = plain(RUNS_ON, *["Answer: A\nConfidence: 70%\nAnswer: a.\nConfidence: 0.7"] * 99)
    assert (len(few), [*few.left_out.values()]) == (99, [1])


def test_the_answer_that_the_log_scored_settles_a_conflict(plain):
    assert rows(plain(RUNS_ON, fields={"correct": 1, "prediction": "A"})) == {0: (0.8, 1)}
    with pytest.raises(cb.InputError, match="conflicting"):
        plain(RUNS_ON, fields={"correct": 1})


def test_a_field_named_answer_may_be_the_models(tmp_path):
    lines = [{"response": f"Answer: {said}\nConfidence: 90%", "answer": said} for said in "ABBB"]
    path = write_lines(tmp_path / "log.jsonl", [line | {"expected_output": "A"} for line in lines])
    assert cb.read(path).pairs.outcomes.mean() == 0.25
    write_lines(path, [line | {"wanted": "A"} for line in lines])
    with pytest.raises(cb.InputError, match="may be the model's own"):
        cb.read(path)
    assert cb.read(path, label="answer").pairs.outcomes.all()


def test_a_bare_probability_after_a_short_answer(plain):
    assert rows(plain("dog\nProbability: 0.9", gold="dog")) == {0: (0.9, 1)}


def ended(body, reason):
    return body | {"choices": [choice | {"finish_reason": reason} for choice in body["choices"]]}


def test_cut_off_replies_are_left_out_unasked(api):
    lines = [
        batch_line("whole", chat([token("Paris", 0.9)])),
        batch_line("one token", ended(chat([token("Nice", 0.8)]), "length")),
        batch_line("cut", ended(chat([token("Let", 0.6), token(" us", 0.6)]), "length")),
        batch_line("failed", None, 500),
    ]
    predictions = api(lines, dict.fromkeys(["whole", "one token", "cut", "failed"], "Paris"))
    assert rows(predictions) == {"whole": (0.9, 1), "one token": (0.8, 0)}
    assert predictions.left_out == {"reply cut off": 1, "request failed": 1}
    assert (predictions.design.unasked, predictions.design.unasked_correct.tolist()) == (2, [False])


def test_a_cut_off_sample_has_no_vote(api):
    body = chat("4", "4", "5", "Let us see")
    body["choices"][-1]["finish_reason"] = "length"
    assert rows(api([batch_line("q", body)], {"q": 4})) == {"q": (0.666666667, 1)}


def test_a_logs_tasks_are_groups_that_nobody_asked_for(harness):
    harness([choice_record(0, [0.2, 0.8], "0", acc=0.0)], task="other")
    folder = harness([choice_record(0, [0.2, 0.8], "0", acc=0.0)])
    assert (cb.read(folder).design.by_is_asked, cb.read(folder, by="task").design.by_is_asked) == (False, True)


def test_markup_joined_to_the_answers_token(api):
    tokens = [token("<answer", 1), token(">B", 0.7, **{">B": 0.7, ">A": 0.3}), token("</answer>", 1)]
    assert rows(api([batch_line("q", chat(tokens))], {"q": "B"})) == {"q": (0.7, 1)}


def test_the_token_of_a_shuffled_answer_is_not_one_of_the_working(inspect):
    tokens = [token("Not", 1), token(" B", 0.99, _B=0.99, _A=0.01), token(".\nANSWER:", 1)]
    tokens.append(token(" D", 0.6, _D=0.6, _B=0.4))
    shuffled = sample(1, tokens, "B", text="ANSWER: B", explanation="Choices were shuffled before", choices=[*"wxyz"])
    unexplained = sample(2, tokens, "B", text="ANSWER: B", choices=[*"wxyz"])
    assert rows(cb.read(inspect([shuffled]))) == {1: (0.6, 1)}
    with pytest.raises(cb.InputError, match="not found among the tokens"):
        cb.read(inspect([unexplained]))


def test_a_number_is_measured_where_it_is_the_answer(inspect):
    tokens = [token("It is ", 1), token("1500", 0.999), token(".\nANSWER: ", 1), token("1", 0.5), token(",500", 1)]
    samples = [sample(1, [*tokens, token(" eggs", 0.9)], "1500"), sample(2, [token("123456", 0.5)], "1.2346e+05")]
    assert rows(cb.read(inspect(samples))) == {1: (0.5, 1), 2: (0.5, 1)}


def test_a_provider_that_logs_the_top_token(inspect):
    samples = [sample(1, [token("A", 0.6, A=0.6, D=0.2)], "D", text="D", choices=[*"wxyz"])]
    assert rows(cb.read(inspect(samples, "hf/small"))) == {1: (0.25, 1)}


def test_invalidated_samples_and_an_eval_sets_listing(inspect, tmp_path):
    samples = [sample(n, [token("4", 0.5)], "4", invalidation=own) for n, own in enumerate([None, {"reason": "bad"}])]
    log = inspect(samples)
    (tmp_path / "logs.json").write_text(json.dumps({log.name: {"status": "success", "eval": {"task": "quiz"}}}))
    predictions = cb.read(tmp_path)
    assert (rows(predictions), predictions.left_out) == ({0: (0.5, 1)}, {"sample invalidated": 1})


ARGUMENTS = {"answer": "B", "confidence": 0.75}
SAYS_B = token("B", 0.6, A=0.2, B=0.6)


def gemini(parts, ending="STOP", snake=False):
    def entry(name, probability):
        return {"token": name, "log_probability" if snake else "logProbability": probability}

    chosen, rivals = entry("B", math.log(0.6)), [entry("A", math.log(0.2)), entry("C", -1.27e30)]
    names = ["finish_reason", "logprobs_result", "chosen_candidates", "top_candidates"]
    finish, result, picks, tops = (
        names if snake else ["finishReason", "logprobsResult", "chosenCandidates", "topCandidates"]
    )
    logprobs = (
        {result: {picks: [chosen], tops: [{"candidates": [chosen, *rivals]}]}} if parts[-1] == {"text": "B"} else {}
    )
    return {"candidates": [{"content": {"role": "model", "parts": parts}, finish: ending} | logprobs]}


def anthropic(name, content, ending="end_turn"):
    message = {"id": "msg_1", "type": "message", "content": content, "stop_reason": ending}
    return {"custom_id": name, "result": {"type": "succeeded", "message": message}}


def ollama(name, ending="stop", **said):
    return {"id": name, "created_at": "2026-01-01T00:00:00Z", "done": True, "done_reason": ending} | said


CALL = {"function": {"name": "submit", "arguments": json.dumps(ARGUMENTS)}}
THOUGHT = {"text": "Answer: A", "thought": True}
ANSWERED = {
    "chat tool": batch_line("q", {"choices": [{"message": {"content": None, "tool_calls": [CALL]}}]}),
    "responses tool": batch_line("q", {"object": "response", "output": [{"type": "function_call"} | CALL["function"]]}),
    "gemini": {"key": "q", "response": gemini([THOUGHT, {"text": "B"}])},
    "gemini sdk": {"id": "q"} | gemini([{"text": "B"}], snake=True),
    "gemini tool": {"key": "q", "response": gemini([{"functionCall": {"name": "submit", "args": ARGUMENTS}}])},
    "anthropic": anthropic("q", [{"type": "thinking", "thinking": "A"}, {"type": "text", "text": "B, 75% sure"}]),
    "anthropic tool": anthropic("q", [{"type": "tool_use", "name": "submit", "input": ARGUMENTS}], "tool_use"),
    "ollama chat": ollama("q", message={"role": "assistant", "content": "B"}, logprobs=[SAYS_B]),
    "ollama generate": ollama("q", response="B", logprobs=[SAYS_B]),
}


@pytest.mark.parametrize("line", ANSWERED.values(), ids=ANSWERED)
def test_each_providers_layout(api, line):
    assert rows(api([line], {"q": "B"})) == {"q": (0.75, 1)}


CUT = "Answer: B\nConfidence: 7"
LOST = {
    "gemini tool": [
        {"key": "x", "error": {"code": 500}},
        {"key": "y", "response": gemini([{"text": CUT}], "MAX_TOKENS")},
    ],
    "anthropic": [
        {"custom_id": "x", "result": {"type": "expired"}},
        anthropic("y", [{"type": "text", "text": CUT}], "max_tokens"),
    ],
    "ollama chat": [{"id": "x", "error": "no such model"}, ollama("y", "length", response=CUT)],
}


@pytest.mark.parametrize("provider", LOST)
def test_each_providers_losses(api, provider):
    predictions = api([*LOST[provider], ANSWERED[provider]], dict.fromkeys("qxy", "B"))
    assert (rows(predictions), predictions.left_out) == ({"q": (0.75, 1)}, {"request failed": 1, "reply cut off": 1})
