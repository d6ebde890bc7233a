"""The three kinds of confidence, one reply at a time."""

import math
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import calibrant as cb
from calibrant.io.logs.statements import StatementReader, placed
from calibrant.llm.replies import read_reply
from calibrant.llm.structure import without_reasoning

STATED = {
    "Confidence: 85%": 0.85,
    "confidence: 85 %": 0.85,
    "CONFIDENCE: 85 percent": 0.85,
    "Confidence: 0.85": 0.85,
    "Confidence: .85.": 0.85,
    "Confidence: 0,85": 0.85,
    "Confidence = 85": 0.85,
    "Confidence - 85%": 0.85,
    "Confidence 85%": 0.85,
    "Confidence: 0.7%": 0.007,
    "Confidence: 0%": 0.0,
    "Confidence: 1": 1.0,
    "Confidence: 1%": 0.01,
    "Confidence: 8/10": 0.8,
    "Confidence: 3 out of 4": 0.75,
    "Confidence: 8 (out of 10)": 0.8,
    "Confidence: 85/100": 0.85,
    r"Confidence: $\frac{9}{10}$": 0.9,
    r"\text{Confidence: } 90\%": 0.9,
    r"Confidence: \boxed{90\%}": 0.9,
    "Confidence (1-10): 7": 0.7,
    "Confidence (0-100): 5": 0.05,
    "Confidence (%): 1": 0.01,
    "Confidence (0.0-1.0): 0.4": 0.4,
    "Confidence: 7 on a scale of 1 to 10": 0.7,
    "Confidence: 80-90%": 0.85,
    "Confidence: 80% to 90%": 0.85,
    "Confidence: 90% - 3 sources agree": 0.9,
    "Confidence: ~90%": 0.9,
    "Confidence: about 90%": 0.9,
    "Confidence: High (90%)": 0.9,
    "Confidence level: 90%": 0.9,
    "Certainty: 90%": 0.9,
    "Confidence\uff1a90\uff05": 0.9,
    "**Confidence:** 90%": 0.9,
    "**Confidence**: **90**%": 0.9,
    "__Confidence__: `0.9`": 0.9,
    "### Confidence\n\n90%": 0.9,
    "**Confidence:**  \r\n90% (two methods agree)": 0.9,
    "| Confidence | 90% |": 0.9,
    '{"answer": "12", "confidence": 0.9}': 0.9,
    '```json\n{"confidence_score": "90%", "year": 1999}\n```': 0.9,
    "{'selfConfidence': 3, 'confidence': 90}": 0.9,
    '{"answer": "B", "probability": 0.9}': 0.9,
    "<answer>7</answer><confidence>90</confidence>": 0.9,
    "<confidence>\n0.9\n</confidence>\n42": 0.9,
    "<confidence>0.9</confidence><reasoning>Confidence: 10%</reasoning>": 0.9,
    "[confidence]90[/confidence]": 0.9,
    "Guess: Paris\nProbability: 0.9": 0.9,
    "The probability that my answer is correct is 90%.": 0.9,
    "There is a 90% chance that this is correct.": 0.9,
    "It is 25%. I am 90% sure.": 0.9,
    "I'm about 90% confident that it's 12.": 0.9,
    "B, with 90% confidence.": 0.9,
    "B (confidence 0.9)": 0.9,
    "My confidence in this answer is 0.9": 0.9,
    "My confidence level is 90%.": 0.9,
    "I'd rate my confidence at 9/10.": 0.9,
    "Confidence is high (90%), as both methods agree.": 0.9,
    "Confidence: I am 90% sure of this.": 0.9,
    "With 90% confidence: 12": 0.9,
    # A percentage in the answer is not the confidence.
    "Answer: 45%\nConfidence: 90%": 0.9,
    "Answer: 45% Confidence: 90%": 0.9,
    "Answer: 45%\nConfidence: 90%\nBoth methods agree on this, as the table above shows.": 0.9,
    "<confidence>0.9</confidence>\n42: the answer": 0.9,
    # The final statement counts.
    "Confidence: 40%\nWait, let me check.\nConfidence: 90%": 0.9,
    "Final confidence: 90%\nConfidence: 40% was my first thought.": 0.9,
    "At first I was 30% sure.\nAnswer: 45%\nConfidence: 90%": 0.9,
    "Confidence: 90% (I am 100% sure of the first step)": 0.9,
    "Confidence: 90%\nExplanation: I am 100% sure that Paris is in France.": 0.9,
    "Confidence: 90%\nAnswer: a 95% confidence interval of 3 to 5": 0.9,
    "Confidence: 90%\nThe probability is 0.25.": 0.9,
    "Confidence: 90%\n\nReason for this confidence: two sources agree.": 0.9,
    # A label beats a remark, and a confidence belongs to the answer that counts.
    "Confidence: 90%\nOnly an expert would be 100% sure.": 0.9,
    "Answer: A (confidence: 90%)\nRunner-up: B (confidence: 10%)": 0.9,
    "Answer: A\nConfidence: 90%\nSecond guess: B\nConfidence: 10%": 0.9,
    "Answer: A\nRunner-up: B\nConfidence: 90%": 0.9,
    "I am 90% sure it is A and 10% sure it is B.\nAnswer: A": 0.9,
    "Final answer: A\nConfidence: 90%\nAnswer: B\nConfidence: 10%": 0.9,
    '{"answer": "A", "confidence": 0.9, "others": [{"answer": "B", "confidence": 0.1}]}': 0.9,
    '{"why": "Confidence: 10%", "result": {"answer": "A", "confidence": 0.9}}': 0.9,
    "<think>Confidence: 10%</think>Confidence: 90%": 0.9,
    "Confidence: 10%, hmm.</think>I am 90% sure.": 0.9,
    "<|channel|>analysis<|message|>Confidence: 10%<|channel|>final<|message|>Confidence: 90%": 0.9,
}
UNSTATED = [
    "",
    "85%",
    "The answer is 85%.",
    "Answer: 8/10",
    "I am confident that it is 42.",
    "I am sure 50% of them left.",
    "The 95% confidence interval is 3 to 5.",
    "Use a confidence level of 95%.",
    "We are 95% confident that the true mean is 4.",
    "I am not 100% sure.",
    "I can't say with 100% confidence.",
    "Answer: A\nConfidence: 90%\nNo, wait.\nFinal answer: B",
    '{"answer": "A", "why": "I am 90% sure of step 1."}',
    "It is 45%\nSure, here is the working.",
    "The probability of rain is 30%.",
    "Probability: 1/6\nAnswer: 1/6",
    "The uncertainty: 5%",
    "The pressure: 0.5",
    "Consumer confidence is 85 this month.",
    "Confidence: high",
    "Confidence: 7",
    "Confidence: 150%",
    "Confidence: -5%",
    "Confidence: 11/10",
    "Confidence: 5/0",
    "Confidence: 2nd best",
    "Confidence: <0-100>%",
    "Confidence:\n1. The first step holds.",
    '{"confidence": null, "answer": 0.5}',
    "I was 60% sure.\nAnswer: 4\nConfidence: moderate",
    "<think>I am 90% sure.</think>Paris",
    "<think>Confidence: 90%, but then",
]


