"""FewRel's leaderboard input: a list of episodes, each with its sentences written out."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from pydantic import InstanceOf

from relshot.episodes.errors import BenchError
from relshot.episodes.extras import pick
from relshot.episodes.files import first_fault, read_json, replacing, without_collection
from relshot.episodes.formats.fewrel import RECORD, to_instance, to_record
from relshot.episodes.instances import Instance
from relshot.episodes.sampler import Episodes, Sample

_EXPECTED = (
    f'a list of {{"meta_train": N lists of K instances, "meta_test": one}}, each {RECORD}. '
    "To label plain sentences, give bench predict --examples"
)


class _Read(NamedTuple):
    """A distinct record: its number, or what is wrong with it."""

    number: int
    fault: str = ""


class _Episode(TypedDict):
    meta_train: list[list[InstanceOf[_Read]]]
    meta_test: InstanceOf[_Read]
    relation: NotRequired[list[str]]


@without_collection()
def read_episodes(path: Path, fields: Sequence[str] = ()) -> tuple[Episodes, list[list[str]]]:
    """The episodes, and the names of each one's relations where the file has them.

    A file repeats each sentence many times, so a record is checked and kept only once.
    """
    seen: dict[object, _Read] = {}
    instances: list[Instance] = []

    def once(record: dict[str, Any]) -> Any:
        if not isinstance(record.get("tokens"), list):
            return record
        rest = repr([record.get(name) for name in ("h", "t", "text", *fields)])
        try:
            key = "\0".join(record["tokens"]), rest
        except TypeError:
            return _Read(0, "its tokens must be strings")
        if key not in seen:
            try:
                instances.append(to_instance(record)._replace(extra=pick(record, fields)))
                seen[key] = _Read(len(instances) - 1)
            except ValueError as error:
                seen[key] = _Read(0, first_fault(error))
        return seen[key]

    episodes = read_json(path, list[_Episode], _EXPECTED, convert=once)
    ways, shots = _shape(path, episodes)
    rows = [[e["meta_test"], *(read for row in e["meta_train"] for read in row)] for e in episodes]
    for i, row in enumerate(rows):
        for fault in (read.fault for read in row if read.fault):
            raise BenchError(f"{path}, at [{i}]: an instance is faulty: {fault}.")

    # In a corpus's order, so that a method meets the batches of a run on the same episodes.
    distinct = sorted(dict.fromkeys(instances), key=lambda instance: instance.digest)
    place = {instance: i for i, instance in enumerate(distinct)}
    table = np.array([place[i] for i in instances])[[[read.number for read in r] for r in rows]]
    support = table[:, 1:].reshape(-1, ways, shots)
    return Episodes(distinct, support, table[:, 0]), [e.get("relation", []) for e in episodes]


def write_episodes(sample: Sample, path: Path) -> None:
    """An episode to a line. A record is serialised once."""
    corpus = sample.corpus
    texts = [json.dumps(to_record(record)) for record in corpus.records]
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        for i in range(len(sample)):
            shots = (", ".join(texts[j] for j in row) for row in sample.support[i].tolist())
            names = json.dumps([corpus.relations[j] for j in sample.classes[i]])
            file.write(
                f'{"," if i else "["}\n{{"meta_train": [[{"], [".join(shots)}]], '
                f'"meta_test": {texts[sample.query[i]]}, "relation": {names}}}'
            )
        file.write("\n]\n")


def _shape(path: Path, episodes: Sequence[_Episode]) -> tuple[int, int]:
    first = episodes[0]["meta_train"] if episodes else []
    if len(first) < 2 or not first[0]:
        raise BenchError(f"{path} has no episode of 2 or more classes. Expected {_EXPECTED}.")
    ways, shots = len(first), len(first[0])
    for i, episode in enumerate(episodes):
        sizes = [len(row) for row in episode["meta_train"]]
        if sizes != [shots] * ways or len(episode.get("relation", [])) not in (0, ways):
            raise BenchError(f"{path}, at [{i}]: not a {ways}-way {shots}-shot episode.")
    return ways, shots
