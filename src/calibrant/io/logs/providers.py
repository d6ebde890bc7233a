"""The layouts in which the APIs of OpenAI (with vLLM and llama.cpp), Anthropic, Ollama and Gemini return replies."""

import json
from itertools import chain, repeat
from typing import Any, ClassVar

from msgspec import Raw, Struct, field

from calibrant.io.files import File
from calibrant.io.json_records import decoder, dig, typical_record
from calibrant.io.logs.logprobs import NULL, Logprobs, Token, decoded

Reply = tuple[str, list[Token] | None, str | None]  # The text, its tokens, and why it ended.
_OR_ASK = "ask for a line 'Confidence: N%' in the prompt, or sample each question several times."


class Record(Struct, gc=False):
    """A response, or the line of a batch that wraps one."""

    REMEDY: ClassVar[str]
    id: str | int | None = None
    custom_id: str | int | None = None

    def replies(self) -> list[Reply]:
        """None, if the request failed."""
        raise NotImplementedError


class _Call(Struct, gc=False):
    arguments: Any = None


class _ToolCall(Struct, gc=False):
    function: _Call | None = None


def _with_calls(text: str, arguments: list[Any], tokens: list[Token] | None) -> str:
    """A tool's arguments are the model's words too. They are not added to a text that has tokens of its own."""
    calls = [own if isinstance(own, str) else json.dumps(own) for own in arguments if own is not None]
    return text if text and tokens else "\n".join(filter(None, [text, *calls]))


class _Message(Struct, gc=False):
    content: str | None = None
    tool_calls: list[_ToolCall] | None = None

    def text(self, tokens: list[Token] | None) -> str:
        if not self.tool_calls:
            return self.content or ""
        return _with_calls(
            self.content or "", [call.function.arguments for call in self.tool_calls if call.function], tokens
        )


class _Choice(Struct, gc=False):
    message: _Message | None = None
    text: str | None = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None

    def reply(self) -> Reply:
        tokens = None if self.logprobs is None else self.logprobs.entries()
        return self.text or "" if self.message is None else self.message.text(tokens), tokens, self.finish_reason


class _Part(Struct, gc=False):
    type: str = ""
    text: str = ""
    logprobs: list[Token] | None = None
    input: Any = None


class _Item(Struct, gc=False):
    type: str = ""
    content: list[_Part] | None = None
    arguments: Any = None


class OpenAI(Record, gc=False):
    """Chat completions, Responses, legacy completions, and llama.cpp's own."""

    REMEDY = (
        'Request "logprobs": true with "top_logprobs": 20 (for Responses, '
        '"include": ["message.output_text.logprobs"]), '
        "ask for a line 'Confidence: N%' in the prompt, or set \"n\" above 1."
    )
    response: "OpenAI | None" = None
    body: "OpenAI | None" = None
    status_code: int = 200
    error: Any = None
    choices: list[_Choice] | None = None
    output: list[_Item] | None = None
    incomplete_details: Any = None
    content: str | None = None
    completion_probabilities: list[Token] | None = None
    stop_type: Any = None

    def replies(self) -> list[Reply]:
        response = self.response or self
        body = response.body or response
        if self.error or body.error or response.status_code >= 300:
            return []
        if body.choices:
            return list(map(_Choice.reply, body.choices))
        if body.output is not None:
            messages = [item.content or [] for item in body.output if item.type == "message"]
            parts = [part for part in (messages or [[]])[-1] if part.type == "output_text"]
            tokens = [token for part in parts for token in part.logprobs or ()]
            calls = [item.arguments for item in body.output if item.type == "function_call"]
            text = "".join([part.text for part in parts])
            ending = body.incomplete_details and dig(body.incomplete_details, "reason")
            return [(_with_calls(text, calls, tokens) if calls else text, tokens, ending)]
        ending = "length" if body.stop_type == "limit" else None
        return [] if body.content is None else [(body.content, body.completion_probabilities, ending)]


class Anthropic(Record, gc=False):
    """The Messages API. A batch puts each message under "result"."""

    REMEDY = f"This API returns no log-probabilities, so {_OR_ASK}"
    result: "Anthropic | None" = None
    message: "Anthropic | None" = None
    response: "Anthropic | None" = None
    content: list[_Part] | None = None
    stop_reason: str | None = None

    def replies(self) -> list[Reply]:
        if inner := self.result or self.message or self.response:
            return inner.replies()
        if self.content is None:
            return []
        text = "".join([part.text for part in self.content if part.type == "text"])
        calls = [part.input for part in self.content if part.type == "tool_use"]
        return [(_with_calls(text, calls, None), None, self.stop_reason)]


