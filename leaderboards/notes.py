"""Predicates on the notes of a result."""

from collections.abc import Iterable


def has_shared_text_count(notes: Iterable[str]) -> bool:
    return any("also in the training data" in note for note in notes)


def is_shortened(notes: Iterable[str]) -> bool:
    return any(note.startswith("shortened") for note in notes)


def is_transductive(notes: Iterable[str]) -> bool:
    return any(note.startswith("transductive") for note in notes)
