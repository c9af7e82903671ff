"""A language model, prompted with the episode. Nothing is trained."""

import re
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from string import Template
from typing import Any

from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_text
from relshot.episodes.hashing import fingerprint
from relshot.episodes.sampler import Episodes
from relshot.episodes.task import Schema
from relshot.episodes.text import as_marked
from relshot.methods.base import Method
from relshot.methods.chat import Chat, ChatSettings, Reply, check_endpoint, strip_reasoning

PROMPT = """\
Each class below is a relation between the entity in <e1></e1> and the one in <e2></e2>.

$classes

Which class's relation holds between the two entities of this sentence?

$query

Reply with one of $choices, and nothing else.
"""

_ANSWER = re.compile(r"-?\b(?:\d+|none)\b", re.IGNORECASE)
_BARE = re.compile(r"\W*((final )?answer\W*(is\W*)?)?(class\W*)?(\d+|none)\W*")
_CUE = re.compile(r"\b(class|answer|none)\b")
_BOXED = re.compile(r"\\boxed\s*\{((?:[^{}]|\{[^{}]*\})*)\}")
_LEADING_ANSWER = re.compile(r"\W*((final )?answer\W*(is\W*)?(class\W*)?)?(\d+|none)[^\w:\n]*\n")

# By status: the fraction of replies that may fail, and what to do if more do.
_FAILURE_LIMITS = {
    "truncated": (0.02, "Raise max_tokens; a model that reasons first needs thousands."),
    "empty": (0.02, "Check the model's name, and raise max_tokens if it reasons first."),
    "aborted": (0.02, "Check the server's log."),
    "filtered": (0.5, "Check the endpoint's content filter, and the prompt."),
}


class LlmConfig(ChatSettings):
    prompt: str = ""


class Llm(Method):
    Config = LlmConfig
    address = "url"
    cpu_items = 1000
    block_size = 50

    def __init__(self, config: LlmConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self._template, self._chat = _template(config), Chat(config)
        self._status_counts: Counter[str | None] = Counter()
        self._failed_replies: dict[str, Reply] = {}

    @classmethod
    def resources(cls, config: Any) -> dict[str, str]:
        check_endpoint(config)  # Before a setting is stored anywhere.
        return {"prompt": fingerprint(_template(config).template)}

    @classmethod
    def answers_none(cls, config: Any) -> bool:
        return True

    def predict(self, inputs: Episodes) -> list[list[float] | None]:
        choices, prompts = _choices(inputs), self.prompts(inputs)
        replies = self._chat.ask(prompts, partial(_has_answer, choices=choices))
        answers = [_parse_reply(reply, choices) for reply in replies]
        for prompt, reply, answer in zip(prompts, replies, answers, strict=True):
            status = "complete" if answer else reply.status
            self._status_counts[status] += 1
            if status != "complete":
                self._failed_replies[prompt] = reply
        self._validate_failure_counts()
        for name in {name for reply in replies for name in reply.omitted_settings}:
            message = f"{self.config.model} rejects {name}, so the endpoint's default applies."
            warnings.warn(message, stacklevel=1)
        return [[float(c == one) for c in choices] if one else None for one in answers]

    def describe(self, inputs: Episodes) -> dict[str, Any]:
        has_answer = partial(_has_answer, choices=_choices(inputs))
        replies = [
            reply
            for prompt in self.prompts(inputs)
            if (reply := self._chat.load_cached(prompt, has_answer))
            or (reply := self._failed_replies.get(prompt))
        ]
        details: dict[str, Any] = {
            "prompt_tokens": sum(reply.prompt_tokens for reply in replies),
            "completion_tokens": sum(reply.completion_tokens for reply in replies),
        }
        if omitted := sorted({name for reply in replies for name in reply.omitted_settings}):
            details["omitted_settings"] = omitted
        return details

    def _validate_failure_counts(self) -> None:
        """Raise a `BenchError` if so many replies have failed that the score would measure that."""
        total_count = self._status_counts.total()
        for status, (max_fraction, advice) in _FAILURE_LIMITS.items():
            count = self._status_counts[status]
            # One failure is tolerated, unless it is the only reply and not a filtered prompt.
            min_allowed = int(total_count > 1 or status == "filtered")
            if count > max(min_allowed, max_fraction * total_count):
                raise BenchError(
                    f"{count:,} of {total_count:,} replies from {self.config.model} were {status} "
                    f"and have no answer (max_tokens={self.config.max_tokens}). {advice} "
                    "Failed replies are not cached."
                )

    def prompts(self, episodes: Episodes) -> list[str]:
        sentences = {i: as_marked(episodes.instances[i]) for i in episodes.used}

        def of_class(i: int, c: int) -> str:
            heading = f"Class {c + 1}"
            if episodes.descriptions is not None:
                about = episodes.descriptions[i, c]
                heading += f": {about.name}" + (f" ({about.text})" if about.text else "")
            return "\n".join([heading, *(f"- {sentences[j]}" for j in episodes.support[i, c])])

        return [
            self._template.safe_substitute(
                classes="\n\n".join(of_class(i, c) for c in range(len(support))),
                query=sentences[episodes.query[i]],
                choices=", ".join(_choices(episodes)),
            )
            for i, support in enumerate(episodes.support)
        ]


def _template(config: LlmConfig) -> Template:
    template = Template(read_text(Path(config.prompt)) if config.prompt else PROMPT)
    if missing := sorted({"classes", "query"} - set(template.get_identifiers())):
        raise BenchError(f"The prompt {config.prompt} lacks ${missing[0]}.")
    return template


def _choices(episodes: Episodes) -> list[str]:
    return [str(c + 1) for c in range(episodes.support.shape[1])] + ["none"] * episodes.none


def _has_answer(reply: Reply, choices: list[str]) -> bool:
    return _parse_reply(reply, choices) is not None


def _parse_reply(reply: Reply, choices: list[str]) -> str | None:
    """Return the reply's choice, or None. A truncated reply must start with a complete answer."""
    text = strip_reasoning(reply.text).lower()
    if reply.status == "complete":
        return _parse_text(text, choices)
    if reply.status != "truncated":
        return None
    if _LEADING_ANSWER.match(text):
        return _parse_text(text.rpartition("\n")[0], choices)
    # "1" may be the start of "10".
    matches = [choice for choice in choices if choice.startswith(text.strip())]
    return text.strip() if matches == [text.strip()] else None


def _parse_text(text: str, choices: list[str]) -> str | None:
    """Return the one choice in \\boxed{}; else in lines with only a choice; else in cued lines."""
    lines = text.splitlines()
    answering = (
        _BOXED.findall(text) or list(filter(_BARE.fullmatch, lines)) or filter(_CUE.search, lines)
    )
    named = set(_ANSWER.findall("\n".join(answering)))
    return named.pop() if len(named) == 1 and named <= set(choices) else None
