"""The files that a method opened, as dependencies of its model and its result.

They are known only afterwards. So they are stored with their hashes in a manifest, which is
checked against the file system before anything is reused.
"""

import json
import os
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from relshot.episodes.files import read_json, write_text
from relshot.episodes.places import MODELS, REPLIES, RUNS, bench_home
from relshot.harness.sources import CodeDependencies
from relshot.methods.base import Method
from relshot.methods.file_access import (
    CHANGED,
    FileAccess,
    compute_digest,
    is_library_path,
    listeners,
    module_records,
)

type Manifest = dict[str, str]
"""A digest for each path. A directory listing ends with `/`. A path starts with `{method}/` if it
is relative to the method's source file; any other relative one is in the working directory."""

MANIFEST = "files.json"
_JOURNAL = "files.jsonl"
_METHOD_DIRECTORY = "{method}/"
_OWN_PACKAGES = [
    Path(__file__).parents[1] / name for name in ("episodes", "methods", "harness", "leaderboards")
]
_WORKING_DIRECTORY_CALLS = {"resolve", "absolute", "abspath", "realpath", "cwd", "getcwd"}
_NATIVE_SUFFIXES = (
    ".arrow", ".bin", ".feather", ".ftz", ".gguf", ".h5", ".hdf5", ".model", ".onnx", ".parquet",
    ".safetensors", "tokenizer.json",
)  # fmt: skip
"""Native code opens such files unobserved, so a string literal that names one counts as a read."""
_PARQUET_READERS = {"ParquetDataset", "read_parquet", "read_table", "scan_parquet"}
_PROCESS_POOLS = {"Parallel", "Pool", "ProcessPoolExecutor"}


