"""`llm` through the real client, against a server of the test's own on loopback."""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from relshot.episodes import BenchError, export_episodes, score
from relshot.harness import Store, predict, run
from relshot.methods.chat import Reply
from relshot.methods.llm import _parse_reply

pytestmark = pytest.mark.usefixtures("home")
KEY = "sk-test-0123456789"


def by_word(prompt):
    """In `groups`, each relation has a word of its own."""
    *classes, query = re.findall(r"\br\d\b", prompt)
    return f"Class {classes.index(query) + 1}." if query in classes else "None"


def build_response(content, finish_reason="stop", completion_tokens=2, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 100, "completion_tokens": completion_tokens}
    return 200, {"choices": [choice], "usage": usage}


def build_error(message, **fields):
    return 400, {"error": {"message": message, **fields}}


def fail_one_prompt(response):
    """Return a server callback that sends `response` for the first prompt, each time."""
    first_prompt = {}
    return lambda p: response if first_prompt.setdefault(0, p) == p else by_word(p)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = asked["messages"][0]["content"]
        self.server.requests.append(({k.lower(): v for k, v in self.headers.items()}, prompt))
        self.server.bodies.append(asked)
        reply = self.server.reject(asked) or self.server.answer(prompt)
        usage = {"prompt_tokens": 100, "completion_tokens": 2}
        status, body = (200, {"choices": [{"message": {"content": reply}}], "usage": usage})
        if isinstance(reply, tuple):
            status, body = reply
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("BENCH_LLM_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.requests, served.answer = [], by_word
        served.bodies, served.reject = [], lambda _: None
        served.url = f"http://127.0.0.1:{served.server_port}/v1"
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        yield served
        served.shutdown()


@pytest.fixture
def ask(server, groups, write):
    data = write("data.json", groups())

    def call(task="5w1s", episodes=12, **settings):
        settings = {"url": server.url, "model": "tiny"} | settings
        return run("llm", task, data, episodes=episodes, settings=settings, quiet=True)[0]

    return call


@pytest.mark.parametrize("task", ["5w1s", "5w1s-nota50"])
def test_replies_are_scored_counted_and_cached(ask, server, task):
    result = ask(task)
    counts = [result.details[f"{part}_tokens"] for part in ("prompt", "completion")]
    assert (result.value, counts, len(server.requests)) == (100, [1200, 24], 12)
    assert ("none" in server.requests[0][1]) == ("nota" in task)
    assert ask(task, episodes=15, parallel=2).details["prompt_tokens"] == 1500
    assert len(server.requests) == 15
    ask(task, model="other")
    assert len(server.requests) == 27


def test_requests_go_in_parallel(ask, server):
    together = threading.Barrier(4, timeout=30)
    server.answer = lambda prompt: (together.wait(), by_word(prompt))[1]
    assert ask(parallel=4).value == 100


@pytest.mark.parametrize(
    ("reply", "position"),
    [
        ("**2**", 1),
        ("<think>1 or 4?</think>\nClass 3", 2),
        ("Class 1 is close, and so is 2.\nAnswer: 5", 4),
        ("4\nBecause they are alike.", 3),
        ("3\n\nThe sentence is unlike class 1, as", 2),
        ("It is class 2, I think.", 1),
        ("-1", -2),
        ("<e1>Igor</e1> ( October 2", -2),
        ("1 or 2", -2),
        ("6", -2),
        ("none", -2),
        ("<e1>", -2),
        ("Class 1 or class 2?\n4\n</think>\n\n3", 2),
        ("Unlike class 1, it is $\\boxed{3}$.", 2),
        ("1\nNo: \\boxed{\\text{Class 4}}", 3),
        ("\\boxed{1} or \\boxed{2}", -2),
        ([{"type": "thinking", "thinking": "1"}, {"type": "text", "text": "Class 2"}], 1),
        (build_response("3\n\nThe sentence is unlike class 1, as", "length"), 2),
        (build_response("3", "length"), 2),
    ],
)
def test_an_answer_that_cannot_be_parsed_is_wrong_and_counted(ask, server, reply, position):
    server.answer = lambda _: reply
    result = ask()
    assert {record["predicted"] for record in Store().predictions(result)} == {position}
    if position < 0:
        assert (result.value, result.details["unanswered"]) == (0, 12)


FAILED_RESPONSES = [
    (build_response("It is not class 1, because", "length"), "truncated"),
    (build_response("Class 1:\nThis class", "length"), "truncated"),
    (build_response(None, "length", reasoning_content="3"), "truncated"),
    (build_response("It is not class 1, because", None, completion_tokens=16), "truncated"),
    (build_response(" \n"), "empty"),
    (build_response("<think>It is 1"), "empty"),
    (build_response("It is 1.\n</think>\n"), "empty"),
    ((200, {"choices": []}), "empty"),
    (build_response("Class 1", "abort"), "aborted"),
    (build_response("Class 1", "content_filter"), "filtered"),
    (build_response(None, refusal="No."), "filtered"),
    (build_error("The prompt was blocked.", code="content_filter"), "filtered"),
]


@pytest.mark.parametrize(("response", "status"), FAILED_RESPONSES)
def test_failed_replies_stop_the_run_and_are_not_cached(ask, server, home, response, status):
    server.answer = lambda _: response
    with pytest.raises(BenchError, match=status):
        ask()
    assert not list(home.glob("replies/*/*"))


def test_run_succeeds_after_the_server_stops_truncating(ask, server):
    server.answer = lambda _: build_response("<think>Class 1", "length")
    with pytest.raises(BenchError, match="max_tokens=16"):
        ask(episodes=1)
    server.answer = by_word
    assert ask().value == 100


@pytest.mark.parametrize("index", [0, -3, -1])
def test_one_failed_reply_is_one_unanswered_item(ask, server, index):
    server.answer = fail_one_prompt(FAILED_RESPONSES[index][0])
    result = ask()
    assert (result.value, result.details["unanswered"]) == (pytest.approx(100 * 11 / 12), 1)
    assert len(server.requests) == 12
    server.answer = by_word
    assert (ask(episodes=13).value, len(server.requests)) == (100, 14)


def test_truncated_digit_is_not_an_answer_if_a_longer_choice_starts_with_it():
    reply = Reply(text="1", prompt_tokens=1, completion_tokens=1, status="truncated")
    assert _parse_reply(reply, ["1", "2"]) == "1"
    assert _parse_reply(reply, ["1", "2", "10"]) is None


def test_cache_files_without_a_status_are_served_only_if_they_succeeded(ask, server, home):
    ask()
    paths = sorted(home.glob("replies/*/*.json"))
    failures = [("", 0), ("", 3), ("It is not class 1, as", 16), ("Unlike class 1,", 0)]
    successes = [(json.loads(path.read_text())["text"], 2) for path in paths[len(failures) :]]
    for path, (text, count) in zip(paths, failures + successes, strict=True):
        path.write_text(json.dumps({"text": text, "prompt_tokens": 9, "completion_tokens": count}))
    assert (ask(episodes=13).value, len(server.requests)) == (100, 13 + len(failures))


@pytest.mark.filterwarnings("ignore:tiny rejects")
@pytest.mark.parametrize(
    ("rejected", "expected", "omitted"),
    [
        (["max_tokens"], {"max_completion_tokens": 16, "temperature": 0}, None),
        (["max_tokens", "temperature"], {"max_completion_tokens": 16}, ["temperature"]),
        (["max_tokens", "max_completion_tokens"], {"temperature": 0}, ["max_tokens"]),
    ],
)
def test_unsupported_parameters_are_replaced_or_omitted(ask, server, rejected, expected, omitted):
    errors = {
        "max_tokens": build_error("'max_tokens' is not supported. Use 'max_completion_tokens'."),
        "max_completion_tokens": build_error("Unknown parameter: max_completion_tokens"),
        "temperature": build_error("Unsupported value: 0.", param="temperature"),
    }
    server.reject = lambda body: next((errors[name] for name in rejected if name in body), None)
    result = ask(parallel=1)
    assert (result.value, result.details.get("omitted_settings")) == (100, omitted)
    assert len(server.bodies) == 12 + len(rejected)
    assert {name: value for name, value in server.bodies[-1].items() if name in errors} == expected


def test_out_of_range_parameter_is_an_error(ask, server):
    server.answer = lambda _: build_error("max_tokens is too large: 16.", param="max_tokens")
    with pytest.raises(BenchError, match="too large"):
        ask()
    assert all("max_tokens" in body for body in server.bodies)


def test_the_prompt_can_be_edited_and_can_name_the_relations(ask, server, write):
    about = write("about.json", {f"r{i}": [f"$query {i}", "a {text}"] for i in range(8)})
    prompt = write("prompt.txt", "For $5:\n$classes\nNow $query")
    result = ask(prompt=str(prompt), **{"data.descriptions": str(about)})
    assert re.match(r"For \$5:\nClass 1: \$query \d \(a \{text\}\)\n- ", server.requests[0][1])
    assert result.extra_information == ["relation descriptions"]
    with pytest.raises(BenchError, match=r"lacks \$query"):
        ask(prompt=str(write("prompt.txt", "$classes")))


def test_the_key_goes_to_the_server_and_nowhere_else(ask, server, home, monkeypatch, capfd):
    for name in "API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"OPENAI_{name}", "another")
    headers = "X-Gateway-Key: another\nauthorization: Bearer another\nUser-Agent: another"
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", headers)
    server.answer = lambda _: f"1, says {KEY}"
    ask()
    assert server.requests[0][0]["authorization"] == f"Bearer {KEY}"
    assert "another" not in str(server.requests)
    server.answer = lambda _: (401, {"error": {"message": f"Bad key {KEY}"}})
    with pytest.raises(BenchError, match=r"Bad key \[key\]"):
        ask(model="other")
    for url in (server.url.replace("//", "//me:word@"), f"{server.url}/{KEY}"):
        with pytest.raises(BenchError, match="must have no password") as refusal:
            ask(url=url)
        assert url not in str(refusal.value)
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert KEY.encode() not in stored + str(capfd.readouterr()).encode()


def test_there_is_no_default_endpoint_and_a_strange_reply_is_named(ask, server):
    with pytest.raises(BenchError, match="Name an OpenAI-compatible endpoint"):
        ask(url="")
    server.answer = lambda _: (200, {"hello": 1})
    with pytest.raises(BenchError, match="gave no chat completion"):
        ask()


def test_a_stored_result_sends_nothing_unless_it_is_confirmed(ask, server, tmp_path):
    server.answer = lambda prompt: by_word(prompt) if len(prompt) % 2 else "?"
    result = ask()
    files = {name: tmp_path / f"{name}.json" for name in ("episodes", "gold", "pred")}
    export_episodes("5w1s", result.data, out=files["episodes"], answers=files["gold"], episodes=12)
    with pytest.raises(BenchError, match="would send your input to 'http://127"):
        predict(result, files["episodes"])
    predict(result, files["episodes"], out=files["pred"], method="llm", quiet=True)
    assert 0 < score("5w1s", **files).value == result.value < 100


@pytest.mark.parametrize(("method", "library"), [("llm", "openai"), ("maml", "learn2learn")])
def test_a_missing_library_gives_its_install_command(server, monkeypatch, method, library):
    monkeypatch.setitem(sys.modules, library, None)
    settings = {"url": server.url, "model": "tiny"} if method == "llm" else {}
    with pytest.raises(BenchError, match=f"pip install .*{library}"):
        run(method, "5w1s", "demo", settings=settings, quiet=True)
