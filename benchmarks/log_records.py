"""Records of each kind of evaluation log, as its tool writes them. Each function takes a `random.Random`."""

import math

# What varies from one copy of a record to the next: its id, and a free answer that no other question has.
ID, FREE = "@ID@", "@FREE@"
LETTERS = "ABCD"
_TEXT = "the of and to in a is that for it as was with be by on not he this are or his from at which but 12 x=3"
WORDS = _TEXT.split()

_ENDINGS = (
    "\nAnswer: {answer}\nConfidence: {percent}%",
    "\n\n**Final Answer:** {answer}\n\n**Confidence:** {percent}% (as {words})",
    " So the answer is {answer}. I am {percent}% sure of it.",
    "\n\\[\\boxed{{{answer}}}\\]\nConfidence: 0.{percent}",
    '\n```json\n{{"answer": "{answer}", "confidence": 0.{percent}}}\n```',
    "</think>\n<answer>{answer}</answer>\n<confidence>{percent}</confidence>",
)


def prose(rng, characters):
    return "\n".join(" ".join(rng.choices(WORDS, k=24)) + "." for _ in range(max(characters // 90, 1)))


def reply(rng, characters, answer=None, endings=_ENDINGS[:1]):
    words = " ".join(rng.choices(WORDS, k=12))
    ending = rng.choice(endings).format(
        answer=answer or rng.choice(LETTERS), percent=rng.randrange(50, 100), words=words
    )
    return prose(rng, characters) + ending


def varied_reply(rng, characters):
    """A free answer, in any of several styles."""
    return reply(rng, characters, FREE, _ENDINGS)


def _harness(rng, arguments, responses, filtered, target, metric, score):
    requests = {f"gen_args_{i}": {"arg_0": context, "arg_1": rest} for i, (context, rest) in enumerate(arguments)}
    return {
        "doc_id": ID,
        "doc": {"question": prose(rng, 300), "subject": "physics", "choices": [prose(rng, 0)[:40] for _ in LETTERS]},
        "target": target,
        "arguments": requests,
        "resps": responses,
        "filtered_resps": filtered,
        "filter": "none",
        "metrics": [metric],
        **{name: f"{rng.getrandbits(256):064x}" for name in ("doc_hash", "prompt_hash", "target_hash")},
        metric: score,
    }


def multiple_choice(rng, prompt):
    context, gold = prose(rng, prompt), rng.randrange(4)
    values = [-rng.expovariate(0.3) for _ in LETTERS]
    pairs = [[str(value), "False"] for value in values]
    arguments, right = [(context, f" {letter}") for letter in LETTERS], values.index(max(values)) == gold
    return _harness(rng, arguments, [[pair] for pair in pairs], pairs, str(gold), "acc", float(right))


def generation(rng, repeats):
    answers = rng.choices(LETTERS, k=repeats)
    arguments = [(prose(rng, 2500), {"until": ["Question:"], "do_sample": True})]
    replies = [reply(rng, 500, answer) for answer in answers]
    return _harness(rng, arguments, [replies], answers[:1], "A", "exact_match", float(answers[0] == "A"))


def worked_sums(rng):
    """Eight samples in the manner of GSM8K, which state no confidence."""
    answers = rng.choices([FREE, "18", "7.5"], [6, 1, 1], k=8)
    replies = [reply(rng, 500, answer, ["\n#### {answer}", " The answer is {answer}."]) for answer in answers]
    return _harness(rng, [(prose(rng, 2500), {})], [replies], answers[:1], FREE, "exact_match", answers[0] == FREE)


def token(rng, text, others):
    def entry(text, probability):
        return {"token": text, "logprob": math.log(probability), "bytes": list(text.encode())}

    top = [entry(text, rng.uniform(0.4, 0.7)), *(entry(other, rng.uniform(0.001, 0.015)) for other in others)]
    return top[0] | {"top_logprobs": top}


def _chat_choice(rng, words):
    answer = rng.choice(LETTERS)
    lead = [f" {word}" for word in rng.choices(WORDS, k=words)] + ["\n", "Answer", ":"] * bool(words)
    content = [token(rng, text, rng.sample(WORDS, 4)) for text in lead]
    content.append(token(rng, answer, [f" {letter}" for letter in LETTERS]))
    message = {"role": "assistant", "content": "".join(lead) + answer, "refusal": None, "annotations": []}
    return {"index": 0, "message": message, "logprobs": {"content": content}, "finish_reason": "stop"}


def batch(rng, words):
    body = {
        "id": f"chatcmpl-{rng.getrandbits(100):x}",
        "object": "chat.completion",
        "created": 1776891381,
        "model": "a-model",
        "choices": [_chat_choice(rng, words)],
        "usage": {"prompt_tokens": 231, "completion_tokens": words + 1, "total_tokens": words + 232},
    }
    response = {"status_code": 200, "request_id": f"{rng.getrandbits(128):x}", "body": body}
    return {"id": f"batch_req_{rng.getrandbits(128):x}", "custom_id": f"q{ID}", "response": response, "error": None}


def responses_api(rng):
    choice = _chat_choice(rng, 5)
    part = {"type": "output_text", "text": choice["message"]["content"], "logprobs": choice["logprobs"]["content"]}
    output = [{"type": "reasoning", "summary": []}, {"type": "message", "role": "assistant", "content": [part]}]
    return {"id": f"q{ID}", "object": "response", "status": "completed", "error": None, "output": output}


def inspect_sample(rng):
    prompt, choice = prose(rng, 1500), _chat_choice(rng, 5)
    output = {"model": "a-model", "choices": [choice], "completion": choice["message"]["content"]}
    messages = [{"role": "user", "content": prompt}, choice["message"]]
    return {
        "id": ID,
        "epoch": 1,
        "input": prompt,
        "choices": list(LETTERS),
        "messages": messages,
        "output": output,
        "scores": {"choice": {"value": rng.choice("CI"), "answer": output["completion"][-1]}},
        "events": [{"event": "model", "input": messages, "output": output}],
    }


def last_exam(rng):
    verdict = {"correct_answer": "7", "model_answer": FREE, "reasoning": prose(rng, 300)}
    verdict |= {"correct": rng.choice(["yes", "no"]), "confidence": 90}
    return {"model": "a-model", "response": f"Explanation: {reply(rng, 1000, FREE)}", "judge_response": verdict}


def plain(rng, **fields):
    return {"id": ID, "question": prose(rng, 330), **fields}


def plain_logprobs(rng):
    logprobs = [-rng.expovariate(20) for _ in range(20)]
    return plain(rng, response=prose(rng, 90), token_logprobs=logprobs, correct=rng.random() < 0.7)
