"""Asks a model through OpenAI's client, which any compatible server answers. The extra `judge` installs it."""

from __future__ import annotations

import os
import re
from typing import Any, Literal, NamedTuple

import msgspec
import openai
from msgspec import Struct

from otel_runtree.model.item_parts import Usage
from otel_runtree.model.settings import SettingError

MAX_REPLY_TOKENS = 4000
"""A reply needs a hundred tokens or so. The rest is room for a model that reasons first."""

# The client waits between attempts, for as long as a rate limit asks it to.
_RETRIES = 4
# These are the words by which a server's error names each parameter that it may not know.
_OPTIONAL = {
    "response_format": ("response_format", "json_schema"),
    "temperature": ("temperature",),
    "max_completion_tokens": ("max_completion_tokens",),
}
# OpenAI and vLLM speak of the "context length", and llama.cpp of the "context size".
_ABOUT_THE_CONTEXT = re.compile(r"context[ _](length|size|window)", re.IGNORECASE)
_WRONG_KEY_OR_MODEL = (401, 403, 404)
# A server's message may quote the whole request.
_LONGEST_MESSAGE = 300


class RequestFailed(Exception):
    """The server gave no reply. `cause` is `key` if it would give none for any run, and `run` if only for this."""

    def __init__(self, message: str, cause: Literal["key", "run", "server"] = "server") -> None:
        super().__init__(message)
        self.cause = cause


class Reply(NamedTuple):
    content: str
    problem: str | None
    """Why the content may be no answer, if the server has said so."""
    usage: Usage | None


TOO_LONG = Reply("", "the run did not fit in the model's context", None)
"""It stands for the server's error, since that costs nothing and would be the same every time."""


class _Message(Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class ModelClient:
    """Safe for threads."""

    def __init__(self, model: str, base_url: str | None, timeout: float, schema: dict[str, Any]) -> None:
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise SettingError("OPENAI_API_KEY has a character that no key has; copy it again")
        if not (key or base_url or os.environ.get("OPENAI_BASE_URL")):
            raise SettingError("set OPENAI_API_KEY, or name another server with --base-url")
        # The client insists on a key, and a local server needs none.
        self._client = openai.OpenAI(api_key=key or "none", base_url=base_url, timeout=timeout, max_retries=_RETRIES)
        self._model, self._key, self._has_replied = model, key, False
        self._options: dict[str, Any] = {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "verdict", "strict": True, "schema": schema},
            },
            "temperature": 0,
            "max_completion_tokens": MAX_REPLY_TOKENS,
        }

    def close(self) -> None:
        self._client.close()

    def ask(self, messages: list[Any]) -> Reply:
        """Raises RequestFailed. A parameter that the server refuses is left out, from then on if that helps."""
        options = self._options
        while True:
            try:
                create = self._client.chat.completions.with_raw_response.create
                body = create(model=self._model, messages=messages, **options).content
            except openai.APIStatusError as error:
                if (refused := self._refused(error, options)) is None:
                    return TOO_LONG
                options = {name: value for name, value in options.items() if name != refused}
            except openai.APIError as error:
                raise RequestFailed(self._printable(str(error.__cause__ or "") or error.message)) from None
            else:
                self._options, self._has_replied = min(options, self._options, key=len), True
                return _reply(body)

    def _refused(self, error: openai.APIStatusError, options: dict[str, Any]) -> str | None:
        """The parameter to try without, or None if the prompt is too long. Raises RequestFailed for any other error."""
        named = [name for name in options if any(word in error.message for word in _OPTIONAL[name])]
        is_bad_request = isinstance(error, openai.BadRequestError | openai.UnprocessableEntityError)
        if is_bad_request and _ABOUT_THE_CONTEXT.search(error.message):
            # Some servers count the room for the reply too, so the prompt may fit without that.
            return "max_completion_tokens" if "max_completion_tokens" in options else None
        if named and (is_bad_request or isinstance(error, openai.InternalServerError)):
            return named[0]
        if is_bad_request and options and not self._has_replied:
            return next(iter(options))
        message = self._printable(error.message)
        if error.status_code in _WRONG_KEY_OR_MODEL or error.code == "insufficient_quota":
            raise RequestFailed(message, "key") from None
        raise RequestFailed(message, "run" if is_bad_request else "server") from None

    def _printable(self, message: str) -> str:
        return (message.replace(self._key, "[key]") if self._key else message)[:_LONGEST_MESSAGE]


def _reply(body: bytes) -> Reply:
    try:
        completion = msgspec.json.decode(body, type=_Completion)
        [choice] = completion.choices
    except ValueError:
        raise RequestFailed("the server's reply is no chat completion") from None
    content, problem = choice.message.content or "", None
    if choice.message.refusal or choice.finish_reason == "content_filter":
        content, problem = "", "the model refused"
    elif choice.finish_reason == "length":
        problem = "the reply ran out of tokens"
    usage = Usage(completion.usage.prompt_tokens, completion.usage.completion_tokens) if completion.usage else None
    return Reply(content, problem, usage)
