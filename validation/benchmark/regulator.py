"""A regulator at its limits."""

from validation.benchmark.bench import Row


def run(bench):
    slow = bench.variant("board.regulator.inductance=200nH", runs=1)
    detail = f"{slow.seconds:.1f} s; {slow.json['notes'][-1]}"
    job = "The preset request with 200 nH phases, which saturate on every token, against the preset"
    yield Row(job, slow.seconds / bench.preset.seconds, "x", detail=detail)
