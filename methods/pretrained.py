"""Finding and loading a Hugging Face encoder, by hub name or from a folder."""

from pathlib import Path
from typing import Any

lazy import torch
lazy from huggingface_hub import hf_hub_download, try_to_load_from_cache
lazy from tokenizers import Tokenizer, normalizers
lazy from transformers import (
    AutoModel,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    logging,
)
lazy from transformers.models.auto.tokenization_auto import get_tokenizer_config
lazy from transformers.utils.hub import cached_file

from relshot.episodes.errors import BenchError
from relshot.episodes.hashing import file_fingerprint, fingerprint

_SUPPORTED = "Use a BERT- or RoBERTa-like encoder, such as google-bert/bert-base-cased."


def revision(name: str) -> str:
    """What identifies the encoder's content: a hub commit, or a hash of the folder's files.

    A hub model stays at the commit that is in the cache, so a repeated run needs no network.
    """
    folder = Path(name).expanduser()
    if not folder.is_dir():
        return _hub_commit(name)
    return fingerprint({p.name: file_fingerprint(p) for p in folder.iterdir() if p.is_file()})


def load_pretrained(name: str, layers: int = 0) -> tuple[PreTrainedTokenizerBase, PreTrainedModel]:
    """The tokenizer and the model: all of it, or that many of its lower `layers`.

    Raises:
        BenchError: The checkpoint is unavailable or incomplete, or its architecture is unsupported.
    """
    # We check the loaded keys ourselves, and have progress bars of our own.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    folder = Path(name).expanduser()
    source, commit = (str(folder), None) if folder.is_dir() else (name, _hub_commit(name))
    depth: dict[str, Any] = {"num_hidden_layers": layers} if layers else {}
    try:
        tokenizer = _load_tokenizer(source, commit)
        model, report = AutoModel.from_pretrained(
            source,
            revision=commit,
            trust_remote_code=False,
            use_kernels=False,  # They are code from the hub, which no hash of ours covers.
            dtype=torch.float32,
            output_loading_info=True,
            **depth,
        )
    except Exception as error:  # Each architecture raises its own types; tokenizers, bare ones.
        raise _unavailable(name, error) from None
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        advice = ", or fewer encoder_layers" if layers else ""
        raise BenchError(
            f"The encoder {name} lacks {len(missing)} weights, such as {missing[0]}. "
            f"They would be random: use a complete checkpoint{advice}."
        )
    if report["missing_keys"]:  # Many checkpoints have no pooler. Do without it, not with noise.
        model.pooler = None
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise BenchError(f"The encoder {name} has no vocabulary. Save its tokenizer beside it.")
    if tokenizer.cls_token is None or model.config.is_encoder_decoder:
        raise BenchError(f"{name} is not a BERT- or RoBERTa-like encoder.")
    if not tokenizer.is_fast:
        raise BenchError(f"The encoder {name} needs a fast tokenizer (a tokenizer.json file).")
    _validate_architecture(name, tokenizer, model)
    return tokenizer, model


def _load_tokenizer(source: str, commit: str | None) -> PreTrainedTokenizerBase:
    """Load the tokenizer, without lowercasing that only its class's default asks for."""
    options: dict[str, Any] = {"revision": commit, "trust_remote_code": False}
    tokenizer = AutoTokenizer.from_pretrained(source, **options)
    if not tokenizer.is_fast or not _lowercases(tokenizer.backend_tokenizer):
        return tokenizer
    if "do_lower_case" in get_tokenizer_config(source, revision=commit):
        return tokenizer
    overrides: dict[str, Any] = {"do_lower_case": False}
    if path := cached_file(
        source, "tokenizer.json", revision=commit, _raise_exceptions_for_missing_entries=False
    ):
        # transformers rebuilds the normalizer from its defaults, ignoring the one in this file.
        saved = Tokenizer.from_file(path)
        is_cased = not _lowercases(saved)
        if isinstance(saved.normalizer, normalizers.BertNormalizer):
            overrides["strip_accents"] = saved.normalizer.strip_accents
            overrides["tokenize_chinese_chars"] = saved.normalizer.handle_chinese_chars
    else:
        is_cased = _has_cased_vocabulary(tokenizer)
    return AutoTokenizer.from_pretrained(source, **options, **overrides) if is_cased else tokenizer


def _lowercases(backend: Tokenizer) -> bool:
    return backend.normalizer is not None and "a" in backend.normalizer.normalize_str("A")


def _has_cased_vocabulary(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Return whether uppercase entries number at least an alphabet's 26, or 1% of the words."""
    entries = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()
    words = [word for entry in entries if (word := entry.lstrip("#▁")).isalpha()]
    cased_count = sum(word != word.lower() for word in words)
    return cased_count > 0 and cased_count >= min(26, len(words) / 100)


def _validate_architecture(name: str, tokenizer: Any, model: Any) -> None:
    """Raise a `BenchError` unless the model has the interface that `Backbone` uses."""
    try:
        reason = _find_incompatibility(tokenizer, model)
    except Exception as error:  # An arbitrary architecture's forward pass can raise any type.
        reason = f"{type(error).__name__}: {_get_first_line(error)}"
    if reason:
        raise BenchError(
            f"The encoder {name} (model_type {model.config.model_type!r}) is not supported: "
            f"{reason.rstrip('.')}. {_SUPPORTED}"
        )


def _find_incompatibility(tokenizer: Any, model: Any) -> str | None:
    if not hasattr(model, "embeddings"):
        return "it has no `embeddings` module"
    if not isinstance(getattr(model.embeddings, "padding_idx", 0), int):
        return "`embeddings.padding_idx` is not an integer"
    for key in "hidden_size", "max_position_embeddings":
        if (getattr(model.config, key, None) or 0) <= 0:
            return f"its configuration has no positive `{key}`"
    table = model.get_input_embeddings()
    if tokenizer.vocab_size > len(table.weight):
        return (
            f"its tokenizer has {tokenizer.vocab_size:,} IDs for {len(table.weight):,} embeddings"
        )
    example = tokenizer("a b c d", return_tensors="pt", return_attention_mask=True)
    if example.sequence_ids()[0] is not None:
        return "its tokenizer does not start a sequence with a classification token"
    ids, mask = example.input_ids, example.attention_mask
    with torch.no_grad():
        expected = model(input_ids=ids, attention_mask=mask).last_hidden_state
        actual = model(inputs_embeds=table(ids), attention_mask=mask).last_hidden_state
    if actual.shape != (*ids.shape, model.config.hidden_size):
        return f"it returns states of shape {tuple(actual.shape)} for {ids.shape[1]} subwords"
    if not torch.allclose(actual, expected, atol=1e-4, equal_nan=True):
        return "`inputs_embeds` and `input_ids` give different states"
    return None


def _hub_commit(name: str) -> str:
    try:
        cached = try_to_load_from_cache(name, "config.json")
        config = cached if isinstance(cached, str) else hf_hub_download(name, "config.json")
    except (OSError, ValueError) as error:
        raise _unavailable(name, error) from None
    return Path(config).parent.name


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _unavailable(name: str, error: Exception) -> BenchError:
    cause = _get_first_line(error)
    return BenchError(
        f"Cannot load the encoder {name!r}: {cause} Give --encoder the name of a model on the "
        "Hugging Face hub, or a folder saved with save_pretrained."
    )
