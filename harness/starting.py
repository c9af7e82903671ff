"""`train.start`: whether a model may begin with another run's weights."""

from relshot.episodes.errors import BenchError
from relshot.episodes.hashing import fingerprint
from relshot.episodes.labels import find_shared_relations
from relshot.episodes.tasks import AnyTask
from relshot.leaderboards.runs import Run, find_run
lazy from relshot.harness.jobs import Setup

START, TRAINED_RELATIONS = "train.start", "trained_relations"


def starting_run(name: str, task: AnyTask) -> Run:
    """The named run, which must have learnt nothing that the task is scored on."""
    run, training = find_run(name).single("model"), task.training(False)
    that = f"{START}: the run {run.result.id[:6]}"
    if not run.result.model:
        raise BenchError(f"{that} has no weights of its own.")
    if seen := find_shared_relations(
        run.result.details.get(TRAINED_RELATIONS, ()), training.held_out
    ):
        raise BenchError(
            f"{that} was trained on {len(seen)} of the evaluated relations "
            f"({', '.join(seen[:5])}), and a few-shot task must evaluate new ones."
        )
    trained = run.trained_texts()
    if known := sum(fingerprint(text) in trained for text in training.held_out_texts):
        raise BenchError(
            f"{that} was trained on {known:,} of the texts that this one is scored on. Start from "
            "a run with the same fold and split."
        )
    return run


def check_fit(setup: Setup, fresh: list[str], total: int) -> None:
    """`fresh` weights, which the run lacks, may go on top of its encoder if they are trained."""
    assert setup.start
    earlier = setup.start.result
    if len(fresh) == total:
        raise BenchError(f"{START}: no weight of that run fits {setup.method_name}.")
    same = earlier.encoder == setup.encoder
    same |= earlier.hashes.get("encoder") == setup.model_hashes.get("encoder")
    if not same or any(name.startswith("encoder.model.") for name in fresh):
        raise BenchError(
            f"{START}: the weights of {earlier.id[:6]} are for another encoder, or fewer of "
            f"its layers. That run had --encoder {earlier.encoder}."
        )
    if not setup.training and (fresh or earlier.labels != setup.task.schema):
        lacking = f"{len(fresh)} weights, such as {fresh[0]}" if fresh else "this task's labels"
        raise BenchError(f"{START}: {earlier.id[:6]} lacks {lacking}. Train for some steps.")
