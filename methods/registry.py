"""From a method's name to its class. Nothing is imported until it is asked for."""

import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from inspect import isabstract, signature
from pathlib import Path
from types import ModuleType
from typing import get_args

from relshot.episodes.errors import BenchError, unknown
from relshot.episodes.hashing import fingerprint
from relshot.episodes.settings import Settings
from relshot.episodes.task import Kind
from relshot.methods.base import Method
from relshot.methods.file_access import method_packages

BUILT_IN = {
    "proto": ("relshot.methods.proto:Proto", "Prototypical network (Snell et al. 2017)"),
    "bert-pair": ("relshot.methods.bert_pair:BertPair", "BERT-PAIR (Gao et al. 2019)"),
    "pamn": ("relshot.methods.pamn:Pamn", "Piecewise attention matching network (Dai et al.)"),
    "proto-cnn": ("relshot.methods.proto_cnn:ProtoCnn", "Proto on a convolution over words"),
    "proto-adv": ("relshot.methods.proto_adv:ProtoAdv", "Adversarial Proto-CNN (Gao et al. 2019)"),
    "proto-desc": ("relshot.methods.proto_desc:ProtoDesc", "With descriptions (Liu et al. 2022)"),
    "mlman": ("relshot.methods.mlman:Mlman", "MLMAN (Ye and Ling 2019)"),
    "maml": ("relshot.methods.maml:Maml", "MAML (Finn et al. 2017), through learn2learn"),
    "anchor": ("relshot.methods.anchor:Anchor", "Our best few-shot method"),
    "llm": ("relshot.methods.llm:Llm", "A language model at an OpenAI-compatible endpoint"),
    "bilstm-att": ("relshot.methods.bilstm_att:BiLstmAttention", "BiLSTM with attention"),
    "swan": ("relshot.methods.swan:Swan", "Sliding-window attention network (Pan et al.)"),
    "r-bert": ("relshot.methods.r_bert:RBert", "R-BERT (Wu and He 2019)"),
    "spert": ("relshot.methods.spert:Spert", "SpERT (Eberts and Ulges 2020)"),
    "prgc": ("relshot.methods.prgc:Prgc", "PRGC (Zheng et al. 2021)"),
    "npam": ("relshot.methods.npam:Npam", "Nearest-pair addressing model (Li et al.)"),
}


def method_names() -> dict[str, str]:
    """Each name with a line about it: ours, then those that installed packages offer."""
    return {name: about for name, (_, about) in _named().items()}


def label_of(method: str | type[Method]) -> str:
    return method if isinstance(method, str) else method.__name__


def source_of(method: type[Method]) -> str:
    """As `--method` would name it."""
    file = getattr(sys.modules.get(method.__module__), "__file__", None)
    script = file and method.__module__.startswith(("__main__", "_method_"))
    return f"{Path(file).name if file and script else method.__module__}:{method.__name__}"


def find_method(name: str | type[Method]) -> type[Method]:
    """The class for a name, `module:Class` or `path/to/file.py:Class`. A class is only checked."""
    if not isinstance(name, str):
        return _checked(name)
    named = _named()
    target = named[name][0] if name in named else name
    source, _, class_name = target.rpartition(":")
    if not source:
        raise unknown("method", name, named, "For your own, write path/to/file.py:Class.")
    if name not in named and not source.endswith(".py"):
        _make_importable(Path.cwd())  # As under `python -m`.
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    except SystemExit as error:
        raise BenchError(f"Importing {source} called sys.exit({error.code!r}).") from error
    methods = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Method)
    }
    if class_name not in methods:
        raise unknown(f"method class in {source}", class_name, methods, "It must extend Method.")
    return _checked(methods[class_name])


def _checked(method: type[Method]) -> type[Method]:
    """The class, if it has the shape of a method."""
    name, config = method.__name__, method.Config
    if isabstract(method):
        raise BenchError(f"{name} must define {', '.join(sorted(method.__abstractmethods__))}.")
    if not issubclass(config, Settings) or any(
        f.is_required() for f in config.model_fields.values()
    ):
        raise BenchError(f"{name}.Config must extend Settings, with a default for every field.")
    if isinstance(method.kinds, str) or not method.kinds or set(method.kinds) - {*get_args(Kind)}:
        raise BenchError(f"{name}.kinds must be a tuple of some of {', '.join(get_args(Kind))}.")
    if method.trains and "train" not in config.model_fields:
        raise BenchError(f"{name}.Config must extend the Config of its base class.")
    try:
        signature(method.__init__).bind("self", "config", "schema")
    except TypeError:
        raise BenchError(f"{name}.__init__ must take (config, schema), and pass them on.") from None
    return method


def check_kind(method: type[Method], name: str, kind: Kind, task: str) -> None:
    """Refuse a task that the method cannot do, and name the methods that can."""
    if kind in method.kinds:
        return
    able = []
    for other in _named():
        with suppress(Exception):  # Another package's broken method is not this run's fault.
            able += [other] * (kind in find_method(other).kinds)
    raise BenchError(
        f"{name} cannot do {kind} tasks such as {task}: its `kinds` are {', '.join(method.kinds)}"
        f". Methods that can: {', '.join(able) or 'none that is installed'}."
    )


def _named() -> dict[str, tuple[str, str]]:
    offered = entry_points(group="relshot.methods")
    return BUILT_IN | {e.name: (e.value, e.value) for e in offered if e.name not in BUILT_IN}


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # Last, so that it shadows nothing.


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise BenchError(f"{name!r} is neither a module's name nor a .py file.")
    if not name.startswith("relshot."):
        method_packages.add(name.partition(".")[0])
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module is there, and one of its own imports failed.
        raise BenchError(
            f"No module {name!r}. Install it, or give a path: file.py:Class."
        ) from None


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    if not path.is_file():
        raise BenchError(f"There is no method file {path}.")
    _make_importable(path.parent)  # As under `python file.py`.
    spec = spec_from_file_location(f"_method_{fingerprint(str(path))}", path)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    # From source: cached bytecode can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
