"""The interface of a method that learns. The harness owns the loop; the method gives a loss."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field
from torch import OutOfMemoryError, Tensor, backends, nn

from relshot.episodes.settings import Incidental, Settings
from relshot.episodes.task import Split, Training
from relshot.methods.backbone import Backbone, InferencePrecision
from relshot.methods.base import Method

Precision = Literal["auto", "fp32", "bf16", "fp16"]
_MIN_COMPILED_STEPS = 3000
"""A shorter schedule would not repay the compilation time."""

# By default cuDNN rounds fp32 convolutions and LSTMs to ten bits, in a way that varies by batch.
backends.cudnn.allow_tf32 = False


class TrainSettings(Settings):
    """The schedule. docs/running.md describes each setting."""

    steps: int = Field(400, ge=0)
    start: Annotated[str, Incidental] = ""  # A model's id has those weights' hash instead.
    accumulate: int = Field(1, ge=1)
    optimiser: Literal["adamw", "adadelta", "sgd"] = "adamw"
    lr: float = Field(1e-4, gt=0)
    warmup: int = Field(20, ge=0)
    decay: Literal["linear", "step", "none"] = "linear"
    weight_decay: float = Field(0.01, ge=0)
    clip: float = Field(1.0, gt=0)
    precision: Annotated[Precision, Incidental] = "auto"  # A model's id has what it comes to.
    dev_every: int = Field(200, ge=1)
    dev_items: int = Field(1000, ge=1)
    select: Literal["best", "last"] = "best"
    patience: int = Field(5, ge=0)
    keep: float = Field(1.0, gt=0, le=1)
    save_every: Annotated[int, Incidental] = Field(100, ge=1)


class TrainableConfig(Settings):
    train: TrainSettings = TrainSettings()


class Trainable(Method, nn.Module):
    Config: ClassVar[type[Settings]] = TrainableConfig
    trains = True
    out_of_memory = (OutOfMemoryError,)

    def prepare(self, data: Training[Any]) -> None:
        """Set initial weights from the training data. Runs before training starts or resumes."""

    @abstractmethod
    def batch(self, data: Training[Any], seed: int, index: int) -> Any:
        """Batch number `index`: a pure function of the arguments, so that training can resume."""

    @abstractmethod
    def loss(self, batch: Any) -> Tensor: ...

    def compute_merged_loss(self, batches: Sequence[Any]) -> Tensor | None:
        """Return the mean loss of `batches` from one forward pass, or None if it could differ."""
        return None

    def learning_rate(self, name: str) -> float:
        """The peak rate for the parameter of that name. Equal rates form an optimiser group."""
        return float(self.config.train.lr)

    def calibrate(self, dev: Split[Any, Any]) -> None:
        """Fit thresholds on dev data, after training. Keep them in buffers, which are saved."""

    def before_training(self) -> None:
        """The trainer takes over, which clears gradients only between steps."""
        for encoder in self._encoders():
            encoder.before_training(compile_layers=self.config.train.steps >= _MIN_COMPILED_STEPS)

    def set_precision(self, precision: InferencePrecision) -> None:
        """Set the encoders' precision in evaluation mode, until `after_training`."""
        for encoder in self._encoders():
            encoder.precision = precision

    def list_required_parameters(self) -> dict[str, nn.Parameter]:
        """Return the parameters that training must reach. A head may ignore an encoder's pooler."""
        poolers = [getattr(encoder.model, "pooler", None) for encoder in self._encoders()]
        optional = {p for pooler in poolers if pooler is not None for p in pooler.parameters()}
        return {
            name: parameter
            for name, parameter in self.named_parameters()
            if parameter.requires_grad and parameter.numel() and parameter not in optional
        }

    def economise(self) -> None:
        """Memory has run out. From now on, get the same gradients with less, in more time."""
        for encoder in self._encoders():
            encoder.economise()

    def after_training(self) -> None:
        """The weights are final. Only `predict` follows."""
        for encoder in self._encoders():
            encoder.after_training()
        self.eval()

    def _encoders(self) -> list[Backbone]:
        return [module for module in self.modules() if isinstance(module, Backbone)]
