"""The `bench` command. Its imports are lazy, so each command loads only what it uses."""

import gc
import json
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Exit, Option, Typer
lazy from rich.console import Console

lazy from relshot import harness, leaderboards
lazy from relshot.episodes import BenchError, export_episodes
lazy from relshot.episodes import check_data as check_file
lazy from relshot.episodes import score as score_files
lazy from relshot.episodes.catalogue import dataset_names
lazy from relshot.episodes.files import write_text
lazy from relshot.episodes.tasks import task_names
lazy from relshot.harness.isolation import Failure, find_system_exit
lazy from relshot.leaderboards.formats import printable
lazy from relshot.leaderboards.phrases import caveats
lazy from relshot.leaderboards.tables import (
    comparison_report,
    data_report,
    plain_table,
    results_table,
    score_report,
)
lazy from relshot.methods import method_names

app = Typer(
    help="Benchmark relation extraction methods.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

data_app = Typer(help="Look into data files.", no_args_is_help=True)
app.add_typer(data_app, name="data")

_OTHER: Any = {"rich_help_panel": "Instead of a run"}

Json = Annotated[bool, Option("--json", help="Print one JSON object per line.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where to compute.")]
EpisodeSeed = Annotated[int, Option(help="Picks the episodes.")]
TrainData = Annotated[str | None, Option(help="A file to train on.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Changes a setting.")]
Runs = Annotated[list[str], Argument(metavar="RUN...", help="Ids, their prefixes, or paths.")]
Board = Annotated[Path | None, Option(help="A folder of entries. Default: your own.")]
Encoder = Annotated[str | None, Option(help="A Hugging Face name or folder.")]
Split = Annotated[Literal["dev", "test"], Option(help="Tune on dev; report test.")]


@app.command()
def run(
    method: Annotated[str, Option(help="A name, or path/to/file.py:Class.")],
    task: Annotated[str, Option(help="Tasks, such as 5w1s,5w5s, semeval or conll04.")],
    data: Annotated[
        str | None, Option(help="Data sets or paths, such as demo. NwKs defaults to fewrel1.")
    ] = None,
    train_data: TrainData = None,
    preset: Annotated[str | None, Option(help="quick (default on a CPU) or paper (GPU).")] = None,
    encoder: Encoder = None,
    episodes: Annotated[
        int | None,
        Option(help="Items to evaluate. NwKs: 10,000, or 1,000 for pair methods on a CPU."),
    ] = None,
    episode_seed: EpisodeSeed = 0,
    seed: Annotated[int | None, Option(help="Seeds training. Default 0.")] = None,
    seeds: Annotated[str | None, Option(help="Several seeds, such as 0,1,2.")] = None,
    split: Split = "test",
    protocol: Annotated[
        Literal["standard", "paper"],
        Option(help="paper follows the publications' use of the data."),
    ] = "standard",
    settings: Set = None,
    name: Annotated[str | None, Option(help="A label for the results.")] = None,
    device: Device = "auto",
    force: Annotated[
        bool, Option("--force", help="Train and evaluate again, whatever is stored.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train a method, or reuse its model, and evaluate it."""
    with _guard_method_code():
        results = harness.run(
            method,
            _listed(task),
            None if data is None else _listed(data),
            train_data=train_data,
            preset=preset,
            encoder=encoder,
            episodes=episodes,
            episode_seed=episode_seed,
            seeds=_seeds(seed, seeds),
            split=split,
            protocol=protocol,
            settings=_settings(settings),
            name=name,
            device=device,
            force=force,
        )
    _show_results(results, as_json)


@app.command()
def sweep(
    file: Annotated[Path, Argument(help="A TOML grid of methods, tasks, seeds and settings.")],
    scheduler: Annotated[str | None, Option(help="A Dask cluster's address.")] = None,
    out: Annotated[Path | None, Option(help="The page of plots. Default: FILE.html.")] = None,
    board: Annotated[Path | None, Option(help="A folder of entries to submit to.")] = None,
    as_json: Json = False,
) -> None:
    """Run a grid, here or on a cluster. Exits with 1 if any point fails."""
    page = out or file.parent / f"{file.stem}.html"
    with _guard_method_code():
        rows = harness.sweep(file, scheduler=scheduler, out=page, board=board)
    if results := [r for row in rows for r in (row.results if as_json else row.headlines)]:
        _show_results(results, as_json)
        print(f"Wrote {page}.", file=sys.stderr)
    if failed_rows := [row for row in rows if row.error]:
        # The points of one method often share a traceback.
        for traceback in dict.fromkeys(row.traceback for row in failed_rows if row.traceback):
            _print_errors(traceback.splitlines())
        _print_errors([f"FAILED {row.point.name}: {row.error}" for row in failed_rows])
        raise Exit(1)


@app.command()
def episodes(
    task: Annotated[str, Option(help="NwKs, such as 5w1s or 10w5s.")],
    out: Annotated[Path, Option(help="Where to write the episodes.")],
    answers: Annotated[Path | None, Option(help="Where to write their answers.")] = None,
    data: Annotated[str, Option(help="A data set or a file.")] = "fewrel1",
    episodes: Annotated[int, Option(help="How many.")] = 10_000,
    episode_seed: EpisodeSeed = 0,
    split: Split = "test",
    train_data: TrainData = None,
    settings: Set = None,
    as_json: Json = False,
) -> None:
    """Write the episodes that `run` evaluates, in FewRel's leaderboard format."""
    sample = export_episodes(
        task,
        data,
        out=out,
        answers=answers,
        episodes=episodes,
        episode_seed=episode_seed,
        split=split,
        train_data=train_data,
        settings=_settings(settings),
    )
    if as_json:
        print(json.dumps({"n": len(sample), "fingerprint": sample.fingerprint}))
    else:
        print(f"Wrote {len(sample):,} episodes (fingerprint {sample.fingerprint}) to {out}.")


@app.command()
def predict(
    run: Annotated[str, Argument(help="A run's id, a prefix of it, or its result file.")],
    source: Annotated[
        Path, Argument(metavar="INPUT", help="Episodes or a folder of them, sentences, or texts.")
    ],
    examples: Annotated[Path | None, Option(help="Labelled ones, for a few-shot run.")] = None,
    out: Annotated[Path | None, Option(help="The task's format, .csv, or a FewRel .zip.")] = None,
    method: Annotated[str | None, Option(help="The run's method, if it is your own.")] = None,
    encoder: Annotated[str | None, Option(help="The run's encoder, if it has moved.")] = None,
    device: Device = "auto",
    force: Annotated[
        bool, Option("--force", help="Even if the model no longer reproduces its stored outputs.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Label new input with a run's model."""
    if not out and not as_json:
        raise BadParameter("give a file to write, or --json", param_hint="--out")
    with _guard_method_code():
        answers = harness.predict(
            run,
            source,
            examples=examples,
            out=out,
            method=method,
            encoder=encoder,
            device=device,
            force=force,
        )
    if as_json:
        print("\n".join(map(json.dumps, answers)))
    else:
        print(f"Wrote {len(answers):,} answers to {out}.")


@app.command()
def score(
    task: Annotated[str, Option(help="Any task: see bench list tasks.")],
    gold: Annotated[
        Path, Option(help="The answers, in the form of --pred; or the labelled sentences.")
    ],
    pred: Annotated[
        Path, Option(help="Class positions, id<TAB>label lines, or SpERT or triples JSON.")
    ],
    episodes: Annotated[
        Path | None, Option("--input", help="The episodes, for an interval over sentences.")
    ] = None,
    settings: Set = None,
    as_json: Json = False,
) -> None:
    """Score anyone's predictions."""
    scored = score_files(
        task, gold=gold, pred=pred, episodes=episodes, settings=_settings(settings)
    )
    if as_json:
        print(scored.model_dump_json())
    else:
        _show(score_report(scored))


@app.command()
def compare(runs: Runs, as_json: Json = False) -> None:
    """Say which differences are real. A RUN may be a mean, a board's entry, or seeds: a,b,c."""
    comparisons = leaderboards.compare(*runs)
    if as_json:
        _print_json(comparisons)
    else:
        _show(comparison_report(comparisons))


@app.command()
def submit(
    runs: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Ids or paths.")] = None,
    board: Board = None,
    pred: Annotated[Path | None, Option(help="Other software's predictions.", **_OTHER)] = None,
    task: Annotated[str, Option(help="Their task.", **_OTHER)] = "",
    data: Annotated[str | None, Option(help="Their data set.", **_OTHER)] = None,
    train_data: Annotated[str | None, Option(help="Their training file.", **_OTHER)] = None,
    name: Annotated[str, Option(help="Their name on the board.", **_OTHER)] = "",
    command: Annotated[str, Option(help="How to make them again.", **_OTHER)] = "",
    encoder: Annotated[str | None, Option(help="Their encoder.", **_OTHER)] = None,
    extra: Annotated[list[str] | None, Option(help="Extra information used.", **_OTHER)] = None,
    episode_seed: EpisodeSeed = 0,
    split: Split = "test",
    settings: Set = None,
    as_json: Json = False,
) -> None:
    """Check results, and add them to a board."""
    described = task or data or name or command or encoder or extra or episode_seed or settings
    if runs and not (pred or described or train_data or split == "dev"):
        added = leaderboards.submit(*runs, board=board)
    elif pred and task and name and not runs:
        one = leaderboards.submit_predictions(
            pred,
            task,
            data,
            name=name,
            command=command,
            encoder=encoder,
            extra_information=extra or (),
            episode_seed=episode_seed,
            split=split,
            train_data=train_data,
            settings=_settings(settings),
            board=board,
        )
        added = [one]
    else:
        raise BadParameter("give runs and at most --board; or give --pred, --task and --name")
    for entry, path, new in added:
        line = (
            f"{'Added' if new else 'Already there:'} {entry.id[:6]}, {entry.value:.2f}, as {path}"
        )
        print(json.dumps(entry.as_json() | {"path": str(path), "new": new}) if as_json else line)
        if not as_json:
            for caveat in caveats(entry):
                print(f"  {printable(caveat)}")


@app.command()
def leaderboard(
    board: Annotated[Path | None, Option(help="Default: your own, and the shipped one.")] = None,
    task: Annotated[str, Option(help="Only these tasks.")] = "",
    data: Annotated[str, Option(help="Only these data sets.")] = "",
    format: Annotated[Literal["table", "md", "csv", "latex", "html"], Option()] = "table",
    paper: Annotated[bool, Option("--paper", help="One table, with a column per board.")] = False,
    baseline: Annotated[str | None, Option(help="The row that --paper tests against.")] = None,
    out: Annotated[Path | None, Option(help="Write here, not to standard output.")] = None,
    verify: Annotated[
        bool,
        Option("--verify", help="Check each entry's scores and gold. Exits with 1 if any fails."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the boards, with published figures beside them."""
    verdicts = leaderboards.verify(board) if verify else []
    failures = [f"FAILED {verdict.path}: {verdict.fault}" for verdict in verdicts if verdict.fault]
    if verify:
        summary = f"{len(verdicts) - len(failures):,} of {len(verdicts):,} entries are verified."
        _print_errors([*failures, summary])
    boards = leaderboards.leaderboard(board, _listed(task), _listed(data), verdicts=verdicts)
    if not any(one.entries for one in boards):
        if failures:
            raise Exit(1)
        print("No measured entries here yet. bench submit RUN adds one.", file=sys.stderr)
    if as_json:
        text = "".join(f"{json.dumps(row)}\n" for one in boards for row in one.as_json())
    else:
        text = leaderboards.export(boards, format, paper=paper, baseline=baseline)
    if out:
        write_text(out, text)
    else:
        print(text, end="")
    if failures:
        raise Exit(1)


@app.command()
def report(
    runs: Runs,
    out: Annotated[Path, Option(help="The page to write.")] = Path("report.html"),
    as_json: Json = False,
) -> None:
    """Write one self-contained page of plots and errors."""
    path = leaderboards.report(*runs, out=out)
    print(json.dumps({"path": str(path)}) if as_json else f"Wrote {path}.")


@app.command()
def check(
    method: Annotated[str, Argument(help="A name, or path/to/file.py:Class.")],
    task: Annotated[str | None, Option(help="Default: one of each of its kinds.")] = None,
    data: Annotated[str, Option(help="A data set or a path.")] = "demo",
    train_data: TrainData = None,
    encoder: Encoder = None,
    settings: Set = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Run the conformance checks on a method. Exits with 1 if any fails."""
    with _guard_method_code():
        checks = harness.check(
            method,
            task,
            data,
            train_data=train_data,
            encoder=encoder,
            settings=_settings(settings),
            device=device,
        )
    if as_json:
        _print_json(checks)
    else:
        rows = ([c.task, c.check, "passed" if c.passed else "FAILED", c.detail] for c in checks)
        _show(plain_table(["task", "check", "", ""], rows))
    raise Exit(0 if all(one.passed for one in checks) else 1)


@data_app.command("check")
def check_data(
    path: Annotated[Path, Argument(help="A file, a folder of splits, or a brat folder.")],
    null: Annotated[str, Option(help="The label that means no relation.")] = "auto",
    as_json: Json = False,
) -> None:
    """Report a file's contents and faults. Exits with 2 if a run would refuse it."""
    found = check_file(path, null)
    if as_json:
        _print_json([found])
    else:
        _show(data_report(found))
    for fault in found.refused:
        raise BenchError(f"{path}, {fault.place}: {fault.cause}")


@app.command()
def disk(as_json: Json = False) -> None:
    """Show the disk that models, runs and caches take."""
    uses = harness.disk_use()
    if as_json:
        _print_json(uses)
        return
    rows = [[u.what, f"{u.bytes / 1e6:,.1f}", " ".join(run[:6] for run in u.runs)] for u in uses]
    _show(plain_table([str(harness.Store().home), "MB", "runs"], rows))
    print(f"{sum(use.bytes for use in uses) / 1e6:,.1f} MB in all. See: bench clean --help")


@app.command()
def clean(
    runs: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Runs to delete.")] = None,
    weights_only: Annotated[bool, Option("--weights-only", help="Keep their results.")] = False,
    unfinished: Annotated[bool, Option("--unfinished", help="Also interrupted work.")] = False,
    caches: Annotated[bool, Option("--caches", help="Also downloads and llm replies.")] = False,
    as_json: Json = False,
) -> None:
    """Delete the named runs or, if none is named, the files that nothing needs."""
    entries = []

    def report_entry(entry: Any) -> None:
        entries.append(entry.model_dump())
        if not as_json:
            print(printable(f"{entry.action.capitalize()} {entry.path}: {entry.description}"))

    options = {"weights_only": weights_only, "unfinished": unfinished, "caches": caches}
    freed = harness.clean(*runs or (), **options, on_entry=report_entry)
    summary = {"bytes": freed, "entries": entries}
    print(json.dumps(summary) if as_json else f"Freed {freed / 1e6:,.1f} MB.")


@app.command("list")
def list_(
    what: Annotated[Literal["methods", "tasks", "data", "runs"] | None, Argument()] = None,
    as_json: Json = False,
) -> None:
    """List the methods, tasks and data sets, or the finished runs."""
    if what == "runs":
        _show_results(harness.Store().results(), as_json)
        return
    listings = {"methods": method_names, "tasks": task_names, "data": dataset_names}
    for title in [what] if what else listings:
        rows = listings[title]().items()
        if as_json:
            for name, about in rows:
                print(json.dumps({"list": title, "name": name, "about": about}))
        else:
            _show(plain_table([title, ""], rows))


@app.command()
def ui(
    port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Open MLflow's page on the runs."""
    harness.open_page(port, browser=browser)


@app.command()
def upload(
    runs: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Runs to upload.")] = None,
    all_runs: Annotated[bool, Option("--all", help="Every run in BENCH_HOME.")] = False,
    include_text: Annotated[
        bool, Option("--include-text", help="Also the predictions, with the evaluated text.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Log finished runs to the MLflow store that MLFLOW_TRACKING_URI names."""
    results = harness.upload_runs(*runs or (), all_runs=all_runs, include_text=include_text)
    _show_results(results, as_json)


@contextmanager
def _guard_method_code() -> Iterator[None]:
    """Keep a method's prints out of the results, and report its `sys.exit` as a failure."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except BaseException as error:
        if not find_system_exit(error):
            raise
        lines = Failure.from_exception(error).traceback.splitlines()
        _print_errors([*lines, "Error: the method called sys.exit before it finished."])
        raise Exit(1) from None


def _print_errors(lines: list[str]) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def _listed(names: str) -> list[str]:
    if os.path.exists(names):  # A file's name may hold a comma.
        return [names]
    return [name.strip() for name in names.split(",") if name.strip()]


def _seeds(seed: int | None, seeds: str | None) -> list[int]:
    if seeds is None:
        return [seed or 0]
    if seed is not None or not all(name.isdecimal() for name in _listed(seeds)):
        raise BadParameter("give whole numbers, such as 0,1,2, and no --seed", param_hint="--seeds")
    return [int(name) for name in _listed(seeds)]


def _settings(texts: list[str] | None) -> dict[str, str]:
    settings = {}
    for text in texts or []:
        key, equals, value = text.partition("=")
        if not equals:
            raise BadParameter(f"write {text!r} as key=value", param_hint="--set")
        settings[key.strip()] = value.strip()
    return settings


def _show_results(results: list[Any], as_json: bool) -> None:
    if as_json:
        for result in results:
            print(result.model_dump_json(exclude={"curves"}))
    else:
        _show(results_table(results))


def _print_json(rows: list[Any]) -> None:
    print(*(row.model_dump_json() for row in rows), sep="\n")


def _show(renderable: Any) -> None:
    Console(highlight=False).print(renderable)


def main() -> None:
    gc.set_threshold(200_000)  # Imports and data make millions of objects, and almost no garbage.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="bench")
    except MemoryError:
        print("Error: out of memory. Use less data, or a lower token_budget.", file=sys.stderr)
        sys.exit(2)
    except Exception as error:  # `except BenchError` would import NumPy at every exit.
        if not isinstance(error, BenchError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
