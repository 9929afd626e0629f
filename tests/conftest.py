import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers already fill the cores
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public validation data, which the project does not ship."""
    folder = os.environ.get("PDN_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs public data: set PDN_DATA to its folder (see docs/validation.md)")
    return Path(folder)


@pytest.fixture
def cli(capsys):
    """Run a command line in this process; return its exit code, output and errors."""
    from pdn.cli.main import main

    def run(*argv):
        code = main([str(word) for word in argv])
        return code, *capsys.readouterr()

    return run
