"""Own code against libraries. Each row says how many times longer the library's way takes."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from pdn.frequency.interior_point import solve_capped
from validation.benchmark.bench import PRESET, Row, best

PORTS, TIMES = 8, 1000
# Each runs the command line after putting back the library's own way.
COMMAND = "{}\nfrom pdn.cli.main import run\nrun()"
SCIPY_PEAKS = """import numpy as np, pdn.frequency.impedance as own
def by_scipy(curve):
    from scipy.signal import find_peaks
    return find_peaks(np.log(curve), prominence=np.log(1.01))[0]
own.prominent_peaks = by_scipy"""
NUMBA_CACHE = "import pdn.linalg.jit as own; del own._Cache.load_overload"
NUMBA_COMPILER = "import pdn.linalg.jit as own; del own._ROUTINE['pipeline_class']"
SAME_IMPORTS = "import pdn.linalg.jit"
ONE_CORE = "import os; os.cpu_count = lambda: 1; "  # a second process would miss the change


def run(bench):
    def compared(job, library, own, arguments, cold=False):
        seconds = []
        for number, preamble in enumerate((library, own)):
            cache = {"NUMBA_CACHE_DIR": str(bench.folder / f"cold{number}")} if cold else {}
            program = COMMAND.format(preamble)
            seconds.append(bench.python("-c", program, *arguments, runs=1 if cold else 5, **cache))
        theirs, ours = (timed.seconds for timed in seconds)
        return Row(job, theirs / ours, "x", at_least=1, detail=f"{theirs:.2f} against {ours:.2f} s")

    impedance = "impedance", "gpu-700w", "--json"
    yield compared("`pdn impedance`, with SciPy's `find_peaks`", SCIPY_PEAKS, "", impedance)
    yield start_up(bench)
    yield compared("The preset, with numba's own cache loader", NUMBA_CACHE, SAME_IMPORTS, PRESET)
    job = "A first run in one process, with numba's own pipeline"
    yield compared(job, ONE_CORE + NUMBA_COMPILER, ONE_CORE + SAME_IMPORTS, PRESET, cold=True)
    yield capped_programme()


def start_up(bench):
    """What every command that solves has to import, without and with `defer_numpy_extras`."""
    program = "from pdn.cli.startup import defer_numpy_extras\n{}\nimport scipy.sparse, numba, h5py"
    theirs, ours = (
        bench.python("-c", program.format(call), runs=9).seconds
        for call in ("", "defer_numpy_extras()")
    )
    job = "Importing SciPy, numba and h5py, with all of NumPy"
    return Row(job, theirs / ours, "x", at_least=1, detail=f"{theirs:.2f} against {ours:.2f} s")


def capped_programme():
    """Ports that ring at several frequencies, under a cap of 60% of their sum."""
    rng, age = np.random.default_rng(0), np.arange(TIMES)
    weight = np.exp(-age / 300) * np.sin(np.outer(rng.uniform(0.05, 0.2, PORTS), age))
    max_change, share = np.full((PORTS, TIMES - 1), 0.1), np.full(PORTS, 1 / (0.6 * PORTS))
    difference = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(TIMES - 1, TIMES))
    change = sparse.kron(sparse.eye_array(PORTS), difference)
    G = sparse.vstack([change, -change, sparse.kron(share[None], sparse.eye_array(TIMES))])
    h = np.concatenate([max_change, max_change, np.ones(TIMES)], axis=None)

    def by_highs(method):
        return best(lambda: linprog(-weight.ravel(), G, h, bounds=(0, 1), method=method), runs=1)

    theirs = min(by_highs("highs-ds"), by_highs("highs-ipm"))
    ours = best(lambda: solve_capped(weight, max_change, share))
    job = f"A capped worst case of {PORTS} ports and {TIMES:,} times, with HiGHS"
    return Row(job, theirs / ours, "x", at_least=1, detail=f"{theirs:.2f} against {ours:.3f} s")
