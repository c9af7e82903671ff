"""MLflow's own page, served on loopback."""

import sys
import threading
import webbrowser

lazy from mlflow.cli import server

from relshot.harness import tracking
from relshot.harness.store import Store
from relshot.harness.tracking_store import TrackingStore, set_environment_defaults


def open_page(port: int = 5000, *, browser: bool = True) -> None:
    """Serve MLflow's page on loopback until stopped, or open the page of the tracking server.

    The database in BENCH_HOME is first updated from the run files. Nothing is logged to an
    external store.
    """
    store = Store()
    results, tracking_store = store.results(), TrackingStore.read_environment(store)
    if tracking_store.is_local:
        tracking.log(store, results, verify=True)
    view = tracking.find_latest_view(tracking_store, results)
    if tracking_store.is_server:
        print(f"MLflow's page is at {tracking_store.redacted_uri}/{view}", file=sys.stderr)
        if browser:
            webbrowser.open(f"{tracking_store.uri.rstrip('/')}/{view}")
        return

    set_environment_defaults()
    serve = server.main  # Triggers the slow import before the browser's timer starts.
    if browser:
        opener = threading.Timer(5, webbrowser.open, [f"http://127.0.0.1:{port}/{view}"])
        opener.daemon = True
        opener.start()
    options = {
        "host": "127.0.0.1",
        "port": port,
        "workers": 1,
        "backend-store-uri": tracking_store.uri,
        "artifacts-destination": tracking_store.artifact_root.as_uri(),
    }
    serve([f"--{key}={value}" for key, value in options.items()], standalone_mode=False)
