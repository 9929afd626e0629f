"""Output files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pdn.errors import InputError


def check_output(path: str | Path, inputs: Iterable[object] = ()) -> Path:
    """Refuse, before any work, an output that cannot be written or is one of the `inputs`."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a regular file; give a file name for the output")
    for source in inputs:
        named = isinstance(source, str | Path) and Path(source).exists()
        if named and path.exists() and path.samefile(str(source)):
            raise InputError(f"{path}: is also an input; choose another name for the output")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error
    return path


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path, and move it over `path` only once the block has finished."""
    target = check_output(path).resolve()
    scratch = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise _unwritable(Path(path), error) from error
    finally:
        scratch.unlink(missing_ok=True)


def _unwritable(path: Path, error: OSError) -> InputError:
    reason = os.strerror(error.errno) if error.errno else error
    return InputError(f"{path}: cannot write it ({reason}); choose a writable folder with room")
