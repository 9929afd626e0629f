"""The whole request. Each row is `pdn signoff gpu-700w llama3-70b-chat -o run.h5`, as changed."""

from pdn.hardware.board import Board
from validation.benchmark.bench import GIGABYTE, PRESET, Row

LADDER = "signoff", "zhang-2014", "step.csv"


def run(bench):
    plain = bench.preset
    bench.pdn(*PRESET, runs=1)  # as another topic may have stored its own run since
    size = (bench.folder / "run.h5").stat().st_size
    detail = f"{plain.seconds:.2f} s for {plain.json['duration']:.1f} s of the chip's time"
    yield Row("The preset", plain.seconds / bench.yardstick, " yardsticks", 10_000, detail=detail)
    yield Row("Its memory", plain.memory / GIGABYTE, " GB", 1.5)
    yield Row("Its file", size / 1e6, " MB", 50)

    def against_plain(job, timed, at_most=None):
        detail = f"{timed.seconds:.2f} s, {timed.memory / GIGABYTE:.2f} GB"
        return Row(job, timed.seconds / plain.seconds, "x", at_most, detail=detail)

    jittered = bench.variant("workload.jitter=0.03")
    yield against_plain("3% jitter on every kernel", jittered, 2)
    yield against_plain("`--above 5mV`, which decode passes", bench.pdn(*PRESET, "--above=5mV"), 2)
    for above, passed_by in ("20mV", "prefill"), ("5mV", "decode"):
        counted = bench.pdn(*PRESET, "--set=workload.jitter=0.03", f"--above={above}")
        job = f"With jitter, `--above {above}`, which {passed_by} passes, against jitter alone"
        detail = f"{counted.json['exceedance'][0]['events']:,} events in {counted.seconds:.2f} s"
        yield Row(job, counted.seconds / jittered.seconds, "x", 2, detail=detail)
    longer = bench.variant("workload.output_tokens=5120")
    yield against_plain("Ten times the output tokens", longer, 10)
    yield Row("Their memory", longer.memory / plain.memory, "x", 1.3)
    yield against_plain("20 ns edges", bench.variant("workload.edge_time=20ns"))
    varied = bench.variant("workload.variation=0.03", runs=1)
    yield against_plain("Independent 3% variation in each cluster", varied, 10)

    yield from many_clusters(bench)

    numpy, numba = (bench.python("-c", f"import {name}", runs=9) for name in ("numpy", "numba"))
    helped = bench.pdn("--help", runs=9)
    yield Row("`pdn --help`, against `import numpy`", helped.seconds / numpy.seconds, "x", 3)
    (bench.folder / "step.csv").write_text("time,current\n0,0\n1e-9,1\n1e-3,1\n")
    ladder = bench.pdn(*LADDER, runs=5).seconds
    detail = f"{ladder:.2f} s"
    yield Row("A ladder, against `import numba`", ladder / numba.seconds, "x", 4, detail=detail)
    cold = bench.pdn(*PRESET, runs=1, NUMBA_CACHE_DIR=str(bench.folder / "cache"))
    added = cold.seconds - plain.seconds
    detail = f"{added:.1f} s"
    yield Row(
        "Compiling, on the first run", added / bench.yardstick, " yardsticks", 45_000, detail=detail
    )


def many_clusters(bench):
    def rows(job, timed, yardsticks, gigabytes=None):
        detail = f"{timed.seconds:.2f} s, {timed.memory / GIGABYTE:.2f} GB"
        yield Row(job, timed.seconds / bench.yardstick, " yardsticks", yardsticks, detail=detail)
        if gigabytes:
            yield Row("Its memory", timed.memory / GIGABYTE, " GB", gigabytes)

    request = *PRESET[2:], "--set=workload.skew=50ns"
    skewed = bench.pdn("signoff", "gpu-700w-132", *request, runs=3)
    yield from rows("132 clusters, skewed over 50 ns", skewed, 30_000)
    scatter = "--set=workload.variation=0.03", "--set=workload.jitter=0.03"
    varied = bench.pdn("signoff", "gpu-700w-132", *request, *scatter, runs=2)
    yield from rows("The same with 3% variation and 3% jitter", varied, 75_000, 2)
    counted = bench.pdn("signoff", "gpu-700w-132", *request, *scatter, "--above=20mV", runs=1)
    job, detail = "The same with `--above 20mV`, against without", f"{counted.seconds:.2f} s"
    yield Row(job, counted.seconds / varied.seconds, "x", 2, detail=detail)

    whole_die = {"x": "2 mm", "y": "1 mm", "width": "28 mm", "height": "24 mm"}
    array = whole_die | {"name": "sm", "columns": 12, "rows": 11}
    array["shares"] = {"tensor": 0.6, "vector": 0.4}
    (bench.folder / "near.toml").write_text(
        Board.open("gpu-700w", {"die.array": [array]}).to_toml()
    )
    near = bench.pdn("signoff", "near.toml", *request, *scatter, runs=1)
    if not any("refined" in note for note in near.json["notes"]):
        raise RuntimeError("the board that is near its limit was not refined")
    yield from rows("132 such clusters, so near the limit that a mesh is refined", near, 75_000)

    arrays = {}
    for half in ("south", "north"):
        arrays |= {f"die.array.{half}.columns": 32, f"die.array.{half}.rows": 16}
    (bench.folder / "1024.toml").write_text(Board.open("gpu-700w", arrays).to_toml())
    most = bench.pdn("signoff", "1024.toml", *request, runs=1)
    yield from rows("1,024 clusters, skewed over 50 ns", most, 150_000, 4)
