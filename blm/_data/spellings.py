"""Labels that look like two spellings of one."""

import unicodedata
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from blm._common.warn import warn

#: Among more identifiers than this, two may be alike by chance.
MOST_COMPARED = 999


def two_spellings(labels: Iterable[Any], *, any_case: bool) -> tuple[Any, Any] | None:
    """Return two labels that differ only in spaces, in Unicode's form, or perhaps in case."""
    spellings: dict[str, Any] = {}
    for label in labels:
        word = " ".join(unicodedata.normalize("NFKC", str(label)).split())
        # Case is ignored only in longer words, since it tells apart codes such as the genotypes Aa
        # and AA.
        if any_case and len(word) > 2:
            word = word.casefold().removesuffix(".")
        if (first := spellings.setdefault(word, label)) != label:
            return first, label
    return None


def warn_of_twin_groups(labels: NDArray[Any] | None) -> None:
    """Warn if two groups, or two values of one of their keys, would print alike."""
    if labels is None or labels.dtype.kind not in "UO" or len(labels) > MOST_COMPARED:
        return
    rows = (label if isinstance(label, tuple) else (label,) for label in labels.tolist())
    for key in zip(*rows, strict=False):
        words = dict.fromkeys(part for part in key if isinstance(part, str))
        if twins := two_spellings(words, any_case=False):
            warn(
                f"groups has the labels {twins[0]!a} and {twins[1]!a}, which look like two "
                "spellings of one but are fitted apart; make them agree, or rename one",
                UserWarning,
            )
