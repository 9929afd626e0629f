import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pdn import Board, InputError
from pdn.formats.floorplan import read_floorplan

PLAN = """# name, width, height, left x, bottom y

ALU1\t0.002\t0.001\t-8.9e-19\t0.003
L2_left  4e-3 0.003 0 0  1.75e6 0.01  # with thermal columns
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_floorplan_gives_blocks_their_kinds_and_clusters(tmp_path, encoding):
    (tmp_path / "chip.flp").write_text(PLAN, encoding)
    (tmp_path / "chip.toml").write_text(
        'extends = "voltspot"\n[die.floorplan]\nfile = "chip.flp"\n'
        'kinds = { vector = ["alu*"], sram = ["L2*"] }\nclusters = { core = ["*1"] }\n'
    )
    alu, cache = Board.open(tmp_path / "chip.toml").network().blocks
    assert (alu.name, alu.kind, alu.cluster, alu.x, alu.y) == ("ALU1", "vector", "core", 0, 3e-3)
    assert (cache.kind, cache.cluster, cache.width, cache.height) == ("sram", "", 4e-3, 3e-3)


@pytest.mark.parametrize("line", ["a 1e-3 1e-3 0", "a 0 1e-3 0 0", "a 2 3 0 0", "a b c d e"])
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "chip.flp").write_text(PLAN + line)
    with pytest.raises(InputError, match=r"chip\.flp, line 5"):
        read_floorplan(tmp_path / "chip.flp")


def test_voltspots_floorplan_tiles_its_die(data):
    floorplan = {"file": data / "voltspot" / "example.flp"}
    network = Board.open("voltspot", {"die.floorplan": floorplan}).network()
    assert len(network.blocks) == 47
    assert sum(block.weight for block in network.blocks) == pytest.approx(10.764e-3**2, rel=1e-3)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["a", "0", "1e-3", "-1", "nan", "1e999", "#", "\n", "1,5"])))
def test_any_text_gives_blocks_or_our_own_error(tmp_path, words):
    (tmp_path / "chip.flp").write_text(" ".join(words))
    try:
        assert all(unit.width > 0 for unit in read_floorplan(tmp_path / "chip.flp"))
    except InputError as error:
        assert "chip.flp" in str(error)
