"""The interface of every method. One that needs no training only writes `predict`."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from relshot.episodes.settings import Settings
from relshot.episodes.task import Kind, Schema, Task
from relshot.methods.file_access import ModuleRecord, method_packages, module_records


class Method(ABC):
    kinds: ClassVar[Sequence[Kind]] = ("few-shot",)
    Config: ClassVar[type[Settings]] = Settings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"quick": {}}
    """For each preset, the settings that differ from `Config`'s defaults, by dotted key."""
    trains: ClassVar[bool] = False
    fields: ClassVar[Sequence[str]] = ()
    """The further fields of the user's records that it reads, from each input's `extra`."""
    descriptions: ClassVar[bool] = False
    """Whether episodes have their relations' descriptions, unless `data.descriptions` is given."""
    chosen_on: ClassVar[Collection[str]] = ()
    """The data sets that helped to choose its defaults. Results on those say so."""
    address: ClassVar[str] = ""
    """The setting that says where it sends its inputs, if it does."""
    transductive: ClassVar[bool] = False
    """Whether a prediction may depend on other evaluated items. Results and boards then say so."""
    uses_unlabelled: ClassVar[bool] = False
    """Whether training needs the task's unlabelled text."""
    paper_trains_on_dev: ClassVar[bool] = False
    """Whether a supervised task's `--protocol paper` adds the dev data to the training data."""
    cpu_items: ClassVar[int | None] = None
    """How many episodes to evaluate on a CPU, where the default number would take too long.

    A none-of-the-above rule is then fitted on as many, on any device.
    """
    block_size: ClassVar[int] = 500
    """About how many items one call of `predict` gets. Evaluation resumes from the last block."""
    shares_work: ClassVar[bool] = False
    """Whether it reuses work between tasks on the same data, if their blocks come in step."""
    out_of_memory: ClassVar[tuple[type[Exception], ...]] = ()
    """What `predict` raises when fewer inputs might fit."""
    __module_record__: ClassVar[ModuleRecord | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("relshot."):
            method_packages.add(cls.__module__.partition(".")[0])
        filename = getattr(sys.modules.get(cls.__module__), "__file__", "")
        cls.__module_record__ = module_records.get(filename)

    def __init__(self, config: Any, schema: Schema) -> None:
        super().__init__()
        self.config = config
        self.schema = schema

    @classmethod
    def preset(cls, name: str, task: Task[Any, Any, Any]) -> Mapping[str, Any]:
        """That preset's settings, for a method whose presets depend on the task."""
        return cls.presets.get(name, {})

    @classmethod
    def suited(cls, config: Any, task: Task[Any, Any, Any]) -> dict[str, Any]:
        """Settings that follow from the others and from the task. They yield to the user's."""
        return {}

    @classmethod
    def answers_none(cls, config: Any) -> bool:
        """Whether it scores none-of-the-above where episodes ask. Else the shared rule does."""
        return False

    @classmethod
    def resources(cls, config: Any) -> dict[str, str]:
        """A hash of each outside thing that the model needs, such as a file of word vectors."""
        return {}

    @abstractmethod
    def predict(self, inputs: Any) -> Any:
        """One prediction for each input, as a list, an array or a tensor.

        It may depend on no other input, unless the method is `transductive`. For few-shot tasks
        the inputs are `Episodes`, and a prediction is a score for each class, or None for no
        answer. For classification they are a list of `Instance`, and a prediction is one of
        `schema.relations`, or a dict with that as its `label`. For extraction they are a list of
        `Text`, and a prediction is a `Found`.
        """

    def attention(self, inputs: Any) -> Any:
        """For reports: by episode and class, a weight for each token of two sentences.

        Those are the class's first support sentence and the query. None, if there are no weights.
        """
        return None

    def work(self, inputs: Any) -> float:
        """The cost of predicting `inputs`, in any unit. It scales the estimate of a run's time."""
        return len(inputs)

    def describe(self, inputs: Any) -> dict[str, Any]:
        """Figures for the result's details, such as how many inputs had to be cropped."""
        return {}
