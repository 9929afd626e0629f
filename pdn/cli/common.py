"""Arguments and output that the commands share."""

import json
import os
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import pdn
from pdn.base.errors import InputError
from pdn.base.files import HTML, check_output, output_suffix, picture_format
from pdn.base.keys import split_setting
from pdn.base.progress import end_progress
from pdn.base.text import printable

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


class Result(Protocol):
    """What a command prints: `str()` for people, `summary()` for scripts."""

    def summary(self) -> dict[str, Any]: ...


def add_board(parser: ArgumentParser) -> None:
    parser.add_argument("board", metavar="BOARD", help="a preset or a TOML file")


def add_workload(parser: ArgumentParser, optional: bool = False) -> None:
    parser.add_argument(
        "workload",
        metavar="WORKLOAD",
        nargs="?" if optional else None,
        help="a preset, a TOML file, or a waveform file such as a CSV of time,current",
    )


def add_set(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a spec key, as in board.die.mesh=32 or workload.edge_time=20ns; repeatable",
    )


def add_above(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--above",
        action="append",
        default=[],
        metavar="DROOP",
        help="count the events and the time past a droop, as in 40mV or --above=-5mV; repeatable",
    )


def add_rail(parser: ArgumentParser) -> None:
    parser.add_argument("--rail", metavar="NAME", help="which rail, on a board that has several")


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, in SI units")


def add_report(parser: ArgumentParser) -> None:
    """`show` writes the report."""
    parser.add_argument("--report", metavar="FILE", help="write an HTML page for a design review")


def run_command(args: Namespace, argv: Sequence[str]) -> int:
    """Run a parsed command. One that can be reported on records its command line."""
    if "" in argv:  # such as a shell variable that was never set
        raise InputError("an argument is empty; give it a value, or leave its option out")
    for name in filter(None, map(vars(args).get, ("board", "workload"))):
        if isinstance(name, str) and (copy := f"{name}.toml") in map(str, Path().glob("*.toml")):
            warning = f"warning: {name} does not mean the file {copy}; to use that, name it in full"
            print(printable(warning), file=sys.stderr)
    picture_format(vars(args).get("plot"))
    if "report" not in args:
        return int(args.run(args))
    from pdn.analysis.common.provenance import recording

    if args.report:
        given = [value for name, value in vars(args).items() if name != "report"]
        words = [word for v in given for word in (v if isinstance(v, list) else [v])]
        page = check_output(args.report, words).resolve()
        if page in [Path(word).resolve() for word in words if isinstance(word, str)]:
            raise InputError(f"{args.report}: is named for two outputs; rename one")
        output_suffix(args.report, HTML)
    with recording(shlex.join(["pdn", *argv])):
        return int(args.run(args))


def settings(args: Namespace) -> dict[str, Any]:
    """Return the `--set` options by key. A value stays text unless it is a TOML list or table."""
    import tomllib

    changes: dict[str, Any] = {}
    for option in args.set:
        if not (setting := split_setting(option)):
            raise InputError(f"--set {option}: write KEY=VALUE, as in board.die.mesh=32")
        key, value = setting
        try:
            quoted = value.startswith(("[", "{", '"', "'"))
            changes[key] = tomllib.loads(f"value = {value}")["value"] if quoted else value
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"--set {key}: {error}; write the value as TOML") from error
    return changes


def picked(args: Namespace, names: str) -> dict[str, Any]:
    """Return those of the space-separated options that were given, as keyword arguments."""
    return {name: value for name in names.split() if (value := getattr(args, name)) is not None}


def show(result: Result, args: Namespace) -> None:
    if page := vars(args).get("report"):
        pdn.report(result, output=page)
    write(json.dumps(result.summary(), allow_nan=False) if args.json else str(result))


def write(text: str) -> None:
    """Print now, while a closed pipe or a full disk can still decide the exit code."""
    end_progress()
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # a Windows pipe has no omega
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would try again
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"cannot print the result ({error.strerror}); make room") from error


def show_unstable(error: Exception, args: Namespace) -> int:
    """Fail a design that has no steady state, and so none of a verdict's usual figures."""
    figures = (
        "droop overshoot droop_margin overshoot_margin error mesh_error duration edges die_nodes"
    )
    summary = {"verdict": "fail", "unstable": str(error)} | dict.fromkeys(figures.split())
    write(
        json.dumps(summary)
        if vars(args).get("json")
        else f"FAIL: the supply does not settle: {error}"
    )
    return EXIT_CODES["fail"]
