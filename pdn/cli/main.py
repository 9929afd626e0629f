"""Chooses the command, and turns whatever happens into an exit code."""

import argparse
import gc
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from pdn.base.errors import InputError, UnstableError
from pdn.base.memory import OUT_OF_MEMORY, ran_out
from pdn.base.version import __version__
from pdn.cli.startup import defer_numpy_extras

BAD_INPUT, INTERNAL_FAULT, INTERRUPTED, BROKEN_PIPE = 2, 4, 130, 141

# Each command is the module of its name, with `arguments(parser)` and `run(args) -> exit code`.
COMMANDS = {
    "signoff": "solve a whole workload on a board, and give the verdict",
    "exceedance": "count how often, and where, a stored sign-off droops past a threshold",
    "corners": "sign off a matrix of corners, varied keys and Monte Carlo samples",
    "sensitivity": "rank what moves the worst droop, and find the fastest safe edge",
    "fix": "find the cheapest change that passes",
    "guardband": "find the lowest set point that passes, and the watts that it saves",
    "impedance": "compute Z(f) at blocks or points, and explain each resonance",
    "sweep": "find the token or burst rates at which droop builds up",
    "worst-case": "bound the droop of any load within current and slew limits",
    "report": "write stored results as one HTML page for a design review",
    "compare": "show what a change did, or lay a bench capture over a run",
    "list": "list the presets",
    "init": "copy a preset out to edit",
    "board": "add up a board as built, and draw its stack",
    "workload": "summarise, plot or save the current of a workload",
    "calibrate": "fit an accelerator to measured token periods and power",
    "part": "inspect a vendor's capacitor model",
    "extract": "save a board's planes as a Touchstone file, with a board that reads it",
    "spice": "run a linear SPICE netlist",
    "export": "write a board and a window of a workload as a SPICE deck",
}


def main(argv: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    parser = argparse.ArgumentParser(
        prog="pdn",
        description="Power-integrity sign-off for whole LLM inference requests.",
        epilog="Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 internal fault.",
    )
    parser.add_argument("--version", action="version", version=f"pdn {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    try:
        for name, summary in COMMANDS.items():
            command = commands.add_parser(name, help=summary, description=summary)
            if name in argv[:1]:
                module = import_module(f"pdn.cli.{name.replace('-', '_')}")
                module.arguments(command)
                command.set_defaults(run=module.run)
                parser = command
        # Intermixed, so that an optional WORKLOAD may follow an option.
        chosen = parser.get_default("run")
        args = parser.parse_intermixed_args(argv[1:]) if chosen else parser.parse_args(argv)
        from pdn.base.progress import stage
        from pdn.cli.common import run_command
        from pdn.cli.library_notes import library_notes

        with library_notes(), stage(f"Running pdn {argv[0]}"):
            return run_command(args, argv)
    except InputError as error:
        from pdn.base.text import printable

        for line in str(error).split("\n"):
            print(f"error: {printable(line)}", file=sys.stderr)
        return BAD_INPUT
    except UnstableError as error:
        from pdn.cli.common import show_unstable

        return show_unstable(error, args)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as head, has seen enough
        return BROKEN_PIPE
    except Exception as error:
        if ran_out(error):
            print(f"error: {OUT_OF_MEMORY}", file=sys.stderr)
            return BAD_INPUT
        traceback.print_exc()
        print("internal fault: this is a bug in pdn, and no verdict was reached", file=sys.stderr)
        return INTERNAL_FAULT


def run() -> None:
    """The `pdn` program."""
    # Imports make a million lasting objects, and at the default pace of collection, looking through
    # them again and again takes a tenth of a short run.
    gc.set_threshold(300_000)
    # A thread that returns from a short kernel would otherwise wait 5 ms for the interpreter.
    sys.setswitchinterval(2e-4)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # see `pdn.base.background.second_core`
    if sys.argv[1:] and sys.argv[1] in COMMANDS:
        defer_numpy_extras()
    code = main(sys.argv[1:])
    if code == INTERRUPTED:
        os._exit(code)  # without waiting for the second core
    gc.freeze()
    sys.exit(code)
