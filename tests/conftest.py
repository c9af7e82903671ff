"""Tiny encoders and corpora, built on the spot. No test needs the network."""

import json
import os
import random
import re
import shutil
import string
import subprocess
import sys
from pathlib import Path

import pytest

from relshot.episodes import Instance, Span
from relshot.episodes.catalogue import DATASETS, DEMO
from relshot.episodes.downloads import HOSTS
from relshot.episodes.instances import Corpus, Example

REAL_DATA = Path(os.environ.get("BENCH_DATA_DIR") or "no-data").resolve()
_UNTRACKED_MAIN = """
from relshot import cli
from relshot.harness import tracking
tracking.catch_up = lambda store: None
cli.main()
"""


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Creating MLflow's tables takes seconds, so most tests start from a copy."""
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture(autouse=True)
def bare_home(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("BENCH_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    # A test that wants a download serves it on loopback; any other finds nothing to fetch.
    monkeypatch.setattr("relshot.episodes.downloads.HOSTS", dict.fromkeys(HOSTS, "unset://"))
    return tmp_path / "home"


@pytest.fixture
def home(bare_home, empty_database):
    bare_home.mkdir()
    shutil.copy(empty_database, bare_home / "mlflow.db")
    return bare_home


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device")
    os.environ["OMP_NUM_THREADS"] = (
        "1"  # Two workers share the cores, and tiny models gain nothing.
    )
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["MLFLOW_DISABLE_AGENT_HINT"] = "1"


@pytest.fixture
def real_data(monkeypatch):
    if not (REAL_DATA / "fewrel" / "val_wiki.json").exists():
        pytest.skip("needs the FewRel files in $BENCH_DATA_DIR/fewrel")
    monkeypatch.setenv("BENCH_DATA_DIR", str(REAL_DATA))
    return REAL_DATA / "fewrel"


@pytest.fixture
def semeval(monkeypatch):
    if not (REAL_DATA / "semeval2010").exists():
        pytest.skip("needs the SemEval files in $BENCH_DATA_DIR/semeval2010")
    monkeypatch.setenv("BENCH_DATA_DIR", str(REAL_DATA))
    return REAL_DATA / "semeval2010"


@pytest.fixture
def extraction_data(monkeypatch):
    if not (REAL_DATA / "green-patent-zh").exists():
        pytest.skip("needs the extraction sets in $BENCH_DATA_DIR")
    monkeypatch.setenv("BENCH_DATA_DIR", str(REAL_DATA))
    return REAL_DATA


@pytest.fixture
def bench(tmp_path):
    """Runs the installed command in a scratch folder."""

    def call(*arguments):
        command = [Path(sys.executable).with_name("bench"), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    return call


@pytest.fixture
def run_cli_untracked(tmp_path):
    """As `bench`, without the import of MLflow, which takes most of a short run's time."""

    def run_command(*arguments):
        command = [sys.executable, "-P", "-c", _UNTRACKED_MAIN, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    return run_command


@pytest.fixture(scope="session")
def groups():
    """Makes FewRel-format content in which each relation has a word of its own."""

    def make(relations=8, size=8, prefix="r", seed=0):
        rng = random.Random(seed)

        def record(relation, number):
            filler = rng.choices(["the", "a", "of", "in", "old", "small"], k=rng.randint(3, 12))
            tokens = [*filler, f"{prefix}{relation}", str(number)]
            head, tail = rng.sample(range(len(tokens)), 2)
            entities = {"h": [tokens[head], "Q1", [[head]]], "t": [tokens[tail], "Q2", [[tail]]]}
            return {"tokens": tokens, **entities}

        return {f"{prefix}{r}": [record(r, i) for i in range(size)] for r in range(relations)}

    return make


@pytest.fixture
def write(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        path.write_text(text, encoding="utf-8", newline="")
        return path

    return save


@pytest.fixture
def edit():
    """Changes a JSON file in place."""

    def change(path, how):
        content = json.loads(path.read_text())
        how(content)
        path.write_text(json.dumps(content))

    return change


@pytest.fixture(scope="session")
def marked():
    """Makes a file's text in SemEval's format, with a distinct sentence for each label given."""

    def make(labels, prefix="s"):
        return "".join(
            f'{i}\t"The <e1>{prefix}{i}</e1> is by the <e2>lake</e2>."\n{label}\nComment:\n\n'
            for i, label in enumerate(labels, 1)
        )

    return make


@pytest.fixture(scope="session")
def numbered_corpus():
    """Makes a corpus whose sentences are just (relation, number)."""

    def make(sizes):
        return Corpus(
            "numbers",
            (
                Example("", Instance((f"r{r}", f"#{i}"), Span(0, 1), Span(1, 2)), f"r{r:02}")
                for r, size in enumerate(sizes)
                for i in range(size)
            ),
        )

    return make


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """Folders of small random encoders, by architecture."""
    import torch
    import transformers as hf
    from tokenizers.pre_tokenizers import ByteLevel

    demo = DATASETS["demo"]
    words = {
        word.lower()
        for path in (demo.train, demo.evaluated)
        for records in json.loads(path.read_text()).values()
        for record in records
        for word in record["tokens"]
    }
    for path in [DEMO / "classify_train.txt", *DEMO.glob("extract_*")]:
        words |= set(re.findall(r"[a-z]+|[^\0-~]", path.read_text(encoding="utf-8").lower()))
    letters = string.ascii_lowercase + string.digits
    pieces = sorted(words | set(letters + string.punctuation) | {f"##{c}" for c in letters})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]
    wordpiece = hf.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)})
    symbols = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    bytewise = hf.RobertaTokenizer(vocab={s: i for i, s in enumerate(symbols)}, merges=[])

    # Large initial weights make every token and position matter to the output.
    size = {"num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.15}
    bert = {"hidden_size": 32, "intermediate_size": 64, **size}
    configs = {
        "bert": (wordpiece, hf.BertConfig, bert | {"max_position_embeddings": 300}),
        "roberta": (
            bytewise,
            hf.RobertaConfig,
            bert | {"max_position_embeddings": 130, "type_vocab_size": 1},
        ),
        "distilbert": (wordpiece, hf.DistilBertConfig, size | {"dim": 32, "hidden_dim": 64}),
    }
    folders = {}
    for name, (tokenizer, config, options) in configs.items():
        torch.manual_seed(0)
        folders[name] = folder = str(tmp_path_factory.mktemp(name))
        tokenizer.save_pretrained(folder)
        model = hf.AutoModel.from_config(config(vocab_size=len(tokenizer), **options))
        model.save_pretrained(folder)
    return folders


@pytest.fixture(scope="session")
def save_encoder(encoders, tmp_path_factory):
    """Saves a small random model of any architecture with the BERT tokenizer; returns its path."""
    import torch
    import transformers as hf

    def save(model_type, **options):
        tokenizer = hf.AutoTokenizer.from_pretrained(encoders["bert"])
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
        sizes |= {"num_hidden_layers": 2, "initializer_range": 0.15, "pad_token_id": 0}
        config = hf.AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **sizes | options)
        torch.manual_seed(0)
        model = hf.AutoModel.from_config(config)
        torch.nn.init.normal_(model.get_input_embeddings().weight[0])  # As after pretraining.
        directory = str(tmp_path_factory.mktemp(model_type))
        tokenizer.save_pretrained(directory)
        model.save_pretrained(directory)
        return directory

    return save


@pytest.fixture(scope="session")
def build(encoders):
    """Makes an untrained method on a tiny encoder, ready to predict."""
    import torch

    from relshot.episodes.task import Schema
    from relshot.methods import find_method

    def make(name, encoder="bert", schema=None, **settings):
        method = find_method(name) if isinstance(name, str) else name
        config = method.Config().updated({"encoder": encoders.get(encoder, encoder), **settings})
        torch.manual_seed(0)
        return method(config, schema or Schema()).eval()

    return make
