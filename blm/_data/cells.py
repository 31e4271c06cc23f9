"""Text in a column of numbers, as when one stray cell makes a file's reader take it all as text."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
#: Digits with the signs, separators, currencies and quotes that spreadsheets put around them.
_DRESSED = re.compile(
    r"""[\s'"=(<>~+\-\u2212\u2013]*(?:[A-Z]{0,2}[$£¥\u20a0-\u20bf]|USD|EUR|GBP|CHF)?[\s(+\-\u2212]*
    [.,]?\d[\d\s.,'\u2019]*(?:[eE][-+]?\d+)?
    (?:[$£¥\u20a0-\u20bf%]|USD|EUR|GBP|CHF)?[\s'")*\-]*""",
    re.VERBOSE,
)
#: Up to this many whole numbers, in text that has nothing else, are codes such as months.
_FEW_CODES = 12
CLEAN = (
    "correct such cells, or tell the file's reader about them, as with na_values=, thousands= "
    "and decimal= in pandas, or null_values= and decimal_comma= in Polars"
)


def looks_numeric(cell: Any) -> bool:
    """Return whether a person would read a cell as a number."""
    return not isinstance(cell, str) or _DRESSED.fullmatch(cell) is not None


def is_plain_number(cell: str) -> bool:
    """Return whether text is a number that needs only converting."""
    return _PLAIN.fullmatch(cell) is not None


def _present(cells: Iterable[Any]) -> Counter[Any]:
    return Counter(c for c in cells if isinstance(c, (str, int, float)) and c == c)


def mostly_numbers(cells: Sequence[Any]) -> bool:
    """Return whether some text is better taken for numbers than for categories."""
    uses = _present(cells)
    numeric = [times for cell, times in uses.items() if looks_numeric(cell)]
    is_few = len(uses) <= min(_FEW_CODES, uses.total() / 2)
    if is_few and all(isinstance(cell, str) and cell.isdecimal() for cell in uses):
        return False
    return 2 * len(numeric) > len(uses) or 2 * sum(numeric) > uses.total()


def stray_cell(cells: Sequence[Any]) -> tuple[int, str] | None:
    """Return the place and the text of the cell that is least like a number, if any is text."""
    texts = [cell for cell in _present(cells) if isinstance(cell, str)]
    if not texts:
        return None
    cell = min(texts, key=lambda text: (looks_numeric(text), is_plain_number(text)))
    return next(i for i, c in enumerate(cells) if isinstance(c, str) and c == cell), str(cell)
