"""How a saved state says that earlier releases must not read it."""

from typing import Any


class Since(dict[str, Any]):
    """Entries of a state that formats before ``version`` lack, and whose readers would misread."""

    version: int


def since(version: int, entries: dict[str, Any]) -> Since:
    """Return ``entries``, marked so that a file which holds them has at least this version."""
    marked = Since(entries)
    marked.version = version
    return marked
