"""What went into a report's results: commands, resolved specs, hashes and versions."""

import hashlib
import tomllib
from dataclasses import dataclass, field
from typing import Any, Self

from pdn.analysis.signoff.result import Signoff
from pdn.review.chapters import Chapter


@dataclass
class Sources:
    specs: dict[str, str] = field(default_factory=dict)  # TOML, by a file name of its own
    files: list[str] = field(default_factory=list)
    hashes: dict[tuple[str, str], None] = field(default_factory=dict)  # name and SHA-256, once each
    versions: dict[str, None] = field(default_factory=dict)
    commands: list[tuple[str, str | None, str]] = field(default_factory=list)  # title, line, specs
    rerun: str | None = None  # the sign-off, from `specs` alone
    other_boards: list[str] = field(default_factory=list)  # chapters not on the first one's board

    @classmethod
    def of(cls, run: Signoff | None, chapters: list[Chapter]) -> Self:
        sources, made = cls(), [("Sign-off", run.inputs)] if run else []
        for title, result, *_ in chapters:
            if result.kind == "change":
                made += [("Before", result.before.inputs), ("After", result.after.inputs)]
            elif result.kind != "capture":
                made.append((title, result.inputs))
                if result.inputs["board"] != made[0][1]["board"]:
                    sources.other_boards.append(title)
        for title, inputs in made:
            sources._add(title, inputs)
        # A load that was built in Python has no file to rerun from.
        if run and {"model", "plain", "recording"} & tomllib.loads(run.inputs["workload"]).keys():
            sources.rerun = (
                f"pdn signoff board.toml workload.toml --tolerance {run.tolerance:g}V"
                f" --bins {run.bins.size - 1} --engine {run.engine}"
            ) + " --refine" * (run.refined_change is not None)
        return sources

    def _add(self, title: str, inputs: dict[str, Any]) -> None:
        texts = [(kind, inputs[kind]) for kind in ("board", "workload") if kind in inputs]
        texts += [("workload", text) for text in inputs.get("workloads", ())]
        names = [self._name(kind, text) for kind, text in texts]
        self.commands.append((title, inputs.get("command"), ", ".join(names)))
        self.files += inputs["files"]
        self.hashes |= dict.fromkeys(inputs["files"].items())
        self.versions |= dict.fromkeys(map(" ".join, inputs["versions"].items()))

    def _name(self, kind: str, text: str) -> str:
        for name, known in self.specs.items():
            if known == text:
                return name
        number = 1 + sum(name.startswith(kind) for name in self.specs)
        name = f"{kind}-{number}.toml" if number > 1 else f"{kind}.toml"
        self.specs[name] = text
        self.hashes[name, hashlib.sha256(text.encode()).hexdigest()] = None
        return name