class FileTracker:
    """Builds and checks the manifests of one method with one configuration."""

    def __init__(self, method: type[Method], config: Any, code: CodeDependencies) -> None:
        self._code = code
        source = code.user_modules.get(method.__module__)
        self._method_directory = source.absolute().parent if source else Path.cwd()
        self._source_files = {path.absolute() for path in code.user_modules.values()}
        self.written_paths: set[Path] = set()
        """The paths that the method has opened for writing so far."""
        self._encoder = str(getattr(config, "encoder", None) or "")
        # `method_hashes` covers the encoder, and the files that settings name.
        self._setting_values = {v for v in config.flat().values() if isinstance(v, str)}
        covered = [Path(value) for value in self._setting_values if os.path.isfile(value)]
        covered += [Path(self._encoder).expanduser()] if self._encoder else []
        covered += [bench_home() / name for name in (RUNS, MODELS, REPLIES)]
        self._ignored_paths = [path.absolute() for path in covered]

    def find_changed_files(self, manifest: Mapping[str, str]) -> list[str]:
        """List the paths whose content differs from the manifest's."""
        return [
            name
            for name, digest in manifest.items()
            if digest != compute_digest(self._resolve_name(name), is_listing=name.endswith("/"))
        ]

    def discard_stale_work(self, directory: Path) -> None:
        """Delete an interrupted run's `directory` if a file that it read has changed."""
        if self.find_changed_files(_read_journal(directory)):
            shutil.rmtree(directory)

    @contextmanager
    def record_files(
        self, directories: Sequence[Path] = (), known_files: Manifest | None = None
    ) -> Iterator[Manifest]:
        """Yield a manifest that is filled when the block ends.

        Args:
            directories: Hold resumable work. Each gets a journal of the reads so far.
            known_files: Dependencies that the work has already, such as its model's.
        """
        manifest = dict(known_files or {})
        if not self._code.has_user_code:  # Built-in methods declare their files in `resources`.
            yield manifest
            return
        for directory in directories:
            manifest = _read_journal(directory) | manifest
        reads: dict[tuple[str, str, object], FileAccess] = {}
        writes: dict[Path, FileAccess] = {}
        thread = threading.current_thread()

        def append_to_journals(entries: Mapping[str, str | None]) -> None:
            for directory in directories if entries else ():
                directory.mkdir(parents=True, exist_ok=True)
                with (directory / _JOURNAL).open("a", encoding="utf-8") as journal:
                    journal.write(f"{json.dumps(entries)}\n")

        def record_access(access: FileAccess) -> None:
            if threading.current_thread() is threading.main_thread() is not thread:
                return
            if access.kind == "write":
                self.written_paths.add(access.absolute_path)
                if writes.setdefault(access.absolute_path, access) is access:
                    append_to_journals(dict.fromkeys(self._get_names(access)))
            elif reads.setdefault((access.kind, access.path, access.signature), access) is access:
                if access.absolute_path not in writes:
                    append_to_journals(self._build_entries(access))
            elif access.kind != "list":  # The same content again, which need not be hashed twice.
                with suppress(KeyError):
                    first = reads[access.kind, access.path, access.signature]
                    vars(access)["digest"] = vars(first)["digest"]

        append_to_journals(manifest)
        for access in self._list_earlier_accesses():
            append_to_journals(self._build_entries(access))
        for access in self._list_unobserved_reads():
            record_access(access)
        listeners.append(record_access)
        try:
            yield manifest
        finally:
            listeners.remove(record_access)
            outputs = {path for path, access in writes.items() if access.has_changed}
            outputs |= {path for path, a in writes.items() if a.signature is None}
            accesses = [*self._list_earlier_accesses(), *reads.values()]
            for access in accesses:
                access.is_output |= access.absolute_path in outputs
        for path in outputs:
            for name in self._get_names(writes[path]):
                manifest.pop(name, None)
        for access in accesses:
            for name, digest in self._build_entries(access).items():
                manifest[name] = digest if manifest.get(name, digest) == digest else CHANGED

    def _list_earlier_accesses(self) -> list[FileAccess]:
        accesses, visited = list(self._code.list_file_accesses()), set(self._source_files)
        for access in accesses:  # It grows by the accesses of dynamically imported modules.
            if access.kind == "import" and access.absolute_path not in visited:
                visited.add(access.absolute_path)
                if record := module_records.get(access.path):
                    accesses += record.accesses.values()
        return accesses

    def _list_unobserved_reads(self) -> Iterator[FileAccess]:
        """Guess from string literals which files native code or a process pool opens."""
        strings, identifiers = self._code.user_strings, self._code.user_identifiers
        roots = [Path(), *[self._method_directory] * ("__file__" in identifiers)]
        named = {root / string for root in roots for string in strings | self._setting_values}
        directories = {*roots, *filter(os.path.isdir, named)}
        suffixes = "" if identifiers & _PROCESS_POOLS else _NATIVE_SUFFIXES
        names = {string for string in strings if string.endswith(suffixes)}
        names |= {name.lstrip("/") for name in names}  # The end of f"{directory}/name".
        paths = {d / name for d in directories for name in names if os.path.isfile(d / name)}
        if identifiers & _PARQUET_READERS:  # These also take a directory of parts.
            for directory in directories - {*roots, *(path.parent for path in paths)}:
                if parts := list(directory.glob("*.parquet")):
                    paths.update(parts)
                    yield FileAccess.create("list", str(directory))
        for path in sorted(paths):
            yield FileAccess.create("read", str(path))

    def _build_entries(self, access: FileAccess) -> Manifest:
        return {name: access.digest for name in self._get_names(access) if not access.is_output}

    def _get_names(self, access: FileAccess) -> list[str]:
        """Name each location that the same code could read when it runs from elsewhere."""
        path, identifiers = access.absolute_path, self._code.user_identifiers
        if self._is_ignored(access):
            return []
        names = [access.path]
        if Path(access.path).is_absolute():
            directory = self._method_directory
            if "__file__" in identifiers or access.kind == "import":
                relative_name = _METHOD_DIRECTORY + os.path.relpath(path, directory)
                names = [relative_name, *([] if path.is_relative_to(directory) else names)]
            if identifiers & _WORKING_DIRECTORY_CALLS and path.is_relative_to(Path.cwd()):
                is_located_by_source = "__file__" in identifiers and len(names) == 1
                names += [] if is_located_by_source else [os.path.relpath(path)]
        return [name.rstrip("/") + ("/" if access.kind == "list" else "") for name in names]

    def _is_ignored(self, access: FileAccess) -> bool:
        path = access.absolute_path
        if access.kind == "import":
            return path in self._source_files or any(map(path.is_relative_to, _OWN_PACKAGES))
        if repository := next((p for p in path.parts if p.startswith("models--")), None):
            # In Hugging Face's cache, the reference to a commit determines all other files.
            return "refs" not in path.parts or repository[8:] == self._encoder.replace("/", "--")
        return is_library_path(str(path)) or any(map(path.is_relative_to, self._ignored_paths))

    def _resolve_name(self, name: str) -> Path:
        if name.startswith(_METHOD_DIRECTORY):
            return self._method_directory / name.removeprefix(_METHOD_DIRECTORY)
        return Path(name)


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest of a run or a model. It is empty if the method opened no file."""
    path = directory / MANIFEST
    return read_json(path, dict[str, str], "a hash for each path") if path.exists() else {}


def write_manifest(directory: Path, manifest: Manifest) -> None:
    if manifest:
        write_text(directory / MANIFEST, json.dumps(manifest, indent=1, sort_keys=True) + "\n")
    else:
        (directory / MANIFEST).unlink(missing_ok=True)


def _read_journal(directory: Path) -> Manifest:
    """Merge the journal's lines. A null marks a file that the method went on to write."""
    entries: dict[str, str | None] = {}
    with suppress(FileNotFoundError):
        for line in (directory / _JOURNAL).read_text(encoding="utf-8").splitlines():
            with suppress(ValueError):  # A killed process can leave an incomplete line.
                entries |= json.loads(line)
    return {name: digest for name, digest in entries.items() if digest}
