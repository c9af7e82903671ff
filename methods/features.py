"""Embedded word features: part of speech and dependency from spaCy, hypernyms from WordNet."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, Field
from torch import Tensor, nn
lazy from spacy.tokens import Doc

from relshot.episodes.errors import BenchError
from relshot.episodes.hashing import fingerprint
from relshot.episodes.instances import Indices, Instance
from relshot.episodes.settings import CommaList, Settings
from relshot.methods.optional import library
from relshot.methods.wordnet import WordNet, wordnet_fingerprint
from relshot.methods.words import bag_means

Feature = Literal["pos", "dependency", "hypernym"]
_Sorted = AfterValidator(lambda names: tuple(sorted(set(names))))
_COMPONENTS = {"pos": "tagger", "dependency": "parser"}


class FeatureSettings(Settings):
    features: Annotated[tuple[Feature, ...], CommaList, _Sorted] = ()
    feature_width: int = Field(25, ge=1)
    spacy_model: str = "en_core_web_sm"
    wordnet: str = "/usr/share/wordnet"


def feature_resources(config: FeatureSettings) -> dict[str, str]:
    resources = {}
    if config.features:
        meta = _pipeline(config.spacy_model).meta
        resources["spacy_model"] = fingerprint([meta.get(k) for k in ("lang", "name", "version")])
    if "hypernym" in config.features:
        resources["wordnet"] = wordnet_fingerprint(config.wordnet)
    return resources


class Features(nn.Module):
    """A word's hypernym feature is the mean embedding of all its hypernyms, up to the root."""

    def __init__(self, config: FeatureSettings) -> None:
        super().__init__()
        self._nlp = _pipeline(config.spacy_model)
        self._wordnet = WordNet(config.wordnet) if "hypernym" in config.features else None
        self._labels: dict[str, dict[str, int]] = {}
        self.tables = nn.ParameterDict()
        for feature in config.features:
            if component := _COMPONENTS.get(feature):
                if not (labels := self._nlp.pipe_labels.get(component)):
                    raise BenchError(f"{config.spacy_model} has no {component}, for {feature}.")
                self._labels[feature] = {label: i for i, label in enumerate(labels)}
            rows = len(self._labels.get(feature) or self._wordnet or ())
            self.tables[feature] = nn.Parameter(0.5 * torch.randn(rows, config.feature_width))
        self.width = len(config.features) * config.feature_width
        self._parsed: dict[tuple[str, ...], list[dict[str, list[int]]]] = {}

    def parse(self, instances: Sequence[Instance]) -> None:
        """Each sentence is parsed once, with the instance's own tokens."""
        new = list(dict.fromkeys(i.tokens for i in instances if i.tokens not in self._parsed))
        docs = (Doc(self._nlp.vocab, [word or " " for word in tokens]) for tokens in new)
        for tokens, doc in zip(new, self._nlp.pipe(docs), strict=True):
            self._parsed[tokens] = [{f: self._bag(f, word) for f in self.tables} for word in doc]

    def forward(self, instances: Sequence[Instance], ids: Indices) -> Tensor:
        """[rows, positions, width] for the tokens `ids`; zeros where an id is below 0."""
        self.parse(instances)
        words: list[dict[str, list[int]]] = [
            self._parsed[instance.tokens][i] if i >= 0 else {}
            for instance, row in zip(instances, ids.tolist(), strict=True)
            for i in row
        ]
        parts = [bag_means([w.get(f, ()) for w in words], t) for f, t in self.tables.items()]
        return torch.cat(parts, -1).unflatten(0, ids.shape)

    def _bag(self, feature: str, word: Any) -> list[int]:
        if self._wordnet and feature == "hypernym":
            return self._wordnet.hypernyms(word.lemma_, word.pos_)
        label = self._labels[feature].get(word.tag_ if feature == "pos" else word.dep_)
        return [] if label is None else [label]


@cache
def _pipeline(name: str) -> Any:
    spacy = library("spacy")
    # The name may come from a stored result, and spaCy would import any package of that name.
    if name not in spacy.util.get_installed_models():
        raise BenchError(
            f"The spaCy model {name} is not installed. Run: python -m spacy download {name}"
        )
    return spacy.load(name, exclude=["ner"])
