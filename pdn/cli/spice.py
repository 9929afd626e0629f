"""`pdn spice`: run a linear netlist."""

import sys
from argparse import ArgumentParser, Namespace

from pdn.cli import common


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("deck", metavar="DECK", help="a SPICE netlist, which may be compressed")
    parser.add_argument("--csv", metavar="FILE", help="write the first of .tran, .ac and .op")
    parser.add_argument("-o", "--output", metavar="FILE", help="write every analysis as HDF5")
    parser.add_argument("--analysis", choices=("tran", "ac", "op"), help="run only this card")
    parser.add_argument(
        "--probe",
        action="append",
        default=[],
        metavar="V(NODE)",
        help="print this in place of the deck's .print cards; repeatable",
    )
    parser.add_argument(
        "--engine", choices=("auto", "reduced", "stepper"), default="auto", help="for .tran"
    )
    common.add_json(parser)


def run(args: Namespace) -> int:
    from pdn.analysis.spice.run import spice
    from pdn.base.text import printable

    result = spice(
        args.deck,
        analysis=args.analysis,
        probes=args.probe,
        csv=args.csv,
        output=args.output,
        engine=args.engine,
    )
    for warning in result.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    common.show(result, args)
    return 0