@pytest.mark.parametrize("lead", ["", "Some working, with 12% of 50 and 3/4 in it.\n" * 3])
def test_stated_confidences(lead):
    assert {text: cb.llm.parse_confidence(lead + text) for text in STATED} == STATED
    assert {text: cb.llm.parse_confidence(lead + text) for text in UNSTATED} == dict.fromkeys(UNSTATED)


def test_a_scale_settles_bare_numbers_only():
    texts = ["Confidence: 7", "Confidence: 1", "Confidence: 70%", "Confidence: 70"]
    assert [cb.llm.parse_confidence(text, scale=10) for text in texts] == [0.7, 0.1, 0.7, None]
    assert cb.llm.parse_confidence(None) is None
    for bad in ({"text": 85}, {"text": "", "scale": 0}):
        with pytest.raises(cb.InputError):
            cb.llm.parse_confidence(**bad)


PIECES = [
    "Confidence",
    "confidence",
    ": ",
    "85",
    "0.",
    "%",
    "/",
    "\n",
    " ",
    "sure",
    "I am ",
    "(",
    ")",
    "my ",
    "-",
    "x" * 30,
]
PIECES += ["Answer", "The answer is ", "B", "<think>", "</think>", "*", '"', r"\boxed{", "}", ". ", "٣", "İ"]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_gives_a_probability_or_none(text):
    value = cb.llm.parse_confidence(text)
    assert value is None or 0 <= value <= 1
    assert cb.llm.extract_answer(text) in without_reasoning(text)


LINES = [
    "\nConfidence: ",
    "\nAnswer: ",
    "y" * 150,
    '{"answer": "Rome"',
    ', "confidence": 0.9',
    "Final ",
    "Probability: ",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*PIECES, *LINES]), max_size=20).map("".join))
