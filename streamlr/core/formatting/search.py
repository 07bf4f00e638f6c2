"""Normalize names for substring search."""

import unicodedata

# Unicode does not decompose these letters, but users without them type the base letter.
_STROKED_LETTERS = str.maketrans("øłđħı", "oldhi")


def normalize_for_search(text: str) -> str:
    """Return `text` in lower case, without accents and without surrounding spaces.

    >>> normalize_for_search("Zürich"), normalize_for_search("ŁÓDŹ"), normalize_for_search("Straße")
    ('zurich', 'lodz', 'strasse')
    """
    if text.isascii():
        return text.lower().strip()
    letters = unicodedata.normalize("NFKD", text).casefold().translate(_STROKED_LETTERS)
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).strip()
