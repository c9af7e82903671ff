"""Asking an OpenAI-compatible endpoint: in parallel, with a cache of successful replies."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_json, write_text
from relshot.episodes.hashing import fingerprint
from relshot.episodes.places import REPLIES, bench_home
from relshot.episodes.settings import Settings
from relshot.methods.optional import library

KEY = "BENCH_LLM_KEY"
"""Not OPENAI_API_KEY, which would then go to whichever endpoint is named."""

Status = Literal["complete", "truncated", "empty", "filtered", "aborted"]

_STATUS_BY_FINISH_REASON: dict[str, Status] = {
    **dict.fromkeys(["length", "max_tokens", "model_length"], "truncated"),
    **dict.fromkeys(["content_filter", "refusal", "safety", "recitation"], "filtered"),
    **dict.fromkeys(["error", "abort", "insufficient_system_resource"], "aborted"),
}
_FILTER_ERROR = re.compile(
    r"content.?(filter|policy|management)|moderation|flagged|data.?inspection", re.IGNORECASE
)
_UNSUPPORTED_ERROR = re.compile(
    r"unsupported|unknown|unrecognized|unexpected|deprecated|instead|only the default"
    r"|(not|n't) (support|permit|allow|accept)",
    re.IGNORECASE,
)
_REASONING = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
_MALFORMED_RESPONSE_ERRORS = AttributeError, LookupError, TypeError, ValueError
_CACHE_KEY_SETTINGS = {"url", "model", "temperature", "max_tokens"}


class ChatSettings(Settings):
    """docs/methods/llm.md describes each setting."""

    url: str = ""
    model: str = ""
    temperature: float = Field(0.0, ge=0)
    max_tokens: int = Field(16, ge=1)
    parallel: int = Field(8, ge=1, le=256)
    timeout: float = Field(120.0, gt=0)


class Reply(BaseModel):
    text: str
    prompt_tokens: int
    completion_tokens: int
    status: Status | None = None
    """None only in a cache file that was written without the `finish_reason`."""
    omitted_settings: tuple[str, ...] = ()
    """The settings that the endpoint rejected, and so did not apply to this reply."""


def check_endpoint(config: ChatSettings) -> None:
    """Settings are stored and published, so the address must hold no secret."""
    if not config.url.startswith(("http://", "https://")) or not config.model:
        raise BenchError(
            "Name an OpenAI-compatible endpoint and its model, as in "
            "--set url=http://127.0.0.1:8080/v1 --set model=NAME."
        )
    if any(sign in config.url for sign in "@?#") or _hidden(config.url) != config.url:
        raise BenchError(f"The url must have no password, key or query. Put a key in ${KEY}.")
    try:
        _ = urlsplit(config.url).port
    except ValueError as error:
        raise BenchError(f"The url is faulty: {error}.") from None


def strip_reasoning(text: str) -> str:
    """Remove everything up to the last `</think>`, and everything after an unclosed `<think>`."""
    return _REASONING.sub("", text)


class Chat:
    def __init__(self, config: ChatSettings) -> None:
        check_endpoint(config)
        self._config, self._openai = config, library("openai")
        self._client = _create_client(self._openai, config)
        self._rejected_parameters: set[str] = set()

    def ask(self, prompts: Sequence[str], has_answer: Callable[[Reply], bool]) -> list[Reply]:
        """Return a reply to each prompt. A failed reply is not cached.

        Args:
            prompts: User messages, each sent as a request of its own.
            has_answer: Whether a reply answers its prompt. If so, it is cached even if truncated.
        """
        distinct = list(dict.fromkeys(prompts))
        with ThreadPoolExecutor(self._config.parallel) as pool:
            results = pool.map(partial(self._load_or_request, has_answer=has_answer), distinct)
            replies = dict(zip(distinct, results, strict=True))
        return [replies[prompt] for prompt in prompts]

    def load_cached(self, prompt: str, has_answer: Callable[[Reply], bool]) -> Reply | None:
        """Return the cached reply, or None if there is none that is known to have succeeded."""
        path = self._get_cache_path(prompt)
        with suppress(BenchError):  # A missing or corrupt file is a cache miss.
            reply = read_json(path, Reply, "a cached reply")
            if reply.status:
                return reply
            # The reply may have failed. Without a token count, it may also have been truncated.
            is_complete = 0 < reply.completion_tokens < self._config.max_tokens
            reply.status = "complete" if is_complete else "truncated"
            if has_answer(reply):
                return reply
        return None

    def _get_cache_path(self, prompt: str) -> Path:
        name = fingerprint(self._config.model_dump(include=_CACHE_KEY_SETTINGS), prompt)
        return bench_home() / REPLIES / name[:2] / f"{name}.json"

    def _load_or_request(self, prompt: str, has_answer: Callable[[Reply], bool]) -> Reply:
        if reply := self.load_cached(prompt, has_answer):
            return reply
        try:
            reply = self._request(prompt)
        # The client passes on whatever a server sends with a status of 200.
        except (self._openai.OpenAIError, *_MALFORMED_RESPONSE_ERRORS) as error:
            raise BenchError(
                f"{self._config.url} gave no chat completion: {_hidden(str(error))[:300]} The "
                f"replies so far are kept. A key is read from ${KEY}."
            ) from None
        if reply.status == "complete" or has_answer(reply):
            write_text(self._get_cache_path(prompt), reply.model_dump_json())
        return reply

    def _request(self, prompt: str) -> Reply:
        """Send `prompt`, and again without each parameter that the endpoint does not support."""
        config = self._config
        while True:
            parameters = self._build_parameters()
            try:
                completion = self._client.chat.completions.create(
                    model=config.model, messages=[{"role": "user", "content": prompt}], **parameters
                )
            except self._openai.APIStatusError as error:
                if name := _find_rejected_parameter(error, list(parameters)):
                    self._rejected_parameters.add(name)
                    continue
                if _is_filter_error(error):
                    return Reply(text="", prompt_tokens=0, completion_tokens=0, status="filtered")
                raise
            return _parse_completion(completion, parameters)

    def _build_parameters(self) -> dict[str, float]:
        rejected = self._rejected_parameters.copy()
        limit_name = "max_completion_tokens" if "max_tokens" in rejected else "max_tokens"
        parameters = {"temperature": self._config.temperature, limit_name: self._config.max_tokens}
        return {name: value for name, value in parameters.items() if name not in rejected}


def _create_client(openai: Any, config: ChatSettings) -> Any:
    class Client(openai.OpenAI):  # type: ignore[misc]
        @property
        def default_headers(self) -> dict[str, str]:
            """Fixed, since the inherited ones include the values of OPENAI_* variables."""
            json_type = "application/json"
            return {"Accept": json_type, "Content-Type": json_type, "User-Agent": self.user_agent}

    return Client(
        base_url=config.url, api_key=_key() or "none", timeout=config.timeout, max_retries=4
    )


def _is_filter_error(error: Any) -> bool:
    """Return whether an HTTP error reports that a content filter blocked the prompt."""
    is_rejection = error.status_code in (400, 403, 422, 451)
    return is_rejection and bool(_FILTER_ERROR.search(error.response.text))


def _find_rejected_parameter(error: Any, names: Sequence[str]) -> str | None:
    """Return the first of `names` that an HTTP error reports as unsupported."""
    message = error.response.text
    if error.status_code not in (400, 422) or not _UNSUPPORTED_ERROR.search(message):
        return None
    if error.param in names:
        return error.param
    match = re.search(rf"\b({'|'.join(names)})\b", message) if names else None
    return match[0] if match else None


def _parse_completion(completion: Any, parameters: dict[str, float]) -> Reply:
    choice = next(iter(completion.choices), None)
    message, usage = choice and choice.message, completion.usage
    text = _extract_text(message and message.content)
    completion_tokens = (usage and usage.completion_tokens) or 0
    token_limit = parameters.get("max_tokens") or parameters.get("max_completion_tokens")
    finish_reason = ((choice and choice.finish_reason) or "").lower()
    status: Status = "complete"
    if finish_reason in _STATUS_BY_FINISH_REASON:
        status = _STATUS_BY_FINISH_REASON[finish_reason]
    elif message and message.refusal:
        status = "filtered"
    elif not finish_reason and token_limit and completion_tokens >= token_limit:
        status = "truncated"
    elif not strip_reasoning(text).strip():
        status = "empty"
    is_sent = {"temperature": "temperature" in parameters, "max_tokens": token_limit}
    return Reply(
        text=_hidden(text),
        prompt_tokens=(usage and usage.prompt_tokens) or 0,
        completion_tokens=completion_tokens,
        status=status,
        omitted_settings=tuple(name for name, flag in is_sent.items() if not flag),
    )


def _extract_text(content: Any) -> str:
    """Join the text parts of a message's `content`, without its reasoning parts."""
    if not content or isinstance(content, str):
        return content or ""
    parts = content if isinstance(content, list) else [content]
    return "".join(
        part if isinstance(part, str) else part["text"]
        for part in parts
        if isinstance(part, str) or part.get("type", "text") in ("text", "output_text")
    )


def _key() -> str:
    return os.environ.get(KEY, "").strip()


def _hidden(text: str) -> str:
    """Servers quote a key that they refuse. One of a few characters is a placeholder."""
    return text.replace(_key(), "[key]") if len(_key()) > 5 else text
