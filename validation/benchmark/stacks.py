"""Four stacked dies and three rails, against the preset."""

from validation.benchmark.bench import GIGABYTE, PRESET, Row


def run(bench):
    stacked = bench.pdn("signoff", "stacked-3d", PRESET[2], "-o", "stacked.h5", "--json")
    detail = f"{stacked.seconds:.2f} s"
    yield Row("`stacked-3d`", stacked.seconds / bench.preset.seconds, "x", 6, detail=detail)
    yield Row("Its memory", stacked.memory / GIGABYTE, " GB", 2)
