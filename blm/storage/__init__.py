"""Saving and loading, in the file format that docs/file-format.md describes."""

import os
from typing import Any

from blm._common.arguments import flag
from blm._stats import SufficientStats
from blm.absorbed import AbsorbedPosterior
from blm.base_posterior import PartialPosterior
from blm.errors import TooLargeError
from blm.multilevel import MultilevelPosterior
from blm.online.bank import StreamBank
from blm.online.stream import Stream
from blm.posterior import Posterior
from blm.storage.archive import FormatError, read_archive, write_archive
from blm.storage.atomic import replacing

__all__ = ["load", "save"]

#: The only classes that a file can ask for, by the names that the format gives them.
_KINDS: dict[str, type[SufficientStats | Posterior | Stream | StreamBank]] = {
    "SufficientStats": SufficientStats,
    "AbsorbedPosterior": AbsorbedPosterior,
    "MultilevelPosterior": MultilevelPosterior,
    "Posterior": Posterior,
    "Stream": Stream,
    "StreamBank": StreamBank,
}


def save(
    obj: SufficientStats | Posterior | Stream | StreamBank, path: str | os.PathLike[str]
) -> None:
    """Write statistics, a posterior, a stream or a bank to one file, for `load` to read.

    Saving is atomic: even if the process is killed, ``path`` holds the old file or the new.

    Parameters
    ----------
    obj : SufficientStats, Posterior, Stream or StreamBank
        Other threads may go on updating a stream or a bank meanwhile.
    path : str or path-like
        No suffix is added. A symbolic link is followed, and a file that is replaced hands on
        its permissions.
    """
    kind = next((name for name, cls in _KINDS.items() if isinstance(obj, cls)), None)
    if isinstance(obj, PartialPosterior):
        obj.state()  # which raises, and says what to keep instead
    if kind is None:
        raise TypeError(f"obj must be one of {', '.join(_KINDS)}; got {type(obj).__name__}")
    state = obj.state()
    with replacing(_check_path(path)) as file:
        write_archive(file, kind, state)


def load(path: str | os.PathLike[str], *, trust_formula: bool = False) -> Any:
    """Read a file that `save` wrote. Nothing in it is unpickled, and by default nothing is run.

    Parameters
    ----------
    path : str or path-like
    trust_formula : bool
        Whether to load a model that has a formula. A formula is code, so pass True only for a
        file that you would run as a program.

    Returns
    -------
    SufficientStats, Posterior, Stream or StreamBank
        Whichever was saved.

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, not blm's, or in a newer format; or if it holds a
        formula that is not trusted.
    """
    path, trust_formula = _check_path(path), flag(trust_formula, "trust_formula")
    try:
        with open(path, "rb") as file:
            kind, state = read_archive(file, trust_formula)
        return _rebuild(kind, state)
    except FormatError as error:
        raise ValueError(f"cannot load {path!r}: {error}") from error.__cause__


def _rebuild(kind: str, state: dict[str, Any]) -> Any:
    if kind not in _KINDS:
        raise FormatError(f"it holds a {kind!r:.80}, which this release of blm does not know")
    try:
        return _KINDS[kind].from_state(state)
    except TooLargeError:
        raise  # the file may be sound, and this machine too small
    except KeyError as error:
        raise FormatError(f"its {kind} lacks the entry {error}") from error
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise FormatError(f"its {kind} is not valid: {error}") from error


def _check_path(path: Any) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(f"path must be a str or a path-like object; got {type(path).__name__}")
    return os.fsdecode(path)
