"""New sentences to label from a file of examples: every query meets the same support set."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from scipy.special import softmax

from relshot.episodes.episode_split import UnlabelledEpisodes
from relshot.episodes.errors import BenchError
from relshot.episodes.files import write_text
from relshot.episodes.instances import Corpus, Example
from relshot.episodes.none_rule import Scores
from relshot.episodes.sampler import Episodes
from relshot.episodes.sentences import located
from relshot.episodes.shapes import OTHER_ANSWERS
from relshot.episodes.views import View

MOST_SHOTS = 32


class Labelling(UnlabelledEpisodes):
    """Classes need equal sizes, so a smaller one repeats its examples in turn."""

    def __init__(self, examples: Corpus, queries: Sequence[Example], view: View, none: bool):
        if len(examples.relations) < 2:
            raise BenchError(f"{examples.name} needs examples of at least 2 relations.")
        if not examples.sizes.all():
            relation = examples.relations[examples.sizes.argmin()]
            raise BenchError(
                f"Every example of {relation} in {examples.name} has another label too."
            )
        shown, shots = view.corpus(examples), min(examples.sizes.max(), MOST_SHOTS)
        groups = np.split(examples.by_relation, examples.sizes.cumsum())[:-1]
        support = np.array([np.resize(group, shots) for group in groups])
        about = shown.descriptions
        super().__init__(
            Episodes(
                shown.instances + view.instances([query.instance for query in queries]),
                np.broadcast_to(support, (len(queries), *support.shape)),
                len(examples) + np.arange(len(queries)),
                None if about is None else np.broadcast_to(about, (len(queries), len(about))),
                none,
            )
        )
        unanswered, nothing = OTHER_ANSWERS
        self._queries = queries
        self._labels = [*examples.relations, unanswered, examples.null or nothing]

    def answers(self, predictions: Sequence[Scores]) -> Iterator[dict[str, Any]]:
        """A label's score is the softmax of the method's."""
        shares = softmax(self._table(predictions), 1)
        names = self._labels[:-2] + self._labels[-1:]
        rows = zip(self._queries, self.choices(predictions), shares.tolist(), strict=True)
        for query, choice, row in rows:
            scores = dict(zip(names, row, strict=False))
            yield located(query) | {"label": self._labels[choice], "scores": scores}

    def write(self, predictions: Sequence[Scores], path: Path) -> None:
        lines = (json.dumps(answer, ensure_ascii=False) for answer in self.answers(predictions))
        write_text(path, "".join(f"{line}\n" for line in lines))
