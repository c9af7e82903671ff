"""A model's outputs on a few inputs, stored with its run, to detect that it has changed since."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from itertools import cycle
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from relshot.episodes.descriptions import Description
from relshot.episodes.documents import Text
from relshot.episodes.extras import Extra
from relshot.episodes.files import read_json
from relshot.episodes.instances import Instance, Span
from relshot.episodes.sampler import Episodes
from relshot.episodes.text import TAG, TextTokens, as_text, from_marked
from relshot.harness.evaluation import Predicted, plain, predict_inputs
from relshot.harness.jobs import Job
from relshot.harness.seeding import seed_generators
from relshot.harness.spot_check import SpotCheck
from relshot.leaderboards.result import Versioned
from relshot.leaderboards.runs import Run

REFERENCE_OUTPUTS = "reference_outputs.json"
MAX_EVALUATED_ITEMS = 64

_MAX_EVALUATED_SENTENCES = 300
_MAX_BUNDLED_ITEMS = 4
_BUNDLED_SENTENCES = (
    "In 1987, <e1>Marta Ruíz</e1> founded <e2>ACME Corp.</e2>, the largest employer in 北京.",
    "The <e2>kettle</e2>'s <e1>lid</e1> is made of steel and weighs 0.25kg.",
    "<e1>锂电池</e1>包括<e2>正极材料</e2>和外壳。",
    "<e1>Aspirin</e1> (taken twice a day) caused a mild <e2>headache</e2> in 3% of the patients.",
    "<e1>Lake Orta</e1> lies in northern <e2>Italy</e2>, west of Milan.",
    "A <e1>letter</e1> from the mayor was put into the <e2>drawer</e2>!",
    "<e2>Jonas Berg</e2> wrote and directed the film <e1>Winter Road</e1>.",
)


class _StoredInput(BaseModel):
    """An `Instance`, whose `spans` are its head and tail, or a `Text`, whose are its words."""

    tokens: list[str] | None
    text: str | None
    spans: list[tuple[int, int]]
    extra: dict[str, Any]

    @classmethod
    def from_input(cls, item: Instance | Text) -> Self:
        extra = plain(item.extra)
        if isinstance(item, Text):
            return cls(tokens=None, text=item.string, spans=list(item.words), extra=extra)
        text, spans = getattr(item.tokens, "text", None), [item.head, item.tail]
        return cls(tokens=list(item.tokens), text=text, spans=list(spans), extra=extra)

    def build_input(self) -> Any:
        spans, extra = tuple(Span(*span) for span in self.spans), Extra(self.extra)
        if self.tokens is None:
            return Text(self.text or "", spans, extra)
        tokens = TextTokens.from_text(self.tokens, self.text) if self.text else tuple(self.tokens)
        return Instance(tokens, spans[0], spans[1], extra)


class ReferenceBatch(BaseModel):
    """Inputs of any kind of task, and the predictions for them. Episodes have a `query`."""

    items: list[_StoredInput]
    outputs: list[Any]
    support: list[list[list[int]]] = []
    query: list[int] = []
    descriptions: list[list[tuple[str, str]]] | None = None
    has_nota: bool = False

    @classmethod
    def from_inputs(cls, inputs: Any, outputs: Sequence[Any]) -> Self:
        if not isinstance(inputs, Episodes):
            return cls(items=list(map(_StoredInput.from_input, inputs)), outputs=list(outputs))
        episodes, rows = inputs.compact(), inputs.descriptions
        return cls(
            items=list(map(_StoredInput.from_input, episodes.instances)),
            outputs=list(outputs),
            support=episodes.support.tolist(),
            query=episodes.query.tolist(),
            descriptions=None if rows is None else [list(map(astuple, row)) for row in rows],
            has_nota=episodes.none,
        )

    def build_inputs(self) -> Any:
        items = [item.build_input() for item in self.items]
        if not self.query:
            return items
        rows = [[Description(*pair) for pair in row] for row in self.descriptions or ()]
        descriptions = np.array(rows, object) if rows else None
        support, query = np.array(self.support), np.array(self.query)
        return Episodes(items, support, query, descriptions, self.has_nota)


class ReferenceOutputs(Versioned):
    user_code_hash: str
    """Unlike `method_code` among a result's hashes, it outlasts an upgrade of relshot."""
    bundled: ReferenceBatch | None = None
    """Predicted in one call by a fresh method, with the generators seeded by the run's seed."""
    evaluated: ReferenceBatch | None = None
    """A sample of the evaluation, unless its predictions differ in another call."""
    none_rule: tuple[list[float], float, float] | None = None
    """The fields of the `NoneRule`. Fitting it again would need the run's evaluated texts."""


def read_reference_outputs(run: Run) -> ReferenceOutputs | None:
    path = run.folder / REFERENCE_OUTPUTS
    return read_json(path, ReferenceOutputs, "a run's reference outputs") if path.exists() else None


def save_reference_outputs(
    job: Job, check: SpotCheck, predicted: Predicted, directory: Path
) -> None:
    setup, split = job.setup, job.setup.split
    predictions, seconds, rule = predicted
    references = ReferenceOutputs(
        user_code_hash=setup.method_code.compute_hash(user_code_only=True),
        none_rule=(rule.weights.tolist(), rule.bias, rule.spread) if rule else None,
    )
    sample = check.sample[: get_sample_size(split.inputs(np.arange(1)))]
    inputs = split.inputs(np.array(sample or [0]))
    outputs = [predictions[item] for item in sample]
    if setup.calibration:
        inputs, outputs = replace(inputs, none=False), [scores[:-1] for scores in outputs]
    is_storable = isinstance(inputs, Episodes) or isinstance(inputs[0], Instance | Text)
    if is_storable and sample and not setup.method.address:  # An endpoint may charge for requests.
        if check.is_reproducible:
            references.evaluated = ReferenceBatch.from_inputs(inputs, outputs)
        affordable_count = int(check.budget_seconds * len(split) / max(seconds, 1e-9))
        count = min(max(affordable_count, 1), _MAX_BUNDLED_ITEMS, len(sample))
        bundled = ReferenceBatch.from_inputs(_substitute_bundled_texts(inputs, count), [])
        with suppress(Exception):  # A method may know only the texts of its own data.
            method = check.get_fresh_method()
            seed_generators(job.seed)
            bundled.outputs = predict_inputs(method, bundled.build_inputs())
            references.bundled = bundled
    references.save(directory / REFERENCE_OUTPUTS)


def get_sample_size(inputs: Any) -> int:
    """Return how many evaluated items like `inputs` serve as a reference."""
    if isinstance(inputs, Episodes):
        sentence_count = inputs.support[0].size + 1
        return min(max(_MAX_EVALUATED_SENTENCES // sentence_count, 4), MAX_EVALUATED_ITEMS)
    return MAX_EVALUATED_ITEMS


def _substitute_bundled_texts(inputs: Any, count: int) -> Any:
    """Return the first `count` inputs with bundled texts, and their own shapes and fields."""
    if isinstance(inputs, Episodes):
        episodes = inputs[np.arange(count)].compact()
        instances = _substitute_bundled_texts(episodes.instances, len(episodes.instances))
        return replace(episodes, instances=instances)
    return [
        (as_text(TAG.sub("", marked)) if isinstance(item, Text) else from_marked(marked))._replace(
            extra=item.extra
        )
        for item, marked in zip(inputs[:count], cycle(_BUNDLED_SENTENCES))
    ]
