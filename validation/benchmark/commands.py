"""Every command, on a small input and a large one, against the preset. Each runs once.

The other topics have targets, and so the code is tuned to them. These inputs have none.
"""

from contextlib import chdir

import pdn
from validation import decks
from validation.benchmark.bench import GIGABYTE, Row, best

LADDER, DUAL = ("accelerator-ladder", "step.csv"), ("gpu-1000w-dual", "deepseek-v3-chat")
MANY = "gpu-700w-132", "llama3-70b-continuous"
SKEWED = {"settings": {"workload.skew": "30ns"}}
SCATTERED = {"settings": SKEWED["settings"] | {"workload.variation": 0.02, "workload.jitter": 0.05}}
SQUARE = {"low": "0A", "high": "1A", "edge": "10ps"}
FILES = {
    "step.csv": "time,current\n0,1\n1e-6,1\n1.02e-6,25\n2e-5,25\n2.002e-5,1\n5e-5,1\n",
    "part.lib": ".subckt part a b\nC1 a x 10u\nR1 x y 5m\nL1 y b 1n\n.ends\n",
    "measured.csv": (
        "model,tensor_parallel,batch,prompt_tokens,output_tokens,token_period (ms)\n"
        "llama-3.1-8b,1,1,512,256,7.9\nllama-3.1-8b,1,32,512,256,10.1\n"
        "llama-3.1-70b,4,8,512,256,19.5\nllama-3.1-70b,4,64,512,256,24.8\n"
    ),
}
# A function, its input in words, and its arguments. Some read what those before them stored.
JOBS = [
    ("signoff", "a ladder", LADDER, {"output": "ladder.h5"}),
    ("signoff", "two dies, experts", DUAL, {"output": "dual.h5"}),
    ("signoff", "132 scattered clusters, serving", MANY, SCATTERED | {"output": "many.h5"}),
    ("exceedance", "a ladder", ("ladder.h5",), {"above": "20mV"}),
    ("exceedance", "132 scattered clusters", ("many.h5",), {"above": "22mV"}),
    ("report", "a ladder", ("ladder.h5",), {"output": "page.html"}),
    ("report", "two dies", ("dual.h5",), {"output": "page.html"}),
    ("compare", "two ladders", ("ladder.h5", "ladder.h5"), {}),
    ("compare", "two dies", ("dual.h5", "dual.h5"), {}),
    ("corners", "a ladder", LADDER, {}),
    ("corners", "two dies", DUAL, {}),
    ("sensitivity", "a ladder", LADDER, {}),
    ("sensitivity", "132 skewed clusters", MANY, SKEWED),
    ("fix", "a ladder", LADDER, {}),
    ("fix", "two dies", DUAL, {"settings": {"board.rail.max_droop": "40mV"}}),
    ("guardband", "two dies", DUAL, {}),
    ("impedance", "a ladder", LADDER[:1], {}),
    ("impedance", "a stack", ("stacked-3d",), {}),
    ("sweep", "a ladder", LADDER[:1], SQUARE | {"burst_rate": "1kHz:1GHz"}),
    ("sweep", "132 skewed clusters", MANY, SKEWED | {"token_rate": "20Hz:5kHz"}),
    ("worst_case", "a ladder", LADDER[:1], SQUARE),
    ("worst_case", "two dies", DUAL, {}),
    ("export", "a ladder", LADDER, {"output": "deck.cir"}),
    ("export", "132 skewed clusters", MANY, SKEWED | {"output": "deck.cir"}),
    ("extract", "two dies", DUAL[:1], {"output": "extracted.toml"}),
    ("spice", "a grid of 1,800 nodes", ("small.cir",), {}),
    ("spice", "a grid of 820,000 nodes", ("large.cir",), {}),
    ("board", "a ladder", LADDER[:1], {}),
    ("board", "a stack", ("stacked-3d",), {}),
    ("workload", "a step", LADDER[1:], {}),
    ("workload", "serving", MANY[1:], {}),
    ("calibrate", "four measurements", ("h100-sxm", "measured.csv"), {}),
    ("part", "a capacitor", ("part.lib",), {}),
    ("init", "a board", DUAL[:1], {"output": "copied.toml"}),
    ("list", "the presets", (), {}),
]


def run(bench):
    grids = {"small.cir": decks.power_grid(30), "large.cir": decks.power_grid(640)}
    for name, text in (FILES | grids).items():
        (bench.folder / name).write_text(text)
    for function, given, arguments, options in JOBS:
        command, job = function.replace("_", "-"), getattr(pdn, function)
        with chdir(bench.folder):
            _remove_output(bench, options)
            timed = bench.pdn(command, *arguments, *_flags(options), runs=1)
            _remove_output(bench, options)
            called = best(lambda: job(*arguments, **options), 1)  # noqa: B023
        detail = (
            f"{timed.seconds:.1f} s, {timed.memory / GIGABYTE:.2f} GB; {called:.1f} s in Python"
        )
        ratio = timed.seconds / bench.preset.seconds
        yield Row(f"`{command}`: {given}", ratio, "x", detail=detail)


def _flags(options):
    for name, value in options.items():
        if name == "settings":
            yield from (f"--set={key}={own}" for key, own in value.items())
        else:
            yield f"--{name.replace('_', '-')}={value}"


def _remove_output(bench, options):
    if "output" in options:
        (bench.folder / options["output"]).unlink(missing_ok=True)
