"""The inputs of a model's id, stored by name, to explain why a similar model is not reused."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_json, write_text
from relshot.episodes.places import MODELS
from relshot.harness.configuring import select_relevant_environment
from relshot.harness.jobs import Job
from relshot.harness.opened_files import read_manifest
from relshot.harness.store import CARD, Store

type _Key = dict[str, dict[str, Any]]

_KEY_FILE = "key.json"
_MAX_SHOWN = 6
_HASH_NAMES = {"train": "training data", "dev": "dev data", "start": "starting weights"}
_CODE_HASHES = "method_code", "trainer_code"


def save_model_key(job: Job, directory: Path) -> None:
    write_text(directory / _KEY_FILE, json.dumps(_build_key(job), indent=1) + "\n")


def explain_retraining(job: Job, store: Store) -> str | None:
    """Describe how the most similar stored model of the same method differs, if there is one."""
    key, candidates = _build_key(job), []
    for card_path in store.home.glob(f"{MODELS}/*/{CARD}"):
        with suppress(BenchError, OSError):  # Another process may be deleting it.
            directory = card_path.parent
            stored = _read_key(directory, job)
            if stored.get("method") == key["method"]:
                changed_files = job.setup.file_tracker.find_changed_files(read_manifest(directory))
                differences = _list_differences(stored, key)
                differences += [f"the file {name}" for name in changed_files]
                rank = len(differences), -card_path.stat().st_mtime
                candidates.append((rank, directory.name, differences))
    if not candidates:
        return None
    _, model_id, differences = min(candidates)
    shown = ", ".join(differences[:_MAX_SHOWN]) or "the code"
    if len(differences) > _MAX_SHOWN:
        shown += f" and {len(differences) - _MAX_SHOWN} more"
    return f"Not reusing the model {model_id[:6]}. It differs in: {shown}."


def _build_key(job: Job) -> _Key:
    setup = job.setup
    values = setup.config.flat(incidental=False) | select_relevant_environment(setup.environment)
    hashes = {k: v for k, v in setup.model_hashes.items() if k not in _CODE_HASHES}
    return {
        "method": {"class": setup.method.__name__},
        "values": values | {"seed": job.seed},
        "hashes": hashes | {"labels": setup.task.schema.model_dump_json()},
        "code": setup.training_code.module_hashes,
    }


def _read_key(directory: Path, job: Job) -> _Key:
    if (directory / _KEY_FILE).exists():
        return read_json(directory / _KEY_FILE, dict[str, dict[str, Any]], "a model's key")
    # An earlier release stored only the card, with code hashes of another kind.
    card, key = read_json(directory / CARD, dict[str, Any], "a model's card"), _build_key(job)
    if card.get("method") != job.setup.method_name:
        return {}
    for group, field in (("values", "settings"), ("hashes", "hashes")):
        key[group] |= {k: v for k, v in card.get(field, {}).items() if k in key[group]}
    key["code"] = key["code"] | {"relshot": "an earlier release"}
    return key


def _list_differences(stored: _Key, current: _Key) -> list[str]:
    differences = []
    for group in ("values", "hashes", "code"):
        before, after = stored.get(group, {}), current[group]
        for name in sorted(before.keys() | after.keys()):
            if before.get(name) == after.get(name):
                continue
            if group == "values":
                differences.append(f"{name} (was {before.get(name)}, now {after.get(name)})")
            else:
                subject = f"code of {name}" if group == "code" else _HASH_NAMES.get(name, name)
                differences.append(f"the {subject}")
    return differences
