"""Users' files as text, and users' text on a terminal."""

import bz2
import gzip
import hashlib
import io
import lzma
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast

from pdn.base.errors import InputError

MAX_FILE_BYTES = 2**30
_PIECE_BYTES = 2**22
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]  # the strictest first

_READ: ContextVar[list[Path]] = ContextVar("files_read")
_REMEMBERED: dict[Hashable, tuple[dict[Path, bytes], Any]] = {}  # the latest last
_MOST_REMEMBERED = 64

Content = TypeVar("Content")


@contextmanager
def files_read() -> Iterator[list[Path]]:
    """Yield a list that gains each file read, however it was reached, so none gets overwritten."""
    outer, paths = _READ.get([]), list[Path]()
    token = _READ.set(paths)
    try:
        yield paths
    finally:
        _READ.reset(token)
        outer.extend(paths)


def read_once(reader: Callable[..., Content], *arguments: Hashable) -> Content:
    """Call a reader, or return what it gave last time if no file that it read has changed.

    A board is built on several meshes, and a large model should be parsed for only one of them.
    """
    key = reader, Path.cwd(), arguments
    digests, content = _REMEMBERED.pop(key, ({}, None))
    if not digests or any(_digest(path) != digest for path, digest in digests.items()):
        with files_read() as paths:
            content = reader(*arguments)
        digests = {path: _digest(path) for path in dict.fromkeys(paths)}
    _REMEMBERED[key] = digests, content
    for oldest in list(_REMEMBERED)[:-_MOST_REMEMBERED]:
        _REMEMBERED.pop(oldest, None)
    return cast(Content, content)


def _digest(path: Path) -> bytes:
    return hashlib.sha256(read_bytes(path)).digest()


def read_bytes(path: Path) -> bytes:
    """Return a file's content, unpacked if its name ends in .gz, .bz2 or .xz."""
    _READ.get([]).append(path)
    content = io.BytesIO()
    try:
        too_large = path.stat().st_size > MAX_FILE_BYTES
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            # In pieces, as one read would reserve the whole limit's worth of address space.
            while not too_large and (piece := stream.read(_PIECE_BYTES)):
                content.write(piece)
                too_large = content.tell() > MAX_FILE_BYTES
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise unreadable(path, error) from error
    if too_large:
        raise InputError(f"{path}: over the limit of 1 GiB unpacked; cut it to the part you need")
    return content.getvalue()


def unreadable(path: Path, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or error
    return InputError(f"{path}: cannot read it ({reason}); check the path and file")


def read_text(path: Path) -> str:
    """Return a file's text in whichever encoding it was saved, with Unix line ends."""
    from charset_normalizer import from_bytes

    # Numbers and symbols look like noise to the library, so its limit on noise is lifted.
    readings = from_bytes(read_bytes(path), cp_isolation=_ENCODINGS, threshold=1.0)
    decoded = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if decoded is None:
        raise InputError(f"{path}: not a text file; save it as UTF-8")
    text = str(decoded)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_utf8(path: Path) -> bytes:
    """Return a file's text as UTF-8. Plain ASCII, as large tables are, is not copied."""
    content = read_bytes(path)
    return content if content.isascii() and b"\0" not in content else read_text(path).encode()


def plain_suffix(path: Path) -> str:
    """Return the lower-case suffix that names a file's format, looking past compression."""
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


def printable(text: str) -> str:
    """Escape control characters, line breaks too, so that a name stays one line of plain text."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
