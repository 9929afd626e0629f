"""Run the benchmark and print its table. Leave the machine idle meanwhile."""

import argparse
import os
import pkgutil
import tempfile
from importlib import import_module
from pathlib import Path

from validation.benchmark.bench import Bench

HERE = Path(__file__).parent
TOPICS = [m.name for m in pkgutil.iter_modules([str(HERE)]) if m.name not in ("__main__", "bench")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation.benchmark", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"default: {', '.join(TOPICS)}")
    parser.add_argument("--data", type=Path, default=os.environ.get("PDN_DATA"), metavar="FOLDER")
    args = parser.parse_args()
    if set(args.topics) - set(TOPICS):
        parser.error(f"choose topics from {', '.join(TOPICS)}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), args.data and args.data.absolute())
        print(f"One yardstick is {bench.yardstick * 1e3:.3f} ms.")
        for topic in args.topics or TOPICS:
            module = import_module(f"validation.benchmark.{topic}")
            print(f"\n### {module.__doc__.partition('.')[0]}\n")
            print("| Job | Measured | Target | Met | Detail |\n|---|---|---|---|---|")
            for row in module.run(bench):
                print(row, flush=True)


if __name__ == "__main__":
    main()
