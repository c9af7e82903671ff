"""Whether the packed layers compute exactly what a model's own forward pass would."""

from typing import Any

from torch import nn
from torch.nn.modules import module as module_state

PACKABLE = {"bert", "camembert", "roberta", "xlm-roberta"}
"""Architectures with BERT's layer."""

type Structure = list[tuple[type, object]]


def record_structure(model: Any) -> Structure | None:
    """Describe a model as it was loaded, or return None if its architecture cannot be packed."""
    config = model.config
    if config.model_type not in PACKABLE or config.is_decoder or getattr(config, "is_causal", 0):
        return None
    structure = _list_structure(list(model.modules()))
    packages = {forward.__module__.partition(".")[0] for _, forward in structure}
    return structure if packages <= {"relshot", "torch", "transformers"} else None


def is_packable(model: Any, structure: Structure | None) -> bool:
    """Check that `model` still has that `structure`, with no hook and no patched method.

    A wrapper, an adapter or a hook may do anything, so any of them needs the model's own pass.
    """
    if structure is None or module_state._has_any_global_hook():
        return False
    modules = list(model.modules())
    return (
        _list_structure(modules) == structure
        and model.config._attn_implementation in ("sdpa", "eager")
        and not model.config.is_decoder
        and not any(map(_is_customized, modules))
    )


def _list_structure(modules: list[nn.Module]) -> Structure:
    return [(type(module), type(module).forward) for module in modules]


def _is_customized(module: nn.Module) -> bool:
    attributes = vars(module)
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in attributes
        or "feed_forward_chunk" in attributes
    )
