"""`python -m pdn` is the `pdn` program."""

from pdn.cli.main import run

run()
