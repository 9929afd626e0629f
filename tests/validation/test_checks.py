import os
from pathlib import Path

import pytest

from validation.evidence import Row, Unavailable, check_names, load_check, run_check

QUICK = [name for name in check_names() if not hasattr(load_check(name), "SLOW")]


@pytest.mark.parametrize("name", QUICK)
def test_every_figure_is_within_its_limit(name):
    data = os.environ.get("PDN_DATA")
    try:
        rows = run_check(name, Path(data) if data else None)
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert rows
    assert [str(row) for row in rows if not row.passed] == []


def test_a_figure_that_is_not_a_number_fails():
    assert not Row("droop", 1.0, float("nan"), "V", 0.1).passed