class Ollama(Record, gc=False):
    """Its chat and generate endpoints, not streamed."""

    REMEDY = f'Request "logprobs": true with "top_logprobs": 20, {_OR_ASK}'
    message: _Message | None = None
    response: "str | Ollama | None" = None
    logprobs: list[Token] | None = None
    done: bool | None = None
    done_reason: str | None = None

    def replies(self) -> list[Reply]:
        if isinstance(self.response, Ollama):
            return self.response.replies()
        text = self.response if self.message is None else self.message.text(self.logprobs)
        return [] if text is None else [(text, self.logprobs, "length" if self.done is False else self.done_reason)]


# Gemini's API writes names in camel case, and its Python SDK saves them in snake case.


class _GeminiToken(Struct, gc=False):
    token: str | None = None
    log_probability: float | None = None
    camel: float | None = field(default=None, name="logProbability")

    def pair(self) -> tuple[str, float | None]:
        return self.token or "", self.log_probability if self.camel is None else self.camel


class _Rivals(Struct, gc=False):
    candidates: list[_GeminiToken] | None = None


class _Chosen(Token, gc=False):
    def alternatives(self) -> list[tuple[str, float | None]]:
        rivals = decoded(self.top_logprobs, decoder(_Rivals | None)) or _Rivals()
        return list(map(_GeminiToken.pair, rivals.candidates or ()))


class _GeminiLogprobs(Struct, gc=False):
    chosen_candidates: list[_GeminiToken] | None = None
    top_candidates: list[Raw] | None = None
    chosen: list[_GeminiToken] | None = field(default=None, name="chosenCandidates")
    top: list[Raw] | None = field(default=None, name="topCandidates")

    def entries(self) -> list[Token]:
        tops = chain(self.top or self.top_candidates or (), repeat(NULL))
        chosen = self.chosen or self.chosen_candidates or ()
        return [_Chosen(*token.pair(), top_logprobs=top) for token, top in zip(chosen, tops, strict=False)]


class _GeminiPart(Struct, gc=False):
    text: str | None = None
    thought: bool | None = None
    function_call: Any = None
    call: Any = field(default=None, name="functionCall")


class _Content(Struct, gc=False):
    parts: list[_GeminiPart] | None = None


class _Candidate(Struct, gc=False):
    content: _Content | None = None
    finish_reason: str | None = None
    logprobs_result: _GeminiLogprobs | None = None
    ending: str | None = field(default=None, name="finishReason")
    logprobs: _GeminiLogprobs | None = field(default=None, name="logprobsResult")

    def reply(self) -> Reply:
        parts = [part for part in (self.content or _Content()).parts or () if not part.thought]
        logprobs = self.logprobs or self.logprobs_result
        tokens = logprobs.entries() if logprobs else None
        calls = [dig(part.call or part.function_call, "args") for part in parts]
        text = "".join([part.text or "" for part in parts])
        return _with_calls(text, calls, tokens), tokens, self.ending or self.finish_reason


class Gemini(Record, gc=False):
    REMEDY = f'Request "responseLogprobs": true with "logprobs": 20, {_OR_ASK}'
    key: str | int | None = None
    response: "Gemini | str | None" = None  # Vertex AI leaves it empty where a request failed.
    candidates: list[_Candidate] | None = None

    def __post_init__(self) -> None:
        self.custom_id = self.custom_id if self.key is None else self.key

    def replies(self) -> list[Reply]:
        body = self.response if isinstance(self.response, Gemini) else self
        return list(map(_Candidate.reply, body.candidates or ()))


def provider_of(file: File) -> type[Record] | None:
    """Whose layout a file has, if anyone's. Its first requests may have failed."""
    record = file.first_record
    record = typical_record(file) if {"error", "status"} & record.keys() else record
    for body in (own for own in (record, record.get("response")) if isinstance(own, dict)):
        choice, candidate = dig(body, "choices.0"), dig(body, "candidates.0")
        if (
            (isinstance(choice, dict) and {"message", "finish_reason", "logprobs"} & choice.keys())
            or body.get("object") == "response"
            or dig(body, "output.0.type") in ("message", "reasoning")
            or "completion_probabilities" in body
        ):
            return OpenAI
        if (isinstance(candidate, dict) and {"finishReason", "finish_reason"} & candidate.keys()) or (
            dig(candidate, "content.parts") or {"promptFeedback", "usageMetadata"} & body.keys()
        ):
            return Gemini
        if (body.get("type") == "message" and isinstance(body.get("content"), list)) or (
            "custom_id" in body and dig(body, "result.type") in ("succeeded", "errored", "canceled", "expired")
        ):
            return Anthropic
        if {"done", "created_at"} <= body.keys() and {"message", "response"} & body.keys():
            return Ollama
    return OpenAI if "custom_id" in record and not isinstance(record.get("response", ""), str) else None
