import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

import pdn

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
assert run.verdict == "pass" and static > regulator > 9 * sum(others)
assert run.worst_droop.block == "l2" and run.drive.load.moment(5.0).phase == "decode"
""",
    "3-resonance": """
assert not tokens.resonant and bursts.resonant and run.verdict == "fail"
assert pdn.signoff(board, tiled).verdict == "pass"
assert abs(bursts.worst.rate / max(impedance.peaks, key=lambda p: p.impedance).frequency - 1) < 0.1
assert replay.droop > 0.99 * bound.droop > 1.5 * bound.figures[1].droop
""",
    "4-fixes": """
assert [run.verdict for run in runs.values()] == ["fail", "fail"]
assert [run.verdict for run in crossed.values()] == ["pass", "fail", "fail", "pass"]
assert runs["decode"].split().parts["package"] > 10 * abs(runs["prefill"].split().parts["package"])
def on_package(fix):
    after = board.changed({key[6:]: count for key, count in fix.settings.items()}).bank
    spent = {name: (after[name].count - b.count) * b.cost for name, b in board.bank.items()}
    return spent["land_side"] / fix.cost
assert on_package(fixes["prefill"]) < 0.1 and on_package(fixes["decode"]) > 0.5
assert ramp.verdict == "pass" and ramp.cost < 0.05
""",
}


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("notebooks/*.ipynb")), ids=lambda p: p.stem
)
def test_a_notebook_runs_on_the_public_api_and_shows_what_it_says(
    path, tmp_path_factory, monkeypatch
):
    notebook = nbformat.read(path, as_version=4)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    assert not any(cell.get("outputs") for cell in notebook.cells)
    assert set(re.findall(r"\bpdn\.(\w+)", code)) <= set(dir(pdn))
    assert not re.search(r"from pdn|\._", code)

    monkeypatch.delenv("MPLBACKEND")  # so that the pictures are drawn
    folder = tmp_path_factory.mktemp("kernel")
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem]))
    kernel = AsyncKernelManager(transport="ipc", ip=str(folder / "socket"))
    client = NotebookClient(notebook, km=kernel, timeout=180)
    client.execute(cwd=folder, cleanup_kc=True)
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert any("image/png" in data for data in shown)
