"""A tree of plain values and arrays, as a ZIP archive of one JSON header and .npy members."""

import io
import json
import math
import os
import tokenize
import zipfile
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from blm._common.versions import Since
from blm._data.formulas import Formula

#: Raised whenever an older release would misread a new file.
VERSION = 5

_HEADER = "header.json"
_ZIP_SIGNATURE = b"PK\x03\x04"
_ENCRYPTED = 0x1
#: Booleans, integers, floats, text, bytes and times: none holds a pointer or has fields.
_DTYPE_KINDS = "biufUSMm"
#: What zipfile, json and NumPy's header parser raise on malformed bytes.
_MALFORMED = (
    zipfile.BadZipFile,
    tokenize.TokenError,
    EOFError,
    LookupError,
    NotImplementedError,
    OverflowError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
)


class FormatError(Exception):
    """A file cannot be loaded. The message says why, and calls the file "it"."""


def write_archive(file: BinaryIO, kind: str, state: dict[str, Any]) -> None:
    """Write ``state``, which describes an object of class ``kind``."""
    arrays: dict[str, NDArray[Any]] = {}
    version = _version_needed(state)
    header = {"format": "blm", "version": version, "kind": kind, "state": _encode(state, arrays)}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_new_member(_HEADER), json.dumps(header, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(_new_member(name), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def _version_needed(value: Any) -> int:
    """Return the oldest version that holds a value, so that earlier releases read what they can."""
    if isinstance(value, dict):
        own = value.version if isinstance(value, Since) else 1
        return max([own, *map(_version_needed, value.values())])
    if isinstance(value, Formula):
        return 4 if value.has_effects else 3 if value.has_code and not value.legacy else 2
    return 1


def _new_member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # it has a fixed date, so equal states give equal bytes
    member.external_attr = 0o644 << 16
    return member


def _encode(value: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    """Return ``value`` in the types of JSON, and move its arrays to ``arrays``."""
    if isinstance(value, dict):
        return {_escape(key): _encode(item, arrays) for key, item in value.items()}
    if isinstance(value, Formula):
        return {"$formula": _encode(value.state(), arrays)}
    if isinstance(value, type):
        raise TypeError(
            f"a file can name only blm's own priors, and not {value.__name__}; use pickle, or save "
            "post.stats and fit them again"
        )
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in _DTYPE_KINDS:
            raise TypeError(f"an array of dtype {value.dtype} cannot be saved")
        name = f"{len(arrays)}.npy"
        arrays[name] = value
        return {"$array": name}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if not isinstance(value, (str, int, float, tuple, type(None))):
        raise TypeError(
            f"the {type(value).__name__} {value!r:.80} cannot be saved. If it labels a group, "
            "fit with text or numbers for labels; or else use pickle"
        )
    return value


def _escape(key: str) -> str:
    """Double a leading dollar sign, so that a column's name cannot pass for a tag."""
    if not isinstance(key, str):  # json would turn it into text
        raise TypeError(f"only text keys can be saved; got {key!r}")
    return "$" + key if key.startswith("$") else key


def read_archive(file: BinaryIO, trust_formula: bool = False) -> tuple[str, dict[str, Any]]:
    """Return the kind and the state that `write_archive` was given, or raise `FormatError`."""
    start = file.read(len(_ZIP_SIGNATURE))
    if not start:
        raise FormatError("it is empty")
    if not _ZIP_SIGNATURE.startswith(start):
        raise FormatError("it is not a blm file, as it does not start like a ZIP archive")
    size = file.seek(0, os.SEEK_END)
    try:
        with zipfile.ZipFile(file) as archive:
            members = _Members(archive, size)
            header = _read_header(members)
            kind, state = header.get("kind"), _decode(header.get("state"), members, trust_formula)
            if not isinstance(kind, str) or not isinstance(state, dict):
                raise ValueError("the header lacks a kind or a state")
            return kind, state
    except _MALFORMED as error:
        raise FormatError(f"it is truncated or corrupt ({error})") from error


class _Members:
    """Reads an archive's members, and never more bytes in all than the file holds."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive = archive
        self._size = self._budget = size
        self._unread = {member.filename: member for member in archive.infolist()}

    def __contains__(self, name: str) -> bool:
        return name in self._unread

    def read(self, name: str) -> bytes:
        """Return a member's bytes, which have passed their checksum."""
        if name not in self._unread:
            raise ValueError(f"the member {name!r:.80} is missing, or is used twice")
        member = self._unread.pop(name)
        if member.compress_type != zipfile.ZIP_STORED or member.flag_bits & _ENCRYPTED:
            raise FormatError(
                f"its member {name!r:.80} is compressed or encrypted, which blm never does; "
                "the file was repacked, or is corrupt"
            )
        self._budget -= member.compress_size
        if self._budget < 0 or not 0 <= member.header_offset <= self._size - member.compress_size:
            raise ValueError(f"the member {name!r:.80} claims more bytes than the file holds")
        return self._archive.read(member)


def _read_header(members: _Members) -> dict[str, Any]:
    if _HEADER not in members:
        raise FormatError(f"it is not a blm file, as it has no member {_HEADER}")
    header = json.loads(members.read(_HEADER))
    if not isinstance(header, dict) or header.get("format") != "blm":
        raise FormatError(f"it is not a blm file, as its {_HEADER} is of another format")
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"the format version is {version!r:.80}")
    if version > VERSION:
        raise FormatError(
            f"it is in format version {version}, newer than the version {VERSION} that this "
            "release reads; upgrade blm"
        )
    return header


def _decode(value: Any, members: _Members, trusted: bool) -> Any:
    match value:
        case {"$array": str(name)}:
            return _read_array(name, members.read(name))
        case {"$float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"$formula": dict(state)}:
            if not trusted:
                raise FormatError(
                    f"it holds the formula {state.get('text')!r:.200}, and a formula is code that "
                    "can do anything; pass trust_formula=True if you trust whoever wrote the file"
                )
            return Formula.from_state(_decode(state, members, trusted))
        case dict():
            return {_unescape(key): _decode(item, members, trusted) for key, item in value.items()}
        case list():
            return [_decode(item, members, trusted) for item in value]
    return value


def _unescape(key: str) -> str:
    if key.startswith("$") and not key.startswith("$$"):
        raise ValueError(f"the tag {key!r:.80} is unknown or malformed")
    return key.removeprefix("$")


def _read_array(name: str, data: bytes) -> NDArray[Any]:
    """Return a fresh array in native layout. `numpy.load` would allocate what a header claims."""
    reader = io.BytesIO(data)
    if npy.read_magic(reader) != (1, 0):
        raise ValueError(f"the member {name!r:.80} is not in version 1.0 of the .npy format")
    try:
        shape, fortran_order, dtype = npy.read_array_header_1_0(reader)
    except MemoryError:  # how Python's parser reports too deep a nesting
        raise ValueError(f"the member {name!r:.80} has a malformed header") from None
    if dtype.kind not in _DTYPE_KINDS:
        raise ValueError(f"the member {name!r:.80} has the dtype {dtype}, which blm never saves")
    held = len(data) - reader.tell()
    if math.prod(shape) * dtype.itemsize != held:
        raise ValueError(f"the member {name!r:.80} claims the shape {shape} but holds {held} bytes")
    flat = np.frombuffer(data, dtype, offset=reader.tell())
    array = flat.reshape(shape, order="F" if fortran_order else "C")
    return array.astype(dtype.newbyteorder("="), order="C")
