"""Output files: in the format that their suffix names, and written whole or not at all.

A job states the suffixes that each of its outputs takes, before it does any work::

    check_outputs([(output, HDF5 + TABLE), (plot, PICTURE)], inputs)
"""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISREG
from typing import TypeAlias

from pdn.base.errors import InputError
from pdn.base.progress import stage

Suffixes: TypeAlias = tuple[str, ...]  # the first is the format of a name that has no suffix
Output: TypeAlias = tuple[str | Path | None, Suffixes]  # None if that output is not wanted

HDF5: Suffixes = ".h5", ".hdf5", ".hdf", ".nc"
TABLE: Suffixes = ".csv", ".tsv", ".xlsx", ".txt", ".dat"
TOML: Suffixes = (".toml",)
HTML: Suffixes = ".html", ".htm"
DECK: Suffixes = ".cir", ".sp", ".spi", ".spice", ".net", ".ckt", ".deck", ".txt"
PICTURE: Suffixes = ".png", ".svg", ".pdf", ".jpg", ".jpeg"
GIF: Suffixes = (".gif",)


def output_suffix(path: str | Path, suffixes: Suffixes) -> str:
    """Return which of `suffixes` an output's name asks for, and refuse any other."""
    suffix = Path(path).suffix.lower() or suffixes[0]
    if suffix not in suffixes:
        raise InputError(
            f"{path}: this output cannot be written as {suffix}; "
            f"end the name in {' or '.join(suffixes)}"
        )
    return suffix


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


def check_outputs(
    outputs: Iterable[Output | str | Path | None], inputs: Collection[object]
) -> None:
    """The same for each output that is wanted, refusing also a wrong suffix or a repeated name."""
    taken: list[Path] = []
    for output in outputs:
        path, suffixes = output if isinstance(output, tuple) else (output, ())
        if not path:
            continue
        resolved = check_output(path, inputs).resolve()
        if resolved in taken:
            raise InputError(f"{path}: is named for two outputs; choose another name for one")
        taken.append(resolved)
        if suffixes:
            output_suffix(path, suffixes)


def picture_format(path: str | Path | None) -> str:
    """Return Matplotlib's name for the format that a picture's suffix asks for."""
    return output_suffix(path or "", PICTURE).removeprefix(".")


@contextmanager
def replacing(path: str | Path, suffixes: Suffixes = ()) -> Iterator[Path]:
    """Yield a scratch path, and move it over `path` only once the block has finished.

    If `suffixes` are given, a name that promises any other format is refused.
    """
    target = check_output(path).resolve()
    if suffixes:
        output_suffix(path, suffixes)
    scratch = target.with_name(f".{target.name[-48:]}.{os.getpid()}.part")
    try:
        with stage("Writing the output"):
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
