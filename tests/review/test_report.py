import base64
import hashlib
import html
import io
import re
import shlex
import zipfile
from pathlib import Path

import pytest

import pdn
from pdn.review import sources


@pytest.fixture
def files(ladder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ladder.toml").write_text(ladder.to_toml())
    (tmp_path / "step.csv").write_text("time,current\n0,0\n1e-8,0\n1.1e-8,3\n")
    return tmp_path


def test_the_presets_report_is_light(tmp_path):
    run = pdn.signoff("gpu-700w", "llama3-70b-chat")
    page = pdn.report(run, output=tmp_path / "run.html")
    assert page.verdict == run.verdict and page.size == page.path.stat().st_size < 15e6


def test_the_page_alone_is_enough_to_run_again_elsewhere(cli, files, monkeypatch):
    command = (
        "signoff ladder.toml step.csv --set board.rail.max_droop=20mV --json --report run.html"
    )
    code, first, _ = cli(*command.split())
    page = (files / "run.html").read_text()
    assert code == 1 and f"<pre>pdn {command}</pre>" in page
    archive = base64.b64decode(re.search('application/zip;base64,(.*?)"', page)[1])
    zipfile.ZipFile(io.BytesIO(archive)).extractall(files / "elsewhere")
    (files / "step.csv").unlink()
    monkeypatch.chdir(files / "elsewhere")
    for saved in "board.toml", "workload.toml", "data/step.csv":
        assert hashlib.sha256(Path(saved).read_bytes()).hexdigest() in page
    _, *again = shlex.split(html.unescape(re.search('id="rerun">(.*?)<', page)[1]))
    assert cli(*again, "--json")[:2] == (code, first)


def test_the_command_to_run_again_suits_a_chip_that_responds_and_keeps_its_counts(cli, files):
    job = "signoff ladder.toml step.csv --set board.load.voltage_exponent=1.3 --above 9mV --json"
    first = cli(*job.split(), "-o", "run.h5")[:2]
    saved = sources.Sources.of(pdn.open("run.h5"), [])
    zipfile.ZipFile(io.BytesIO(saved.archive())).extractall()
    assert cli(*shlex.split(saved.rerun)[1:], "--json")[:2] == first


@pytest.mark.parametrize("reason", ["was not found", "has changed", "is too large"])
def test_the_page_says_which_files_it_lacks(files, monkeypatch, reason):
    run = pdn.signoff("ladder.toml", "step.csv")
    if reason == "was not found":
        (files / "step.csv").unlink()
    elif reason == "has changed":
        (files / "step.csv").write_text("time,current\n0,0\n1e-8,1\n")
    else:
        monkeypatch.setattr(sources, "MAX_FILE_BYTES", 10)
    page = pdn.report(run).path.read_text()
    assert f"step.csv: it {reason}" in page and "<code>data/step.csv</code>" in page


def test_a_file_that_another_includes_is_saved_beside_it(ladder, files):
    (files / "models").mkdir()
    (files / "models/part.lib").write_text('.include "../body.inc"\n')
    (files / "body.inc").write_text(".subckt CAP a b\nC1 a m 1u\nR1 m n 5m\nL1 n b 20p\n.ends\n")
    run = pdn.signoff(ladder.changed({"stage.1.shunt": {"file": "models/part.lib"}}), "step.csv")
    zipfile.ZipFile(io.BytesIO(sources.Sources.of(run, []).archive())).extractall("elsewhere")
    for name in "models/part.lib", "body.inc", "step.csv":
        (files / name).unlink()
    assert pdn.signoff("elsewhere/board.toml", "elsewhere/workload.toml").droop == run.droop


def test_a_failing_corner_overrules_a_passing_signoff(cli, files):
    square = "--low 0A --high 1A --edge 1ns"
    for number, command in enumerate(
        [
            "signoff ladder.toml step.csv",
            "corners ladder.toml step.csv --vary board.rail.max_droop=5mV,50mV -j 1",
            f"sweep ladder.toml --burst-rate 1MHz:100MHz --points 5 {square}",
            f"worst-case ladder.toml {square}",
            "impedance ladder.toml --target 5mOhm --set board.stage.1.shunt.esr=1mOhm",
        ]
    ):
        cli(*command.split(), "-o", f"{number}.h5", "--report", f"{number}.html")
        assert f"pdn {command}" in (files / f"{number}.html").read_text()
    assert "<title>PASS" in (files / "0.html").read_text()
    assert cli("report", *(f"{number}.h5" for number in range(5)), "-o", "all.html")[0] == 0
    page = (files / "all.html").read_text()
    assert "<title>FAIL" in page and page.count("solved for another board (board.stage.1") == 2
    assert {"Corners", "Cadence sweep", "Worst case"} < set(re.findall("<h2>(.*?)</h2>", page))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("signoff ladder.toml step.csv --report step.csv", "is also an input"),
        ("signoff ladder.toml step.csv -o x.h5 --report x.h5", "two outputs"),
        ("signoff ladder.toml step.csv -o x.h5 --report nowhere/x.html", "cannot write"),
        ("report run.h5 -o run.h5", "is also an input"),
        ("report run.h5 -o step.csv", "end the name in .html"),
        ("report missing.h5 -o run.pdf", "end the name in .html"),
        ("report run.h5 run.h5", "pdn compare"),
        ("report step.csv", "not HDF5"),
    ],
)
def test_a_refusal_changes_no_file(cli, files, command, cause):
    pdn.signoff("ladder.toml", "step.csv", output="run.h5")
    before = {path: path.read_bytes() for path in files.iterdir()}
    code, _, errors = cli(*command.split())
    assert code == 2 and cause in errors
    assert before == {path: path.read_bytes() for path in files.iterdir()}


def test_a_failing_page_says_how_often_with_the_curve(stored, stored_page):
    (count,) = pdn.open(stored).failures
    page = html.unescape(stored_page.read_text())
    first_screen, section = page.split('<section id="exceedance">')
    assert count.sentence() in first_screen and count.sentence() in section
    assert "Events against the threshold" in section and "Where it is passed" in section
    assert not re.search(r"[a-z]{2}\.[A-Z][a-z]+ ", section)  # two sentences with no space between