def test_reading_many_replies_at_once_changes_no_result(text):
    texts = [
        text,
        text,
        "A short first line\n" + text,
        "Some working.\n" * 10 + text,
        "Déjà vu. " * 15 + text.replace("85", "12"),
    ]
    together = list(zip(*StatementReader("last").read(texts), strict=True))
    assert together == [placed(read_reply(own), own) for own in texts]


@pytest.mark.parametrize(
    ("written", "answer"),
    [("St. Petersburg", "St. Petersburg"), ("J. Smith", "J. Smith"), ("No. It is odd", "No"), ("12. It is even", "12")],
)
def test_a_full_stop_ends_an_answer_unless_it_abbreviates(written, answer):
    reply = f"Answer: {written}\nConfidence: 80%"
    assert StatementReader("last").read([reply]).answers[0] == cb.llm.extract_answer(reply) == answer


def test_a_heading_is_not_an_answer():
    assert StatementReader("last").read(["#### Solution\nIt is Rome.", "So\n#### 18"]).n_marked == (0, 1)


def test_a_statement_is_found_however_far_from_the_end():
    for padding in range(130, 220):
        text = "x " * 200 + "\nAnswer: B\nConfidence: 90%\n" + "z" * padding
        assert (cb.llm.extract_answer(text), cb.llm.parse_confidence(text)) == ("B", 0.9)


@pytest.mark.parametrize("odd", [None, 7, "a,b", b"x", [{}], [[1]], {1: 2}, {"A": "x"}, [-0.1, "x"], [10**400]])
def test_arguments_of_the_wrong_shape_are_refused(odd):
    calls = [cb.llm.answer_probability, cb.llm.agreement, lambda top: cb.llm.option_probabilities(top, "AB")]
    calls += [cb.llm.extract_answer] * (not isinstance(odd, str))
    for call in calls:
        if (call, odd) != (cb.llm.agreement, [-0.1, "x"]):
            with pytest.raises(cb.InputError):
                call(odd)
    with pytest.raises(cb.InputError):
        cb.llm.option_probabilities({"A": -0.1}, "yes,no")


def test_work_grows_in_step_with_the_text():
    def calls(text):
        count = 0

        def counter(*_):
            nonlocal count
            count += 1

        sys.setprofile(counter)
        try:
            cb.llm.parse_confidence(text)
        finally:
            sys.setprofile(None)
        return count

    for unit in ("confidence ", "sure 1", "<think></think>"):
        assert calls(unit * 800) <= 4.2 * calls(unit * 200)
    # Any pattern that went back over these would not finish.
    for unit in ("9", " ", "*", "(", "<think>", "\\boxed{", "Answer" + " " * 50, "\u0301\u0316"):
        text = f"Answer: Confidence: {unit * (300_000 // len(unit))}!"
        assert cb.llm.parse_confidence(text) is None
        assert cb.llm.normalise_answer(cb.llm.extract_answer(text)) is not None
        assert cb.llm.normalise_answer(text)


ANSWERS = {
    "Paris.": "Paris",
    "Paris\nConfidence: 90%": "Paris",
    "Paris, I am 90% sure": "Paris",
    "<think>The answer is Rome.</think>\nParis": "Paris",
    "Answer: 3\nNo, wait.\n**Final Answer:** 4\nConfidence: 90%": "4",
    "ANSWER: B": "B",
    "Exact Answer: St. Petersburg (confidence: 80%)": "St. Petersburg",
    "So the answer is 3.5. That was easy.": "3.5",
    "The answer is B because it fits.": "B",
    "Answer: E. coli": "E. coli",
    "Answer: 12\nMy confidence in this answer is 90%": "12",
    "Answer: 12\nConfidence in Answer: 90%": "12",
    "I have confidence in it. So the answer is 5": "5",
    "Answer: 12\nThis answer is based on the table.": "12",
    "Answer: a 95% confidence interval": "a 95% confidence interval",
    "## Answer\n12\n\n## Confidence\n90%": "12",
    r"The answer is $\boxed{\frac{1}{2}}$.": r"\frac{1}{2}",
    "9 + 9 = 18\n#### 18": "18",
    '{"answer": "New York", "confidence": 0.9}': "New York",
    '{"answer": 12, "confidence": 0.9}': "12",
    "Answer: Paris\nWhy? The answer is well known.": "Paris",
    "Answer: Paris\nAlternative answer: Lyon": "Paris",
    "Answer: Let's think step by step.\n2 + 3 = 5\nThe answer is 5.": "5",
    "**Final Answer:**\nThe sum comes to\n\\boxed{5}": "5",
    '{"answer": "Paris", "why": "I guess: it is the capital."}': "Paris",
    "**Final Answer**\n\\boxed{5}\nCheck: \\boxed{10} / 2": "5",
    '{"answer": ["A", "C"]}': "A, C",
    '{"label": "spam", "confidence": 0.9}': "spam",
    '{"answer": "Z\\u00fcrich"}': "Zürich",
    "<answer> B </answer> <confidence>9</confidence>": "B",
}


