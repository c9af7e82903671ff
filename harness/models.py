"""Getting a job's model: trained now, or as it was trained before."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from relshot.episodes.files import read_json, replacing, write_text
from relshot.episodes.hashing import fingerprint
from relshot.harness.checkpoints import Damaged, load_checkpoint, load_matching, save_checkpoint
from relshot.harness.display import Display
from relshot.harness.hardware import memory_advice
from relshot.harness.jobs import Job
from relshot.harness.loaded_model import LoadedModel
from relshot.harness.model_key import explain_retraining, save_model_key
from relshot.harness.opened_files import read_manifest, write_manifest
from relshot.harness.starting import check_fit
from relshot.harness.store import BEST, CARD, Store, derive_id
from relshot.harness.trainer import History, Trainer
from relshot.leaderboards.result import Versioned
from relshot.leaderboards.runs import TRAINED, WEIGHTS
from relshot.methods.trainable import Trainable


class Card(Versioned):
    """What it takes to build the model that the weights beside it fit. Written last."""

    method: str
    settings: dict[str, Any]
    labels: dict[str, Any]
    hashes: dict[str, str]
    history: History


def build(job: Job) -> Trainable:
    """The untrained model."""
    setup = job.setup
    method = cast(Trainable, job.construct())
    if setup.start:
        check_fit(setup, load_matching(setup.start.weights(), method), len(method.state_dict()))
    return method.to(setup.device).eval()


def is_trained(job: Job, store: Store) -> bool:
    return store.find_model(job.model_id, job.setup.file_tracker) is not None


@memory_advice()
def load_or_train_model(
    job: Job, store: Store, display: Display, staging_directory: Path | None = None
) -> LoadedModel:
    """Return the job's model, ready to predict.

    Given a `staging_directory`, it is trained there, whatever is stored, and is not published.
    """
    if not job.setup.training:
        with job.setup.file_tracker.record_files() as manifest:
            method = rebuild_model(job, None)
        return LoadedModel(job, method, manifest, build=rebuild_model)
    with store.lock(job.model_id):
        stored = (
            None if staging_directory else store.find_model(job.model_id, job.setup.file_tracker)
        )
        if stored:
            display.say(f"Reusing the trained model {stored.name}.")
            with _discard_if_corrupt(stored):
                return _load_model(job, stored)
        elif not staging_directory and (explanation := explain_retraining(job, store)):
            display.say(explanation)
        directory = staging_directory or store.model_folder(job.model_id)
        model = None
        with _discard_if_corrupt(directory):
            model = _train_model(job, directory, display)
        model = model or _train_model(job, directory, display)
        if not staging_directory:
            model.publish(store)
        return model


def rebuild_model(job: Job, weights: Path | None) -> Trainable:
    """Build a new instance that is ready to predict, from the trained `weights` if given."""
    method = build(job)
    if weights:
        load_checkpoint(weights, method)
    method.after_training()
    return method


@contextmanager
def _discard_if_corrupt(directory: Path) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        warnings.warn(f"{error.cause} Training starts again.", stacklevel=1)
        shutil.rmtree(directory)


def _load_model(job: Job, directory: Path) -> LoadedModel:
    with job.setup.file_tracker.record_files(known_files=read_manifest(directory)) as manifest:
        method = rebuild_model(job, directory / BEST)
    card = read_json(directory / CARD, Card, "a model's card; use --force to train again")
    return LoadedModel(
        job, method, manifest, card.history, directory.name, directory, rebuild_model
    )


def _train_model(job: Job, directory: Path, display: Display) -> LoadedModel:
    setup = job.setup
    assert setup.dev
    setup.file_tracker.discard_stale_work(directory)
    with setup.file_tracker.record_files([directory]) as manifest:
        method = build(job)
        history = trainer_for(job, method).fit(setup.dev, directory, display)
        method.after_training()
    write_manifest(directory, manifest)
    save_model_key(job, directory)
    Card(
        method=setup.method_name,
        settings=setup.config.flat(),
        labels=setup.task.schema.model_dump(),
        hashes=setup.model_hashes,
        history=history,
    ).save(directory / CARD)
    model_id = derive_id(job.model_id, manifest)
    return LoadedModel(job, method, manifest, history, model_id, directory, rebuild_model)


def trainer_for(job: Job, method: Trainable) -> Trainer:
    setup = job.setup
    assert setup.training
    start = setup.start.weights() if setup.start else None
    precision = setup.environment["precision"]
    return Trainer(method, setup.training, job.seed, setup.device, precision, start)


def attach_weights(job: Job, model: LoadedModel, directory: Path) -> None:
    """Put the weights in the run's folder, so that it can be copied. A link takes no space."""
    setup = job.setup
    texts = set(map(fingerprint, setup.training.texts if setup.training else ()))
    texts |= setup.start.trained_texts() if setup.start else set()
    write_text(directory / TRAINED, "\n".join(sorted(texts)))
    with replacing(directory / WEIGHTS) as partial:
        with suppress(OSError):  # The file system may have no hard links.
            if model.directory:
                partial.hardlink_to(model.directory / BEST)
        if not partial.exists():
            save_checkpoint(partial, cast(Trainable, model.method))
