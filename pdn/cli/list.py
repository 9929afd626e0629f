"""`pdn list`."""

import json
from argparse import ArgumentParser, Namespace

import pdn
from pdn.cli import common


def arguments(parser: ArgumentParser) -> None:
    common.add_json(parser)


def run(args: Namespace) -> int:
    presets = pdn.list()
    width = max(len(name) for group in presets.values() for name in group)
    lines = []
    for kind, group in presets.items():
        lines += [f"{kind}:", *(f"  {name:{width}}  {about}" for name, about in group.items())]
    common.write(json.dumps(presets) if args.json else "\n".join(lines))
    return 0
