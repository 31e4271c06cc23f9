"""Text in a column of numbers, as when one stray cell makes a file's reader take it all as text."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
#: Digits with the signs, separators, currencies and quotes that spreadsheets put around them.
_DRESSED = re.compile(
    r"""[\s'"=(<>~+\-\u2212\u2013]*(?:[A-Z]{0,2}[$£¥\u20a0-\u20bf]|USD|EUR|GBP|CHF)?[\s(+\-\u2212]*
    [.,]?\d[\d\s.,'\u2019]*(?:[eE][-+]?\d+)?
    (?:[$£¥\u20a0-\u20bf%]|USD|EUR|GBP|CHF)?[\s'")*\-]*""",
    re.VERBOSE,
)
#: A number and then one word, which is not the ending of "1st" or "22nd".
_MEASURED = re.compile(
    r"\s*[-+<>~\u2212]?[.,]?\d[\d.,]*+\s*(?!(?i:st|nd|rd|th)\b)((?:°\s?|[^\W\d_])\S*)\s*"
)
#: Fewer measurements than this are taken for categories, even if none repeats.
_LEAST_MEASURED = 5
#: Up to this many whole numbers, in text that has nothing else, are codes such as months.
_FEW_CODES = 12
CLEAN = (
    "correct such cells, or tell the file's reader about them, as with na_values=, thousands= "
    "and decimal= in pandas, or null_values= and decimal_comma= in Polars"
)
STRIP_UNIT = 'strip the unit and convert the rest, as with .str.removesuffix(" kg").astype(float)'


def looks_numeric(cell: Any) -> bool:
    """Return whether a person would read a cell as a number."""
    return not isinstance(cell, str) or _DRESSED.fullmatch(cell) is not None


def is_plain_number(cell: str) -> bool:
    """Return whether text is a number that needs only converting."""
    return _PLAIN.fullmatch(cell) is not None


def _present(cells: Iterable[Any]) -> Counter[Any]:
    return Counter(c for c in cells if isinstance(c, (str, int, float)) and c == c)


def measured_cell(distinct: Collection[Any], rows: int) -> str | None:
    """Return a cell such as "3 kg", if the distinct cells of a column are numbers with a unit.

    A few that repeat, such as "2 bedrooms" and "3 bedrooms", are categories.
    """
    if len(distinct) < _LEAST_MEASURED or len(distinct) <= min(_FEW_CODES, rows / 2):
        return None
    texts = (cell for cell in distinct if isinstance(cell, str))
    found = [match for match in map(_MEASURED.fullmatch, texts) if match]
    units = {match[1] for match in found}
    # Seats such as "12A" and "12B" differ in a letter, and codes such as "3f9c" in their whole end.
    are_codes = len(units) > 1 and (max(map(len, units)) == 1 or 4 * len(units) > len(found))
    return str(found[0][0]) if 2 * len(found) > len(distinct) and not are_codes else None


def misread_cell(cells: Sequence[Any]) -> tuple[int, str, str] | None:
    """Return the row and text of a cell that keeps a column from being numbers, and the remedy."""
    if mostly_numbers(cells) and (stray := stray_cell(cells)):
        return *stray, CLEAN
    uses = _present(cells)
    cell = measured_cell(uses, uses.total())
    return None if cell is None else (_row_of(cell, cells), cell, STRIP_UNIT)


def _row_of(text: str, cells: Sequence[Any]) -> int:
    return next(i for i, cell in enumerate(cells) if isinstance(cell, str) and cell == text)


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
    return _row_of(cell, cells), str(cell)
