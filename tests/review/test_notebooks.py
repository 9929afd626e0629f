import re
from pathlib import Path

import nbformat
import pytest

import pdn
from notebooks.store import execute

NOTEBOOKS = sorted(Path(__file__).parents[2].glob("notebooks/*.ipynb"))
MAX_BYTES = 400_000

# What each notebook's text says of its results, checked after its last cell.
CLAIMS = {
    "1-power-signatures": """
assert request.power("prefill") > request.power("decode")
for key, value in ("batch", 64), ("prompt_tokens", 8192), ("edge_time", "2 us"):
    before, sliders[key].value = bytes(picture.value), value
    assert bytes(picture.value) != before
""",
    "2-signoff": """
static, regulator, *others = run.split().parts.values()
assert run.verdict == "pass" and static + regulator > 9 * sum(others)
items = [row["item"] for row in run.summary()["budget"]]
assert items == ["workload", "pause", "set point tolerance", "ripple", "omissions"]
assert run.worst_droop.block == "l2" and run.drive.load.moment(5.0).phase == "decode"
""",
    "3-resonance": """
assert all(min(point.droop_margin, point.overshoot_margin) > 0 for point in tokens.points)
assert tokens.resonant and all(point.build_up < 1.15 for point in tokens.points if point.rate < 1e3)
assert bursts.worst.droop_margin < 0 and run.verdict == "fail"
assert pdn.signoff(board, tiled).verdict == "pass"
assert abs(bursts.worst.rate / max(impedance.peaks, key=lambda p: p.impedance).frequency - 1) < 0.1
assert not rogue.linear and replay.droop > 0.99 * rogue.droop > 1.5 * rogue.figures[1].droop
""",
    "4-fixes": """
assert [run.verdict for run in runs.values()] == ["fail", "fail"]
assert [run.verdict for run in crossed.values()] == ["pass", "fail", "fail", "pass"]
assert runs["decode"].split().parts["package"] > 10 * abs(runs["prefill"].split().parts["package"])
def on_package(fix):
    before = board.stage[2].shunt
    count = fix.settings.get("board.stage.package.shunt.count", before.count)
    return (count - before.count) * before.cost / fix.cost
assert on_package(fixes["prefill"]) < 0.1 and on_package(fixes["decode"]) > 0.9
assert ramp.verdict == "pass" and ramp.cost < 0.05
""",
    "5-guard-band": """
assert run.verdict == "pass" and run.clock_events > 0
assert rare.events == rare.token_events[0] > 0 and often.token_events[0] >= 80
assert rare.time < often.time / 100
assert band.with_clock.set_point < band.without_clock.set_point - 3e-3 < band.stated.set_point
assert band.slowdown < 0.01 and band.trade[-1].power_saved < band.power_saved - 3
""",
}


pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def pictures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return sum("image/png" in output.get("data", {}) for output in outputs)


def test_a_notebook_is_stored_run_small_and_clean(path):
    """`make notebooks` stores them so."""
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert pictures(notebook) > 0
    assert path.stat().st_size < MAX_BYTES
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text") or output.data.get("text/plain", "")
        assert not re.search(r"(?<![\w.])/\w+/| at 0x", text)  # a path or an address


def test_a_notebook_runs_on_the_public_api_and_shows_what_it_says(path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    assert set(re.findall(r"\bpdn\.(\w+)", code)) <= set(dir(pdn))
    assert not re.search(r"from pdn|\._", code)

    monkeypatch.delenv("MPLBACKEND")  # so that the pictures are drawn
    stored = pictures(notebook)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem]))
    execute(notebook)
    assert pictures(notebook) == stored
