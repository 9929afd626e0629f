"""What a first run compiles ahead must be what a sign-off then calls."""

import runpy

import pytest

import pdn
from pdn.transient._search import search


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_the_second_process_compiles_the_search_that_a_sign_off_uses():
    pdn.signoff("zhang-2014", ([0, 1e-9, 1e-6], [0, 1, 1]), engine="reduced")
    runpy.run_module("pdn.transient.precompile", run_name="__main__")
    assert len(search.signatures) == 1
