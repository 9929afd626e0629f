"""Corners, sensitivity, the cheapest fix and the guard band."""

from validation.benchmark.bench import Row

WORKLOAD = "llama3-70b-chat"


def run(bench):
    signoff = bench.preset.seconds
    fixed = bench.pdn("fix", "gpu-700w-lean", WORKLOAD, "-o", "fixed.toml", "--json", runs=1)
    if bench.pdn("signoff", "fixed.toml", WORKLOAD, "--json", runs=1).json["verdict"] != "pass":
        raise RuntimeError("the fixed board does not pass")
    detail = f"{len(fixed.json['trials'])} trials in {fixed.seconds:.1f} s"
    yield Row("Fixing the lean preset", fixed.seconds / signoff, " sign-offs", 40, detail=detail)

    tight = "--set=board.rail.max_droop=40mV"
    stuck = bench.pdn("fix", "gpu-700w-lean", WORKLOAD, tight, "--json", runs=1)
    if stuck.json["verdict"] != "fail":
        raise RuntimeError("the lean preset can be fixed at 40 mV")
    job, detail = "Finding that there is no fix", f"{stuck.seconds:.1f} s, at a limit of 40 mV"
    yield Row(job, stuck.seconds / signoff, " sign-offs", 40, detail=detail)

    band = bench.pdn("guardband", "gpu-700w-adaptive", WORKLOAD, "--json", runs=1)
    detail = f"{band.json['power_saved']:.1f} W saved, found in {band.seconds:.1f} s"
    job = "The guard band of the adaptive preset"
    yield Row(job, band.seconds / signoff, " sign-offs", 40, detail=detail)

    ranked = bench.pdn("sensitivity", "gpu-700w", WORKLOAD, "--json", runs=1)
    detail = f"{len(ranked.json['slopes'])} keys and {len(ranked.json['edges'])} edge times"
    yield Row("Sensitivity of the preset", ranked.seconds / signoff, " sign-offs", 3, detail=detail)

    # A folder for each run, so that neither resumes the other.
    job = "corners", "gpu-700w", WORKLOAD, "--samples=100", "--json"
    one, two = (bench.pdn(*job, f"--jobs={n}", f"--keep=kept{n}", runs=1) for n in (1, 2))
    if one.json["cases"] != two.json["cases"]:
        raise RuntimeError("one core and two disagree")
    detail = f"samples of the preset; {one.seconds:.1f} s and {two.seconds:.1f} s"
    speed = one.seconds / two.seconds
    yield Row("100 cases on two cores against one", speed, "x", at_least=1.7, detail=detail)