@pytest.mark.parametrize("reply", ANSWERS)
def test_the_final_answer_is_found(reply):
    assert cb.llm.extract_answer(reply) == ANSWERS[reply]
    if "nswer" in reply and "<think>" not in reply:
        assert cb.llm.extract_answer("Some working comes first.\n" * 4 + reply) == ANSWERS[reply]


def test_equal_answers_are_spelled_alike_and_unequal_ones_are_not():
    groups = [
        ["Paris", " paris.", "**PARIS**", '"Paris"'],
        ["The  Beatles", "beatles"],
        ["1,000", "1000.0", "$1000", "+1000", 1000],
        ["100"],
        ["1"],
        ["-1", "\u22121"],
        ["0", "-0.0", "00"],
        ["0.5", ".50"],
        ["5"],
        ["A", "\uff21", "(a)", "a)", "A."],
        ["a + b"],
        ["+ b"],
        ["C"],
        ["C++"],
        ["10²"],
        ["102"],
    ]
    spellings = [{cb.llm.normalise_answer(answer) for answer in group} for group in groups]
    assert [len(each) for each in spellings] == [1] * len(groups)
    assert len(set.union(*spellings)) == len(groups)


def test_agreement_is_the_majority_answers_share():
    assert cb.llm.agreement(["Rome", "Paris.", "Answer: paris", None, ""]) == cb.llm.Agreement("Paris", 0.4, 5)
    assert cb.llm.agreement(["b", "a", "a", "b"]).answer == "b"
    assert cb.llm.agreement([math.nan, math.nan, 4.0]) == cb.llm.Agreement("4.0", 1 / 3, 3)
    assert cb.llm.agreement(range(100_000)).confidence == 1e-5
    assert cb.llm.agreement(["", None]) == cb.llm.Agreement(None, None, 2)
    halves = cb.llm.agreement(["7", "7", "1/2", "0.5", "2/4"], equivalent=lambda a, b: "7" not in (a, b))
    assert halves == cb.llm.Agreement("1/2", 0.6, 5)
    for bad in ("Paris", ["Paris"]):
        with pytest.raises(cb.InputError):
            cb.llm.agreement(bad)


def test_spellings_of_an_option_are_merged_and_the_rest_is_reported():
    top = {"A": 0.3, " A": 0.2, "(B": 0.2, " b": 0.05, "The": 0.15}
    entries = [{"token": token, "logprob": math.log(p)} for token, p in top.items()] + [
        {"token": "C", "logprob": -9999}
    ]
    for given_top in (entries, [SimpleNamespace(**e) for e in entries], {e["token"]: e["logprob"] for e in entries}):
        found = cb.llm.option_probabilities(given_top, "ABCD")
        assert found.probabilities == approx({"A": 2 / 3, "B": 1 / 3, "C": 0, "D": 0})
        assert found.outside == approx(0.25)
    assert cb.llm.option_probabilities({"A": -9999.0, "The": -0.1}, "AB") is None
    words = cb.llm.option_probabilities({"Pos": -1, " neg": -1, "Ne": -2}, ["positive", "negative", "neutral"])
    assert words.probabilities == approx({"positive": 0.5, "negative": 0.5, "neutral": 0})


def test_an_answers_probability_whole_and_per_token():
    logprobs = [math.log(0.9), math.log(0.4)]
    assert cb.llm.answer_probability(logprobs) == approx(0.36)
    assert cb.llm.answer_probability([{"logprob": value} for value in logprobs], length_normalised=True) == approx(0.6)
    for unmeasured in ([], [-0.1, -9999.0], [-3.4e38], [None], [math.nan]):
        assert cb.llm.answer_probability(unmeasured) is None
    with pytest.raises(cb.InputError, match="logits"):
        cb.llm.answer_probability([12.5])
