"""Runs a method on a task: training, evaluation, the run store and MLflow.

Torch is imported only for a method that needs it, and MLflow only to log.
"""

from relshot.harness.conformance import check
from relshot.harness.disk import clean, disk_use
from relshot.harness.predicting import predict
from relshot.harness.runner import run, run_tasks
from relshot.harness.store import Store
from relshot.harness.sweeping import sweep
from relshot.harness.tracking import upload_runs
from relshot.harness.ui import open_page

__all__ = [
    "Store",
    "check",
    "clean",
    "disk_use",
    "open_page",
    "predict",
    "run",
    "run_tasks",
    "sweep",
    "upload_runs",
]
