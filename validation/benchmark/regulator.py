"""Feedback: a regulator at its limits, and a chip that responds."""

from validation.benchmark.bench import PRESET, Row

JITTER = "workload.jitter=0.03"


def run(bench):
    slow = bench.variant("board.regulator.inductance=200nH", runs=1)
    detail = f"{slow.seconds:.1f} s; {slow.json['notes'][0]}"
    job = "The preset request with 200 nH phases, which saturate on every token, against the preset"
    yield Row(job, slow.seconds / bench.preset.seconds, "x", detail=detail)
    slow = bench.variant("board.regulator.inductance=200nH", JITTER, runs=1)
    detail = f"{slow.seconds:.1f} s; droop {slow.json['droop'] * 1e3:.2f} mV"
    job = "The same with 3% jitter"
    yield Row(job, slow.seconds / bench.preset.seconds, "x", 20, detail=detail)

    adaptive = "signoff", "gpu-700w-adaptive", *PRESET[2:]
    plain, jittered = bench.pdn(*adaptive, runs=1), bench.pdn(*adaptive, "--set", JITTER, runs=1)
    for timed, scatter, most in (plain, "", 6), (jittered, " with 3% jitter", 30):
        job = f"`gpu-700w-adaptive`{scatter}, against the preset"
        detail = f"{timed.seconds:.1f} s; {timed.json['clock_events']:,} clock events"
        yield Row(job, timed.seconds / bench.preset.seconds, "x", most, detail=detail)
    counted = bench.pdn(*adaptive, "--above=5mV", runs=1)
    job = "`gpu-700w-adaptive` with `--above 5mV`, against without"
    yield Row(job, counted.seconds / plain.seconds, "x", 2, detail=f"{counted.seconds:.1f} s")
