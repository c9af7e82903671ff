"""A method instance that is ready to predict, and where it came from."""

from collections.abc import Callable
from pathlib import Path

from relshot.harness.jobs import Job
from relshot.harness.opened_files import Manifest
from relshot.harness.state_snapshot import StateSnapshot
from relshot.harness.store import BEST, Store
from relshot.methods.base import Method
lazy from relshot.harness.trainer import History


class LoadedModel:  # A dataclass would evaluate the annotations, and so import torch.
    """`history`, `model_id` and `directory` are None unless the method was trained.

    `build` makes a trainable method from its job and its weights file.
    """

    def __init__(
        self,
        job: Job,
        method: Method,
        manifest: Manifest,
        history: History | None = None,
        model_id: str | None = None,
        directory: Path | None = None,
        build: Callable[[Job, Path | None], Method] | None = None,
    ) -> None:
        self.method, self.manifest, self.history = method, manifest, history
        self.model_id, self.directory = model_id, directory
        self._job, self._build = job, build
        self.initial_state = StateSnapshot(method, job.setup.method_code.user_modules)
        self._has_output_files = bool(job.setup.file_tracker.written_paths)
        self.load_seconds = 0.0
        """The time that it took to construct, load or train the method."""

    def rebuild(self) -> Method:
        """Build another instance with the same weights, or else reset this one."""
        self.initial_state.restore()
        if self._has_output_files and self.initial_state.is_restorable:
            return self.method  # Another instance could truncate them.
        if not self._build:
            return self._job.construct()
        return self._build(self._job, self.directory and self.directory / BEST)

    def publish(self, store: Store) -> None:
        """Move the model from where it was trained to the directory of its id."""
        if self.directory and self.model_id:
            store.publish_directory(self.directory, store.model_folder(self.model_id))
            self.directory = store.model_folder(self.model_id)
