"""Labels and entity types: their normal form, their direction, and the null label."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache

from relshot.episodes.errors import BenchError, unknown
from relshot.episodes.normalization import normalize_unicode

SEMEVAL_LABELS = (
    *(
        f"{relation}({direction})"
        for relation in (
            "Cause-Effect",
            "Component-Whole",
            "Content-Container",
            "Entity-Destination",
            "Entity-Origin",
            "Instrument-Agency",
            "Member-Collection",
            "Message-Topic",
            "Product-Producer",
        )
        for direction in ("e1,e2", "e2,e1")
    ),
    "Other",
)

_USUAL_NULL = re.compile(r"other|no[-_ ]?relation|n/?a")
MAX_LABELS = 2000
_DIRECTION = re.compile(
    r"\s*[(\uff08]\s*(e1\s*[,\uff0c]\s*e2|e2\s*[,\uff0c]\s*e1)\s*[)\uff09]$", re.IGNORECASE
)


def undirected(label: str) -> str:
    return _DIRECTION.sub("", label)


@lru_cache(4096)
def clean_label(text: str) -> str:
    """Without a spreadsheet's quotes, and with its direction written in the official way."""
    label = text.strip().strip('"').strip()
    return _DIRECTION.sub(lambda found: "".join(normalize_unicode(found[0]).split()), label)


@lru_cache(4096)
def normalize_label(label: str) -> str:
    """Return the normal form of a label or entity type. Labels with the same one are one label.

    It ignores letter case, Unicode form, surrounding quotes and whitespace, and repeated spaces.
    """
    return clean_label(" ".join(normalize_unicode(label).split()))


def normalize_relation(label: str) -> str:
    """Return the normal form of `label` without its direction."""
    return undirected(normalize_label(label))


def build_label_map(labels: Iterable[str], known: Iterable[str] = ()) -> dict[str, str]:
    """Map each of `labels` to one spelling per normal form.

    Args:
        labels: The labels as written, with repetitions. The most frequent spelling is chosen, and
            both directions of a relation get the same one.
        known: Labels whose spelling takes precedence. Each maps to itself, so official labels
            that share a normal form stay distinct.
    """
    counts, known = Counter(labels), set(known)
    name_counts: Counter[str] = Counter()
    for label, count in counts.items():
        name_counts[_split_direction(label)[0]] += count
    # Of the names with one normal form, the last in this list is chosen.
    names = sorted(name_counts, key=lambda name: (name_counts[name], name))
    names += sorted(_split_direction(label)[0] for label in known)
    spelling = {normalize_label(name): name for name in names}
    known_spelling = {normalize_label(label): label for label in sorted(known)}

    def choose_spelling(label: str) -> str:
        for candidate in (label, clean_label(label)):
            if candidate in known:
                return candidate
        name, direction = _split_direction(label)
        default = spelling[normalize_label(name)] + direction
        return known_spelling.get(normalize_label(label), default)

    return {label: choose_spelling(label) for label in counts}


def resolve_label(label: str, known: Collection[str]) -> str:
    """Return the spelling of `label` among `known`, or `label` itself if it is none of them."""
    if label in known:
        return label
    normal_form = normalize_label(label)
    return max((name for name in known if normalize_label(name) == normal_form), default=label)


def find_shared_relations(labels: Iterable[str], others: Iterable[str]) -> list[str]:
    """Return the `labels` whose relation is among `others`, in any spelling or direction."""
    relations = set(map(normalize_relation, others))
    return sorted(label for label in set(labels) if normalize_relation(label) in relations)


def _split_direction(label: str) -> tuple[str, str]:
    """Return the relation's name and its direction suffix, which may be empty."""
    label = clean_label(label)
    name = undirected(label)
    return name, label[len(name) :]


def find_null(
    labels: Collection[str], named: str = "auto", *, official: bool = False, required: bool = True
) -> str | None:
    """The label for "no relation": the one `named`, or one of the usual names; or none, for ""."""
    if official and named != "auto":
        raise BenchError("SemEval's null label is Other. To set data.null, use --task classify.")
    pattern = _USUAL_NULL if named == "auto" else re.compile(re.escape(normalize_label(named)))
    spellings = set(build_label_map(labels).values())
    found = sorted(label for label in spellings if pattern.fullmatch(normalize_label(label)))
    if len(found) > 1:
        raise BenchError(
            f"Both {found[0]} and {found[1]} could mean that there is no relation. Say which "
            f"does: --set data.null={found[0]}."
        )
    if required and not found and named not in ("auto", ""):
        raise unknown("label for data.null", named, labels)
    return found[0] if found else None
