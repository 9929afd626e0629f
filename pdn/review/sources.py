"""What went into a report's results: commands, resolved specs, data files, hashes and versions.

A resolved spec names its data files by their paths on the author's machine. The page's copy names
them from its own folder, and the page holds each file that is still as it was solved, if it fits.
"""

import hashlib
import io
import posixpath
import tomllib
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

import tomli_w

from pdn.analysis.signoff.result import Signoff
from pdn.review.chapters import Chapter, fixed_kind
from pdn.review.designs import Inputs, from_python, is_spec, workloads

MAX_FILE_BYTES = 2_500_000  # of all data files, once compressed
_BEST_COMPRESSION = 20  # a larger file than this many times the room is not even read
_DATA = "data"  # the folder of the data files, so that none can take a spec's name


class Missing(NamedTuple):
    """A data file that the page could not hold."""

    name: str  # where the saved specs look for it
    path: str  # where it was read from
    reason: str


@dataclass
class Sources:
    specs: dict[str, str] = field(default_factory=dict)  # TOML, by a file name of its own
    files: list[str] = field(default_factory=list)  # every path that was read
    hashes: dict[tuple[str, str], None] = field(default_factory=dict)  # name and SHA-256, once each
    versions: dict[str, None] = field(default_factory=dict)
    commands: list[tuple[str, str | None, str]] = field(default_factory=list)  # title, line, specs
    rerun: str | None = None  # the sign-off, from what the page holds
    fixed: dict[int, str] = field(default_factory=dict)  # a spec's name, by its fix's chapter
    data: dict[str, bytes] = field(default_factory=dict)  # by the name that the specs use
    missing: list[Missing] = field(default_factory=list)
    _names: dict[tuple[str, str], str] = field(default_factory=dict)  # by path and SHA-256

    @classmethod
    def of(cls, run: Signoff | None, chapters: list[Chapter]) -> Self:
        sources, made = cls(), [("Sign-off", run.inputs)] if run else []
        for title, result, *_ in chapters:
            if result.kind == "change":
                made += [("Before", result.before.inputs), ("After", result.after.inputs)]
            elif hasattr(result, "inputs"):
                made.append((title, result.inputs))
        sources._gather(inputs for _, inputs in made)
        for title, inputs in made:
            sources._add(title, inputs)
        for number, (_, fix, *_) in enumerate(chapters):
            if fix.kind == "fix" and fix.remedy:
                kind = f"fixed-{fixed_kind(fix)}"
                sources.fixed[number] = sources._spec(kind, fix.spec, fix.inputs)
        if run and not from_python(run.inputs["workload"]):
            sources.rerun = _rerun(run)
        return sources

    def archive(self) -> bytes:
        """Return the specs and the data files as one ZIP file."""
        return _zipped({name: text.encode() for name, text in self.specs.items()} | self.data)

    def _gather(self, records: Iterable[Inputs]) -> None:
        """Name each data file, keeping its place among the others, as one may include another."""
        needed = list(dict.fromkeys(pair for inputs in records for pair in _data_files(inputs)))
        plain = (posixpath.normpath(path.replace("\\", "/")) for path, _ in needed)
        folders = [PurePosixPath(path).parts for path in plain]
        levels = zip(*(parts[:-1] for parts in folders), strict=False)
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        room = MAX_FILE_BYTES
        for (path, digest), parts in zip(needed, folders, strict=True):
            # Two results can have read two versions of one file.
            version = sum(path == known for known, _ in self._names)
            steps = (step.strip("/:").replace("..", "up") for step in parts[shared:])
            name = "/".join([f"{_DATA}-{version + 1}" if version else _DATA, *filter(None, steps)])
            self._names[path, digest] = name
            content = _content(Path(path), digest, room)
            size = 0 if isinstance(content, str) else len(_zipped({name: content}))
            if isinstance(content, bytes) and size <= room:
                self.data[name], room = content, room - size
            else:
                reason = content if isinstance(content, str) else "it is too large for the page"
                self.missing.append(Missing(name, path, reason))

    def _add(self, title: str, inputs: Inputs) -> None:
        names = [self._spec(kind, text, inputs) for kind, text in _specs(inputs)]
        self.commands.append((title, inputs.get("command"), ", ".join(names)))
        self.files += inputs["files"]
        self.hashes |= dict.fromkeys(inputs["files"].items())
        self.versions |= dict.fromkeys(map(" ".join, inputs["versions"].items()))

    def _spec(self, kind: str, text: str, inputs: Inputs) -> str:
        """Keep a spec, with its paths moved beside it, and return its file's name."""
        moved = {path: self._names.get((path, sha), path) for path, sha in inputs["files"].items()}
        text = tomli_w.dumps(_with_paths(tomllib.loads(text), moved))
        for name, known in self.specs.items():
            if known == text:
                return name
        number = 1 + sum(name.startswith(kind) for name in self.specs)
        name = f"{kind}-{number}.toml" if number > 1 else f"{kind}.toml"
        self.specs[name] = text
        self.hashes[name, hashlib.sha256(text.encode()).hexdigest()] = None
        return name


def _rerun(run: Signoff) -> str:
    options = [f"--tolerance {run.tolerance:g}V", f"--bins {run.bins.size - 1}"]
    if not run.response:  # a chip that responds has an engine of its own, which is no choice
        options.append(f"--engine {run.engine}")
    if run.refined_change is not None:
        options.append("--refine")
    options += [f"--above={count.threshold:g}V" for count in run.counts if not count.is_limit]
    return " ".join(["pdn signoff board.toml workload.toml", *options])


def _specs(inputs: Inputs) -> list[tuple[str, str]]:
    """Return each spec's kind and its TOML."""
    return [("board", inputs["board"]), *(("workload", text) for text in workloads(inputs))]


def _data_files(inputs: Inputs) -> list[tuple[str, str]]:
    """Return the path and the hash of each file that the specs name, or that such a file includes.

    The others, spec files and a model's JSON, have been resolved into the specs.
    """
    specs = [tomllib.loads(text) for _, text in _specs(inputs)]
    named = {path for path in inputs["files"] if _with_paths(specs, {path: ""}) != specs}
    return [
        (path, digest)
        for path, digest in inputs["files"].items()
        if path in named or (named and not is_spec(path) and not path.lower().endswith(".json"))
    ]


def _content(path: Path, digest: str, room: int) -> bytes | str:
    """Return a file as it was solved, or the reason why it cannot be had."""
    with suppress(OSError):
        if path.is_file():
            if path.stat().st_size > _BEST_COMPRESSION * room:
                return "it is too large for the page"
            content = path.read_bytes()
            same = hashlib.sha256(content).hexdigest() == digest
            return content if same else "it has changed since the run"
    return "it was not found when this page was written"


def _with_paths(value: Any, moved: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_paths(inner, moved) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_paths(inner, moved) for inner in value]
    return moved.get(value, value) if isinstance(value, str) else value


def _zipped(files: dict[str, bytes]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            # With no date of its own, the same results give the same page.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()
