"""Any name that a spec accepts can be reached by a key, and works in every command."""

import json
import tomllib

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import pdn
from pdn.analysis.common.keys import matching, numbers, with_number
from pdn.base.keys import dotted, quoted, split_key, split_setting
from pdn.base.spec import MAX_EXTENDS

RAIL = {"voltage": "1 V", "max_droop": "10.6 mV", "max_overshoot": "50 mV"}
SERIES = {"resistance": "0.5 mOhm", "inductance": "1 nH"}
SHUNT = {"capacitance": "1 mF", "esr": "0.5 mOhm"}
BANK = {"level": "package", "count": 2, "capacitance": "4.7 uF", "esr": "10 mOhm", "esl": "100 pH"}
DIE = {
    "width": "10 mm",
    "height": "10 mm",
    "mesh": 2,
    "sheet_resistance": "1 mOhm",
    "decap": "20 nF/mm2",
    "decap_esr": "1 mOhm",
    "bumps": {"pitch": "200 um", "resistance": "10 mOhm", "inductance": "30 pH", "share": 1.0},
}
PACKAGE = {"width": "20 mm", "height": "20 mm", "mesh": 2, "copper": "20 um", "dielectric": "30 um"}
LOAD = "time (ns),current (A)\n0,2.5\n100,2.5\n110.5,10.25\n5000,10.25\n5010,2.5\n"
names = st.text("aB1.-_ \"'=*[]/\\", min_size=1, max_size=5)


def table(name):
    """A board whose stage, bank, die and block all go by one name. A die's takes no slash."""
    block = {"name": name, "x": 0, "y": 0, "width": "10 mm", "height": "10 mm"}
    return {
        "rail": RAIL,
        "stage": [{"name": name, "series": SERIES, "shunt": SHUNT}],
        "package": PACKAGE,
        "die": DIE | {"name": name.replace("/", "|"), "block": [block]},
        "bank": {name: BANK | {"cost": 1, "sites": 40}},
    }


@given(st.lists(names, min_size=1, max_size=4), names)
@settings(max_examples=200)
def test_a_key_splits_into_the_names_that_it_was_made_of(parts, value):
    key = ".".join(["board", *map(quoted, parts), "count"])
    assert split_key(key) == ["board", *parts, "count"]
    assert split_setting(f"{key}={value}") == (key, value.strip())


@given(st.lists(names | st.sampled_from(["", "0", "1", "01"]), min_size=1, max_size=3), names)
@settings(max_examples=60)
def test_each_key_changes_its_own_number_and_no_other(stages, bank):
    ladder = [{"name": name, "series": SERIES, "shunt": SHUNT} for name in stages]
    banks = {bank: BANK, f"{bank}.count": BANK}
    board = pdn.Board.open(table("a") | {"stage": ladder, "bank": banks})
    before = numbers(board)
    counts = matching("*.count", before)
    assert len(counts) == len(stages) + 2
    assert set(counts) <= set(dict(dotted(board.model_dump(mode="json"))))
    for key in counts:
        assert matching(key, before) == [key]
        assert numbers(board.changed({key: 7})) == before | {key: 7}
        assert numbers(with_number(board, key, 7)) == before | {key: 7}


@pytest.mark.parametrize("typed", ["mlcc_4.7uF", '"mlcc_4.7uF"', "'mlcc_4.7uF'", "MLCC-4.7UF"])
def test_a_dotted_bank_is_reached_with_or_without_quotes(typed):
    board = pdn.Board.open(table("mlcc_4.7uF"))
    assert board.changed({f"bank.{typed}.count": 9}).bank["mlcc_4.7uF"].count == 9
    assert matching(f"bank.{typed}.count", numbers(board)) == ['bank."mlcc_4.7uF".count']


@pytest.mark.parametrize("name", ['mlcc_4.7uF 1/2" [x]=$a_{*'])
def test_an_odd_name_changes_no_result(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "load.csv").write_text(LOAD)

    def results(name):
        (tmp_path / "board.toml").write_text(tomli_w.dumps(table(name)))

        def run(command, *options):
            code, out, err = cli(command, "board.toml", "load.csv", "--json", *options)
            assert code in (0, 1, 3), err
            return json.loads(out)

        more = f"board.bank.{quoted(name)}.count=3", f"board.stage.{quoted(name)}.shunt.count=2"
        droop = run("signoff", "--set", more[0], "--set", more[1], "-o", "run.h5")["droop"]
        stored = pdn.open("run.h5")
        assert (stored.droop, list(stored.dies)) == (droop, [name.replace("/", "|")])
        assert [block.name for block in stored.die().grid.blocks] == [name]
        assert tomllib.loads(stored.inputs["board"])["stage"][0]["name"] == name
        assert cli("export", "board.toml", "load.csv", "-o", "deck.cir")[0] == 0
        corners = [case["droop"] for case in run("corners", "--jobs", 1)["cases"]]
        slopes = [slope["droop"] for slope in run("sensitivity")["slopes"]]
        return [droop, *corners, *slopes, run("fix", "--corners=nominal")["cost"]]

    *figures, cost = results("plain")
    assert cost > 0
    assert results(name) == pytest.approx([*figures, cost], abs=1e-9)


def test_an_error_names_the_entry_as_a_key_would():
    with pytest.raises(pdn.InputError, match=r'bank\."c\[0\]\.5"\.count: is -1'):
        pdn.Board.open(table("c[0].5"), {"bank.c[0].5.count": -1})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"die.name": "a/b"}, "no / in it"),
        ({"die.block.0.name": ""}, "is empty"),
        ({"chiplet": [{"name": str(n), "x": 0, "y": 0} for n in range(257)]}, "limit of 256"),
        ({"regulator.compensator": {"gain": 1, "zeros": [1], "poles": [1] * 99}}, "limit of"),
    ],
)
def test_a_message_names_the_limit_that_was_passed(changes, message):
    with pytest.raises(pdn.InputError, match=message):
        pdn.Board.open(table("a"), changes)


def test_a_long_chain_of_files_opens_and_a_longer_one_names_its_limit(tmp_path):
    (tmp_path / "1.toml").write_text(tomli_w.dumps(table("a")))
    for length in range(2, MAX_EXTENDS + 2):
        (tmp_path / f"{length}.toml").write_text(f'extends = "{length - 1}.toml"')
    assert pdn.Board.open(tmp_path / f"{MAX_EXTENDS}.toml").rail.voltage == 1
    with pytest.raises(pdn.InputError, match=f"over the limit of {MAX_EXTENDS} files"):
        pdn.Board.open(tmp_path / f"{MAX_EXTENDS + 1}.toml")
