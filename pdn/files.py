"""Output files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISREG

from pdn.errors import InputError

PICTURES = ("png", "svg", "pdf", "jpg", "jpeg")


def check_output(path: str | Path, inputs: Iterable[object] = ()) -> Path:
    """Refuse, before any work, an output that cannot be written or is one of the `inputs`."""
    path = Path(path)
    try:
        with suppress(FileNotFoundError):
            if not S_ISREG((found := path.stat()).st_mode):
                raise InputError(f"{path}: not a regular file; give a file name for the output")
            if any(_is_same(source, found) for source in inputs):
                raise InputError(f"{path}: is also an input; choose another name for the output")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error
    return path


def check_outputs(outputs: Iterable[str | Path | None], inputs: Collection[object]) -> None:
    """The same for each output that is wanted, refusing also two of one name."""
    taken: list[Path] = []
    for path in filter(None, outputs):
        if (path := check_output(path, inputs).resolve()) in taken:
            raise InputError(f"{path}: is named for two outputs; choose another name for one")
        taken.append(path)


def picture_format(path: str | Path | None) -> str:
    """Return the format that a picture's suffix names; call it early to refuse any other."""
    suffix = Path(path or "").suffix[1:].lower() or "png"
    if suffix not in PICTURES:
        raise InputError(f"{path}: not a picture format; end the name in .{', .'.join(PICTURES)}")
    return suffix


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path, and move it over `path` only once the block has finished."""
    target = check_output(path).resolve()
    scratch = target.with_name(f".{target.name[-48:]}.{os.getpid()}.part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise _unwritable(Path(path), error) from error
    finally:
        scratch.unlink(missing_ok=True)


def _is_same(source: object, found: os.stat_result) -> bool:
    with suppress(OSError):  # a preset's name, or any other word, is no file
        return isinstance(source, str | Path) and os.path.samestat(Path(source).stat(), found)
    return False


def _unwritable(path: Path, error: OSError) -> InputError:
    reason = os.strerror(error.errno) if error.errno else error
    return InputError(f"{path}: cannot write it ({reason}); choose a writable folder with room")
