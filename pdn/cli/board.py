"""`pdn board`."""

from argparse import ArgumentParser, Namespace

import pdn
from pdn.cli import common


def arguments(parser: ArgumentParser) -> None:
    common.add_board(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw the stack, and a plan of each level")
    common.add_set(parser)
    common.add_json(parser)


def run(args: Namespace) -> int:
    common.show(pdn.board(args.board, settings=common.settings(args), plot=args.plot), args)
    return 0
