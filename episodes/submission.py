"""A FewRel submission: a folder of inputs, and a zip with a file of answers for each."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from relshot.episodes.episode_split import UnlabelledEpisodes
from relshot.episodes.errors import BenchError
from relshot.episodes.files import replacing
from relshot.episodes.shapes import Shape

_INPUT = re.compile(r"input-(\d+)-(\d+)(?:-(0?\.\d+))?", re.IGNORECASE)


class Input(NamedTuple):
    path: Path
    shape: Shape

    def checked(self, read: UnlabelledEpisodes) -> UnlabelledEpisodes:
        _, ways, shots = read.episodes.support.shape
        if (ways, shots) != self.shape[:2]:
            raise BenchError(
                f"{self.path} holds {ways}-way {shots}-shot episodes, and its name says "
                f"{self.shape.ways}-way {self.shape.shots}-shot. Rename it."
            )
        return read


def named_shape(path: Path) -> Shape | None:
    """That which a name such as test_wiki_input-5-1-0.15.json gives."""
    match = _INPUT.search(path.stem)
    if not match or path.suffix.lower() != ".json" or path.name.startswith("."):
        return None
    return Shape(int(match[1]), int(match[2]), round(100 * float(match[3] or 0), 3))


def find_inputs(source: Path) -> dict[str, Input]:
    """A folder's inputs, or one file, by the official name of their answers."""
    inputs: dict[str, Input] = {}
    for path in sorted(source.iterdir()) if source.is_dir() else [source]:
        if not (shape := named_shape(path)):
            continue
        rate = f"-{shape.none / 100:g}" if shape.none else ""
        if (name := f"pred-{shape.ways}-{shape.shots}{rate}.json") in inputs:
            raise BenchError(
                f"{inputs[name].path.name} and {path.name} would both be answered in {name}. "
                "Give each data set's inputs a folder of their own."
            )
        inputs[name] = Input(path, shape)
    if not inputs:
        raise BenchError(f"{source} has no file that is named like test_wiki_input-5-1.json.")
    return inputs


def write_submission(answers: Mapping[str, list[int]], path: Path) -> None:
    with replacing(path) as partial, ZipFile(partial, "w") as archive:
        for name, positions in answers.items():
            member = ZipInfo(name)  # Undated, so that equal answers give an equal file.
            member.external_attr = 0o644 << 16
            archive.writestr(member, json.dumps(positions), ZIP_DEFLATED)
