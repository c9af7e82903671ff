"""Doing jobs: a model for each, its evaluation, and the result on disk and in MLflow."""

import shutil
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from uuid import uuid4

from relshot.episodes.errors import BenchError
from relshot.episodes.hashing import fingerprint
from relshot.episodes.task import Score, every_input
from relshot.harness import tracking
from relshot.harness.display import Display
from relshot.harness.evaluation import (
    Predicted,
    copy_inputs,
    plain,
    predict,
    predict_in_step,
    reject_system_exit,
)
from relshot.harness.jobs import Job
from relshot.harness.loaded_model import LoadedModel
from relshot.harness.opened_files import Manifest, write_manifest
from relshot.harness.reference_outputs import save_reference_outputs
from relshot.harness.spot_check import ItemDependenceError, SpotCheck
from relshot.harness.store import BLOCKS, OPENED_FILES, Store, derive_id
from relshot.leaderboards.arguments import Arguments
from relshot.leaderboards.result import Result, Seconds, summarise_folds, summarise_seeds
from relshot.leaderboards.runs import RESULT
from relshot.methods.registry import source_of
lazy from relshot.harness.estimate import estimate_seconds
lazy from relshot.harness.models import attach_weights, load_or_train_model

_LONG_RUN_MINUTES = 120


@dataclass
class Worker:
    store: Store
    display: Display
    force: bool = False
    """Whether to train and evaluate again, whatever is stored. Such a worker must be closed."""
    _loaded: tuple[object, LoadedModel] | None = None
    _tracking: bool = True
    _published_ids: set[str] = field(default_factory=set)
    _staging_directories: dict[Path, Path] = field(default_factory=dict)
    _cleanup: ExitStack = field(default_factory=ExitStack)

    def announce(self, jobs: Sequence[Job]) -> None:
        setup, say = jobs[0].setup, self.display.say
        pending = [job for job in jobs if not self._find_result(job)]
        if len(pending) < len(jobs):
            say(f"Reusing {len(jobs) - len(pending)} of {len(jobs)} results.")
        if not pending or self.display.quiet:
            return
        say(f"{setup.method_name}, preset {setup.preset}, on {setup.device}.")
        if "paper" in setup.method.presets and (departures := setup.departures("paper")):
            changes = (f"{key}={ours} ({paper})" for key, (ours, paper) in departures.items())
            say(f"Departures from the paper (its values in brackets): {', '.join(changes)}.")
        if setup.method.trains:
            # A forced run trains everything, as it would in an empty store.
            store = Store(self.store.home / uuid4().hex) if self.force else self.store
            with reject_system_exit(setup.method_name), setup.file_tracker.record_files():
                minutes = estimate_seconds(pending, store) / 60
            say(f"Estimated time: {minutes:,.1f} min.")
            if minutes >= _LONG_RUN_MINUTES and setup.preset != "quick":
                say("--preset quick trains a smaller model on a short schedule.")

    def finish(self, job: Job, others: Sequence[Job] = ()) -> Result:
        """Those of `others` that can share its work get their predictions along with it."""
        circle = {one.id: one for one in [job, *others] if one.circle == job.circle}
        pending = [one for one in circle.values() if not self._find_result(one)]
        with reject_system_exit(job.setup.method_name):
            if len(pending) > 1 and pending[0] is job:
                self._predict_together(pending)
            with self.store.lock(job.id):
                return self._find_result(job) or self._evaluate(job)

    def keep(self, result: Result, name: str | None) -> Result:
        """Store the result under its latest name, and see that MLflow has it."""
        stored = self.store.finished(result.id)
        if stored and (stored.created == result.created or not result.members):
            result = stored
        result = result.model_copy(update={"name": name or (stored or result).name})
        if result != stored:
            self.store.save(result)
        tracking.postpone(self.store, result)
        try:
            if self._tracking:
                tracking.catch_up(self.store)
        except BenchError as error:
            self._tracking = False  # Each further try would wait as long.
            advice = "The result is safe; the next run with this MLFLOW_TRACKING_URI logs it."
            warnings.warn(f"{error} {advice}", stacklevel=1)
        return result

    def close(self) -> None:
        """Delete what a forced run has left unpublished."""
        self._cleanup.close()

    def _find_result(self, job: Job) -> Result | None:
        if self.force and job.id not in self._published_ids:
            return None
        return self.store.find_result(job.id, job.setup.file_tracker)

    def _get_staging_directory(self, directory: Path) -> Path | None:
        """Return where a forced run builds the replacement of `directory`; else None."""
        if not self.force or directory.name in self._published_ids:
            return None
        if directory not in self._staging_directories:
            staging = directory.with_name(fingerprint(uuid4().hex))
            self._cleanup.enter_context(self.store.lock(staging.name))
            self._cleanup.callback(shutil.rmtree, staging, ignore_errors=True)
            self._staging_directories[directory] = staging
        return self._staging_directories[directory]

    def _get_work_directory(self, job: Job) -> Path:
        directory = self.store.run_folder(job.id)
        return self._get_staging_directory(directory) or directory

    def _load_model(self, job: Job) -> LoadedModel:
        setup = job.setup
        key = job.model_id, setup.config  # The id is blind to thresholds, among others.
        if not self._loaded or self._loaded[0] != key:
            self._loaded = None  # Frees the last model before the next is built.
            start = perf_counter()
            if setup.method.trains:
                staging = self._get_staging_directory(self.store.model_folder(job.model_id))
                model = load_or_train_model(job, self.store, self.display, staging)
            else:
                with setup.file_tracker.record_files() as manifest:
                    method = job.construct()
                model = LoadedModel(job, method, manifest)
            model.load_seconds = perf_counter() - start
            self._loaded = key, model
        return self._loaded[1]

    def _predict_together(self, jobs: Sequence[Job]) -> None:
        model, tracker = self._load_model(jobs[0]), jobs[0].setup.file_tracker
        # The largest goes first, since it holds all that the others need.
        jobs = sorted(
            jobs, key=lambda job: -model.method.work(copy_inputs(every_input(job.setup.split)))
        )
        with ExitStack() as stack:
            for job_id in sorted(job.id for job in jobs):
                stack.enter_context(self.store.lock(job_id))
            splits = {
                self._get_work_directory(job) / BLOCKS: job.setup.split
                for job in jobs
                if not self._find_result(job)
            }
            for blocks in splits:
                tracker.discard_stale_work(blocks)
            stack.enter_context(tracker.record_files(list(splits), model.manifest))
            total = sum(map(len, splits.values()))
            advance = stack.enter_context(self.display.bar(jobs[0].setup.task.data, total))
            with suppress(Exception):  # The job at fault fails again alone, and spares the others.
                predict_in_step(model.method, splits, jobs[0].seed, advance)

    def _evaluate(self, job: Job) -> Result:
        setup, split, model = job.setup, job.setup.split, self._load_model(job)
        method, directory = model.method, self._get_work_directory(job)
        blocks = directory / BLOCKS
        setup.file_tracker.discard_stale_work(blocks)
        with setup.file_tracker.record_files([blocks], model.manifest) as manifest:
            with self.display.bar(f"{setup.task.name} {setup.task.data}", len(split)) as advance:
                predicted = predict(method, split, job.seed, blocks, advance, setup.calibration)
            predictions, seconds, _ = predicted
            start = perf_counter()
            score = split.score(predictions)
            details = plain(method.describe(copy_inputs(every_input(split))))
            if not isinstance(details, dict):
                raise BenchError(f"{type(method).__name__}.describe must return a dict.")
            score.details = details | score.details
            seconds += setup.sampling_seconds + perf_counter() - start
            sheet = split.sheet(predictions)
            records = split.records(
                predictions, lambda inputs: plain(method.attention(copy_inputs(inputs)))
            )
            self.store.save_answers(directory, records, sheet)
            self._check_predictions(job, model, predicted._replace(seconds=seconds), directory)
        result = _build_result(job, model, score, seconds, sheet.pool, manifest)
        write_manifest(directory, manifest)
        if result.model:
            attach_weights(job, model, directory)
        return self._publish_result(job, model, result, directory)

    def _check_predictions(
        self, job: Job, model: LoadedModel, predicted: Predicted, directory: Path
    ) -> None:
        """Run the spot check, and store the outputs that `predict` later verifies."""
        check = SpotCheck(job, model, predicted.predictions, predicted.seconds + model.load_seconds)
        try:
            with check.preserve_state():
                check.verify_independence()
                save_reference_outputs(job, check, predicted, directory)
        except ItemDependenceError:
            self._loaded = None
            model.initial_state.restore()
            shutil.rmtree(directory)
            raise

    def _publish_result(
        self, job: Job, model: LoadedModel, result: Result, directory: Path
    ) -> Result:
        """Make the complete run in `directory` visible, in place of any with the same id."""
        target = self.store.run_folder(result.id)
        replaced = self.store.finished(result.id) if target != directory else None
        result = result.model_copy(update={"name": (replaced or result).name})
        result.save(directory / RESULT)
        shutil.rmtree(directory / BLOCKS)
        if self.force:
            with self.store.lock(job.model_id):
                model.publish(self.store)
        self.store.publish_directory(directory, target)
        self._published_ids |= {job.id, job.model_id}
        if replaced:
            self._update_means(result.id)
        return result

    def _update_means(self, member_id: str) -> None:
        """Recompute the stored means that include a result that has been replaced."""
        for mean in self.store.results():
            if member_id not in mean.members:
                continue
            members = list(filter(None, map(self.store.finished, mean.members)))
            if len(members) == len(mean.members):
                is_seed_mean = mean.seed is None
                order = mean.details["seeds" if is_seed_mean else "folds"]
                members.sort(key=lambda r: order.index(r.seed if is_seed_mean else r.fold))
                updated = (summarise_seeds if is_seed_mean else summarise_folds)(members)
                self.store.save(updated.model_copy(update={"name": mean.name}))
                self._update_means(mean.id)


def _build_result(
    job: Job, model: LoadedModel, score: Score, seconds: float, pool: str, manifest: Manifest
) -> Result:
    setup, split, history = job.setup, job.setup.split, model.history
    score.details |= setup.details
    if history:
        score.details |= {"steps": history.step, "best_step": history.best_step}
    return Result(
        **dict(score),
        id=derive_id(job.id, manifest),
        name=setup.method_name,
        method=setup.method_name,
        source=source_of(setup.method),
        kind=setup.task.kind,
        task=setup.task.name,
        data=setup.task.data,
        preset=setup.preset,
        encoder=setup.encoder,
        seed=job.seed,
        fingerprint=split.fingerprint,
        seconds=Seconds(train=history.seconds if history else 0, evaluate=seconds),
        pool=pool,
        notes=setup.notes,
        extra_information=setup.extra_information,
        arguments=Arguments.of(setup.task, len(split), setup.given),
        settings=setup.settings,
        hashes=setup.hashes | ({OPENED_FILES: fingerprint(manifest)} if manifest else {}),
        environment=setup.environment,
        labels=setup.task.schema,
        model=model.model_id or (job.model_id if setup.start else None),
        curves=history.curves if history else {},
    )
