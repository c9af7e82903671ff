"""Episodes to predict: those of a file, and drawn ones, whose split keeps their answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from relshot.episodes.accuracy import read_positions
from relshot.episodes.errors import BenchError
from relshot.episodes.formats.fewrel import write_answers
from relshot.episodes.instances import Corpus, Floats, Indices
from relshot.episodes.none_rule import Scores
from relshot.episodes.sampler import Episodes, sample_episodes
from relshot.episodes.segment_lengths import segment_lengths
from relshot.episodes.shapes import NONE, UNANSWERED, Shape
from relshot.episodes.sheets import EpisodeSheet
from relshot.episodes.sheets.base import as_digits
from relshot.episodes.task import SUREST, WORST, Score

_BLOCK_SLOTS = 25_000


class UnlabelledEpisodes:
    """A prediction is a score for each class, then any for "none"; or None, for no answer."""

    def __init__(self, episodes: Episodes) -> None:
        self.episodes = episodes
        self._ways: int = episodes.support.shape[1]

    def __len__(self) -> int:
        return len(self.episodes)

    def closed(self) -> UnlabelledEpisodes:
        """As a method meets them that has no rule for none-of-the-above."""
        return UnlabelledEpisodes(replace(self.episodes, none=False))

    def blocks(self, size: int) -> list[Indices]:
        """Episodes with the same query stay together, since only they can repeat a pair."""
        size = max(1, min(size, _BLOCK_SLOTS // self.episodes.support[0].size))
        order = np.argsort(self.episodes.query, kind="stable")
        queries = self.episodes.query[order]
        return np.split(order, np.unique(np.searchsorted(queries, queries[::size]))[1:])

    def inputs(self, items: Indices) -> Episodes:
        return self.episodes[items]

    def check(self, items: Indices, predictions: Sequence[Any]) -> None:
        wanted = self._ways + self.episodes.none
        for item, scores in zip(items, predictions, strict=True):
            numbers = isinstance(scores, list) and all(isinstance(s, int | float) for s in scores)
            if scores is not None and not (numbers and len(scores) == wanted):
                none = ", then one for none-of-the-above" * self.episodes.none
                raise BenchError(
                    f"The method answered episode {item} with {scores!r:.80}. "
                    f"It must give {wanted} scores, one number for each class{none}."
                )

    def answers(self, predictions: Sequence[Scores]) -> Iterator[dict[str, Any]]:
        for choice, scores in zip(self.choices(predictions).tolist(), predictions, strict=True):
            yield {"predicted": choice, "scores": scores}

    def write(self, predictions: Sequence[Scores], path: Path) -> None:
        write_answers(self.choices(predictions).tolist(), path)

    def choices(self, predictions: Sequence[Scores]) -> Indices:
        best = self._table(predictions).argmax(1)
        best[best == self._ways] = NONE
        return np.where([scores is None for scores in predictions], UNANSWERED, best)

    def _table(self, predictions: Sequence[Scores]) -> Floats:
        blank = [0] * (self._ways + self.episodes.none)
        return np.array([scores or blank for scores in predictions], float)


class EpisodeSplit(UnlabelledEpisodes):
    def __init__(self, corpus: Corpus, shape: Shape, count: int, seed: int) -> None:
        self.sample = sample_episodes(corpus, shape.ways, shape.shots, count, seed, shape.none)
        self._shape, self._seed = shape, seed
        super().__init__(replace(self.sample.episodes, none=bool(shape.none)))

    @property
    def fingerprint(self) -> str:
        return self.sample.fingerprint

    @property
    def layout(self) -> str:
        return f"{self.sample.corpus.fingerprint} {self.sample.corpus.view}"

    def score(self, predictions: Sequence[Scores]) -> Score:
        corpus, score = self.sample.corpus, self.sheet(predictions).score()
        score.details["duplicates_left_out"] = corpus.duplicates
        score.details["conflicts_left_out"] = corpus.conflicts
        score.details["segment_lengths"] = segment_lengths(corpus.instances)
        return score

    def sheet(self, predictions: Sequence[Scores]) -> EpisodeSheet:
        return self._sheet(self.choices(predictions))

    def read_sheet(self, path: Path | None) -> EpisodeSheet:
        """Of as many of the first episodes as the file answers."""
        return self._sheet(read_positions(path, self._shape) if path else 0 * self.sample.query)

    def records(
        self, predictions: Sequence[Scores], attention: Callable[[Episodes], Any]
    ) -> Iterator[dict[str, Any]]:
        """The worst errors and the surest successes also have their sentences."""
        sample = self.sample
        columns = {
            "relations": np.array(sample.corpus.relations, object)[sample.classes],
            "support": sample.support,
            "query": sample.query,
            "gold": sample.answers,
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        shown = self._shown(self._table(predictions), self.choices(predictions), attention)
        for i, (row, answer) in enumerate(zip(rows, self.answers(predictions), strict=True)):
            yield dict(zip(columns, row, strict=True)) | answer | shown.get(i, {})

    def _sheet(self, choices: Indices) -> EpisodeSheet:
        corpus = self.sample.corpus
        return EpisodeSheet(
            items=corpus.fingerprint,
            n=len(choices),
            **self._shape._asdict(),
            seed=self._seed,
            relations=dict(zip(corpus.relations, corpus.sizes.tolist(), strict=True)),
            nulls=corpus.nulls,
            twins=",".join(" ".join(map(str, group)) for group in corpus.twins),
            predicted=as_digits(choices % (self._ways + 2)),
        )

    def _shown(
        self, scores: Floats, choices: Indices, attention: Callable[[Episodes], Any]
    ) -> dict[int, dict[str, Any]]:
        episodes, answers = self.episodes, self.sample.answers
        right = np.arange(scores.shape[1]) == answers[:, None] % scores.shape[1]
        margin = scores[right] - np.where(right, -np.inf, scores).max(1)
        order = np.argsort(margin, kind="stable")
        wrong = (choices != answers)[order]
        picked = np.concatenate(
            [
                ranked[np.sort(np.unique(episodes.query[ranked], return_index=True)[1])[:count]]
                for ranked, count in ((order[wrong], WORST), (order[~wrong][::-1], SUREST))
            ]
        )
        weights = attention(episodes[picked])

        def pair(number: int, position: int) -> dict[str, Any]:
            i = picked[number]
            sides = {"support": episodes.support[i, position, 0], "query": episodes.query[i]}
            return {"position": position} | {
                side: episodes.instances[instance].as_json()
                | ({"attention": weights[number][position][s]} if weights else {})
                for s, (side, instance) in enumerate(sides.items())
            }

        def classes(i: int) -> list[int]:
            """The right one, if there is one, and the one that scored best."""
            both = int(answers[i]), int(scores[i, : self._ways].argmax())
            return [position for position in dict.fromkeys(both) if position != NONE]

        return {
            i: {"margin": margin[i].item(), "pairs": [pair(n, p) for p in classes(i)]}
            for n, i in enumerate(picked.tolist())
        }
