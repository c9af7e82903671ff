"""How a public file is found, checked or downloaded."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

lazy import pooch

from relshot.episodes.errors import BenchError
from relshot.episodes.files import replacing
from relshot.episodes.hashing import file_fingerprint
from relshot.episodes.places import DOWNLOADS, bench_home, data_dir

HOSTS = {
    "github": "https://raw.githubusercontent.com/",
    "stanford": "https://downloads.cs.stanford.edu/",
}
_CHECKSUMS = Path(__file__).with_name("data.sha256").read_text(encoding="ascii").split()
SHA256 = dict(zip(_CHECKSUMS[1::2], _CHECKSUMS[::2], strict=True))
"""Of each official file, by its path within BENCH_DATA_DIR."""


class Located(NamedTuple):
    path: Path
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Origin:
    """The files of a public data set, pinned by their checksums."""

    folder: str
    """Where a user keeps them, within BENCH_DATA_DIR."""
    address: str
    demo: str
    """The options with which a run needs none of these files."""
    archive: tuple[str, str] | None = None
    """The zip file at `address` that holds the files, and their folder within it."""
    host: str = "github"

    def locate(self, file: str) -> Located:
        """The user's copy, which is marked if it differs; or else a checked download."""
        own = data_dir() / self.folder / file
        if not own.is_file():
            return Located(self._extract(file, *self.archive) if self.archive else self._get(file))
        official = file_fingerprint(own) == self._sha256(file)
        return Located(own, () if official else (f"unofficial copy of {own.name}",))

    def _sha256(self, file: str) -> str:
        return SHA256[f"{self.folder}/{file}"]

    @property
    def _downloads(self) -> Path:
        """Apart from the user's folder, which may be shared or read-only."""
        return bench_home() / DOWNLOADS / self.folder

    def _extract(self, file: str, archive: str, inner: str) -> Path:
        path = self._downloads / file
        if not path.is_file() or file_fingerprint(path) != self._sha256(file):
            with ZipFile(self._get(archive)) as zipped, replacing(path) as partial:
                partial.write_bytes(zipped.read(posixpath.join(inner, file)))
        return path

    def _get(self, file: str) -> Path:
        url = f"{HOSTS[self.host]}{self.address}/{file}"
        try:
            return Path(pooch.retrieve(url, self._sha256(file), file, self._downloads))
        except (OSError, ValueError) as error:
            wrong = isinstance(error, ValueError) and not isinstance(error, OSError)
            cause = "its checksum is wrong" if wrong else type(error).__name__
            what = f"its {posixpath.join(self.archive[1], '*')}" if self.archive else "the file"
            raise BenchError(
                f"Could not download {url} ({cause}). Put {what} in {data_dir() / self.folder} "
                f"(BENCH_DATA_DIR sets that folder's parent), or try {self.demo}, which "
                "needs no such file."
            ) from None


def is_official_file(path: Path) -> bool:
    """Return whether `path` is a byte-identical copy of a file of a public benchmark."""
    return path.is_file() and file_fingerprint(path) in SHA256.values()
