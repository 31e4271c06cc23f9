"""Group labels as plain data, so that a file can hold them without pickle."""

import datetime
import decimal
import fractions
import ipaddress
import pathlib
import sys
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.extras import require

#: The kinds of label that are written as text, and how to read each back. Subclasses come first.
_AS_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "fraction": (fractions.Fraction, lambda text: fractions.Fraction(*map(int, text.split("/")))),
    "uuid": (uuid.UUID, uuid.UUID),
    "path": (pathlib.PurePath, pathlib.Path),
    "ipv4": (ipaddress.IPv4Address, ipaddress.IPv4Address),
    "ipv6": (ipaddress.IPv6Address, ipaddress.IPv6Address),
}
_TICK = datetime.timedelta(microseconds=1)
_PARSERS: dict[str, Callable[[str], Any]] = {
    **{kind: parse for kind, (_, parse) in _AS_TEXT.items()},
    "bytes": bytes.fromhex,
    "microseconds": lambda text: int(text) * _TICK,
    "period": lambda text: _pandas().Period(*text.rsplit(" ", 1)),
    "timestamp": lambda text: _pandas().Timestamp(text),
    "nanoseconds": lambda text: _pandas().Timedelta(int(text)),
    "missing": lambda text: {"<NA>": _pandas().NA, "NaT": _pandas().NaT}[text],
}
#: The kinds of label that are written as a list of parts, and how to put those together.
_BUILDERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *parts: parts,
    "frozenset": lambda *parts: frozenset(parts),
    "interval": lambda left, right, closed: _pandas().Interval(
        *map(_as_end, (left, right)), closed
    ),
    "datetime64": lambda ticks, *unit: np.datetime64(ticks, unit),
    "timedelta64": lambda ticks, *unit: np.timedelta64(ticks, unit),
}


def labels_state(labels: NDArray[Any]) -> Any:
    """Return an array of a plain type, or a list in which each other label is [kind, value]."""
    return [_encode(label) for label in labels] if labels.dtype.hasobject else labels


def labels_from_state(state: Any) -> Any:
    """Undo `labels_state`."""
    return state if isinstance(state, np.ndarray) else [_decode(label) for label in state]


def _encode(label: Any) -> Any:
    if isinstance(label, (np.datetime64, np.timedelta64)):
        return [type(label).__name__, [int(label.astype(np.int64)), *np.datetime_data(label.dtype)]]
    if isinstance(label, (np.number, np.str_, np.bool_)):
        return label.item()
    if isinstance(label, (tuple, frozenset)):
        kind = "tuple" if isinstance(label, tuple) else "frozenset"
        return [kind, [_encode(part) for part in label]]
    if isinstance(label, bytes):
        return ["bytes", label.hex()]
    if (pandas := sys.modules.get("pandas")) and (encoded := _encode_pandas(label, pandas)):
        return encoded
    if isinstance(label, datetime.timedelta):
        return ["microseconds", label // _TICK]
    for kind, (cls, parse) in _AS_TEXT.items():
        if isinstance(label, cls) and parse(str(label)) == label:
            return [kind, str(label)]
    return label  # it can still be pickled, and `save` refuses it unless it is plain


def _encode_pandas(label: Any, pandas: Any) -> list[Any] | None:
    """Return [kind, value] for a label that no type of the standard library can stand for."""
    if label is pandas.NA or label is pandas.NaT:  # as a part of a tuple
        return ["missing", str(label)]
    if isinstance(label, pandas.Interval):
        return ["interval", [_encode(label.left), _encode(label.right), label.closed]]
    if isinstance(label, pandas.Period):
        return ["period", f"{label} {label.freqstr}"]
    if isinstance(label, pandas.Timestamp) and label.nanosecond:
        return ["timestamp", str(label)]
    if isinstance(label, pandas.Timedelta) and label.nanoseconds:
        return ["nanoseconds", label.value]
    return None


def _decode(label: Any) -> Any:
    if not isinstance(label, list):
        return label
    kind, value = label
    try:
        if kind in _BUILDERS:
            return _BUILDERS[kind](*map(_decode, value))
        return _PARSERS[kind](str(value))
    except ArithmeticError:
        raise ValueError(f"expected a {kind} label; got {value!r}") from None


def _as_end(end: Any) -> Any:
    """Return an end of an interval in the types that pandas takes."""
    if isinstance(end, datetime.datetime):
        stamp = _pandas().Timestamp(end)
        # Both ends need the same zone, and summer time can give them different offsets.
        return stamp.tz_convert("UTC") if stamp.tzinfo else stamp
    return _pandas().Timedelta(end) if isinstance(end, datetime.timedelta) else end


def _pandas() -> Any:
    return require("pandas", "pandas")
