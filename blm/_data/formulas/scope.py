"""The functions and values that a formula takes from outside its frame, and how they are kept."""

import datetime
import importlib
import pickle
import pkgutil
import sys
from collections import ChainMap
from collections.abc import Mapping
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

_SEQUENCES = {"list": list, "tuple": tuple}


def callers_scope() -> Mapping[str, Any]:
    """Return the variables of the nearest caller outside blm."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "blm":
        frame = frame.f_back
    return ChainMap(frame.f_locals, frame.f_globals)


class Module(NamedTuple):
    """Stands for a module in a pickle, which cannot hold one."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.name,)


def same(first: Any, second: Any) -> bool:
    """Return whether two trees of dictionaries, lists, arrays and other values are equal."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same(first[k], second[k]) for k in first)
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) == len(second) and all(map(same, first, second))
    return first is second or np.array_equal(first, second)


def to_plain(value: Any, name: str) -> Any:
    """Return a value as a file can hold it. All but numbers, text and arrays are [kind, value]."""
    if (time := _time_to_plain(value)) is not None:
        return time
    if isinstance(value, (np.number, np.bool_, np.str_)):
        return value.item()
    if value is None or isinstance(value, (str, int, float, np.ndarray)):
        return value
    if isinstance(value, dict):
        return ["dict", [[to_plain(part, name) for part in item] for item in value.items()]]
    if type(value) in _SEQUENCES.values():
        return [type(value).__name__, [to_plain(item, name) for item in value]]
    if isinstance(value, ModuleType):
        return ["import", value.__name__]
    own_name = getattr(value, "__qualname__", getattr(value, "__name__", None))
    if isinstance(own_name, str) and own_name.isidentifier():
        module = pickle.whichmodule(value, own_name)  # type: ignore[attr-defined]
        if getattr(sys.modules.get(module), own_name, None) is value:
            return ["import", f"{module}:{own_name}"]
    raise TypeError(
        f"the formula uses {name!r}, which cannot be saved: {value!r:.80}. A file holds numbers, "
        "text, times, arrays, lists and dicts, and the names of modules and top-level functions"
    )


def _time_to_plain(value: Any) -> list[Any] | None:
    import pandas as pd

    match value:
        case np.datetime64() | np.timedelta64():
            return ["scalar", np.array([value])]
        case datetime.datetime(tzinfo=zone):
            name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo or pytz
            return ["time", [value.isoformat(), name]]
        case datetime.date():
            return ["date", value.isoformat()]
        case datetime.timedelta():
            return ["duration", np.array([pd.Timedelta(value).to_timedelta64()])]
        case pd.Period():
            return ["period", [value.start_time.isoformat(), value.freqstr]]
    return None


def _time_from_plain(kind: str, content: Any) -> Any:
    import pandas as pd

    match kind:
        case "scalar":
            return content[0]
        case "time":
            time, zone = pd.Timestamp(content[0]), content[1]
            return time.tz_convert(zone) if zone else time
        case "date":
            return datetime.date.fromisoformat(content)
        case "duration":
            return pd.Timedelta(content[0])
        case "period":
            return pd.Period(*content)
    raise ValueError(f"the formula holds a value of the unknown kind {kind!r:.80}")


def from_plain(value: Any) -> Any:
    """Undo `to_plain`, which imports what the value names."""
    if not isinstance(value, list):
        return value
    kind, content = value
    if kind == "dict":
        return {from_plain(key): from_plain(item) for key, item in content}
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](map(from_plain, content))
    if kind != "import":
        return _time_from_plain(kind, content)
    try:
        return pkgutil.resolve_name(content)
    except (ImportError, AttributeError) as error:
        raise ImportError(f"the formula needs {content}, which is not found: {error}") from error
