"""`pdn report`."""

from argparse import ArgumentParser, Namespace

import pdn
from pdn.cli import common


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "results",
        metavar="RESULT",
        nargs="+",
        help="files that -o stored: a sign-off, and any sweeps, corners or other analyses",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="the page (default: the first name, as .html)"
    )
    common.add_json(parser)


def run(args: Namespace) -> int:
    common.show(pdn.report(*args.results, output=args.output), args)
    return 0
