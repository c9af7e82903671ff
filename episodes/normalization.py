"""Unicode normalization, shared by labels and by the comparison of texts."""

import unicodedata

lazy import regex


def normalize_unicode(text: str) -> str:
    """Return `text` case-folded, in NFKC, and without format characters such as U+200B."""
    visible = text if text.isprintable() else regex.sub(r"\p{Cf}", "", text)
    # Case folding can undo the normalization, and NFKC can produce capitals.
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", visible).casefold())
