import json
import re
import shlex
from pathlib import Path

import pytest

from relshot.episodes import classification, extraction, fewshot
from relshot.harness import run
from relshot.methods import find_method
from relshot.methods.registry import BUILT_IN

DOCS = Path(__file__).parents[1] / "docs"
KINDS = {
    "few-shot": (fewshot, "data"),
    "classification": (classification, "classification"),
    "extraction": (extraction, "classification", "extraction"),
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_setting_is_documented(name):
    method = find_method(name)
    task, *pages = KINDS[method.kinds[0]]
    text = "".join((DOCS / f"{p}.md").read_text() for p in ("running", *pages, f"methods/{name}"))
    if name in ("proto-adv", "mlman"):
        text += (DOCS / "methods/proto-cnn.md").read_text()
    keys = method.Config().flat() | task.TaskSettings().flat()
    assert [key for key in keys if not re.search(f"`{re.escape(key)}[`=]", text)] == []


def test_the_example_classifier_runs(encoders, home, write):
    example = re.findall(r"```python\n(.*?)```", (DOCS / "classification.md").read_text(), re.S)[-1]
    settings = {"encoder": encoders["bert"], "train.steps": 2}
    [result] = run(f"{write('mine.py', example)}:Markers", "classify", "demo", settings=settings)
    assert (result.n, result.details["steps"]) == (54, 2)


@pytest.mark.parametrize(("number", "name"), [(0, "NearestShot"), (1, "Overlap")])
def test_a_new_users_way_from_a_method_to_a_table(
    run_cli_untracked, encoders, home, write, number, name
):
    page = (DOCS / "own-method.md").read_text()
    example = re.findall(r"```python\n(.*?)```", page, re.S)[number]
    assert len(example.splitlines()) <= 15
    folder, ids = write("mine.py", example).parent, []
    for line in re.search(r"```sh\n(.*?)```", page, re.S)[1].replace("Overlap", name).splitlines():
        words = shlex.split(line, comments=True)[1:]
        words = [dict(zip(["MINE", "PROTO"], ids, strict=False)).get(w, w) for w in words]
        if words[0] in ("run", "check") and "Overlap" not in " ".join(words):
            words.append(f"--encoder={encoders['bert']}")
        done = run_cli_untracked(*words, *["--json"] * (words[0] == "run"))
        assert done.returncode == 0, done.stderr
        if words[0] == "run":
            ids.append(json.loads(done.stdout)["id"])
    table = (folder / "results.tex").read_text()
    assert f"mine.py:{name} &" in table
    assert "proto &" in table
