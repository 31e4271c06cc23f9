"""What a diagnosis is made of."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

#: A finding names at most this many columns or rows.
_MOST_NAMED = 5


class Finding(str):
    """A problem with a model and its remedy, in plain words.

    Attributes
    ----------
    kind : str
        ``"scales"``, ``"dominance"``, ``"conflict"``, ``"collinearity"``, ``"shrinkage"``,
        ``"few_noise_rows"``, ``"curvature"``, ``"spread"``, ``"serial"``, ``"outliers"``,
        ``"leverage"`` or ``"calibration"``; ``"improper"`` in a batch; ``"unknown_width"`` or
        ``"few_clusters"`` under `Sandwich`; or ``"few_levels"`` in a multilevel model.
    """

    kind: str

    def __new__(cls, kind: str, text: str) -> Self:
        finding = super().__new__(cls, text)
        finding.kind = kind
        return finding

    def __reduce__(self) -> tuple[Any, ...]:
        return Finding, (self.kind, str(self))


class Findings(list[Finding]):
    """A list of findings, which also shows what could not be checked.

    Attributes
    ----------
    unchecked : tuple of str
        The checks that were not made, and why. They take no part in comparisons.
    """

    def __init__(self, findings: Iterable[Finding] = (), unchecked: Iterable[str] = ()) -> None:
        super().__init__(findings)
        self.unchecked = tuple(dict.fromkeys(unchecked))

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *(f"Not checked: {one}." for one in self.unchecked)])


def listed(items: Sequence[Any]) -> str:
    """Return words such as "'a', 'b' and 3 more"."""
    words = [repr(item) for item in items[:_MOST_NAMED]]
    if len(items) > _MOST_NAMED:
        words.append(f"{len(items) - _MOST_NAMED:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
