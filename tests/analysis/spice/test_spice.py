import csv
import json

import h5py
import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from netlists import run, volts

import pdn
from pdn.circuit.assembly import assemble, assemble_dc
from pdn.formats.spice.deck import read_deck
from validation.checks.ngspice_netlists import random_netlist

TANK = "I1 0 a PWL(0 0 3.3n 0 3.4n 1) | L1 a 0 100p | C1 a 0 10n"


def tank(time):
    """A lossless tank's answer to the ramp in TANK."""
    rising, held = (1 - np.cos(1e9 * np.maximum(time - at, 0)) for at in (3.3e-9, 3.4e-9))
    return 100e-12 * 1e10 * (rising - held)


@pytest.mark.parametrize("step", ["0.1n", "7n", "50n"])
def test_the_print_step_does_not_change_the_answer_or_hide_the_peak(step):
    result = run(f"{TANK} | .tran {step} 100n")
    assert result["v(a)"] == pytest.approx(tank(result["time"]), abs=1e-5)
    assert result["v(a)"].max() == pytest.approx(0.1, rel=0.01)


def test_ringing_that_dies_between_two_rows_is_found():
    result = run(f"{TANK} | R1 a 0 0.5 | .tran 1m 10m")
    damping = 0.1  # of a parallel tank with Q = 5
    peak = 0.1 * np.exp(-damping * np.arccos(damping) / np.sqrt(1 - damping**2))
    assert result["v(a)"].max() == pytest.approx(peak, rel=2e-3)


@pytest.mark.parametrize("across", ["", " | R2 a 0 1meg", " | R2 a 0 100"])
def test_a_current_source_into_an_inductor_does_not_ring(across):
    result = run(f"I1 0 a PWL(1.3n 0 5.3n 2) | L1 a b 1n | R1 b 0 1m{across} | .tran 1n 10n")
    time = result["time"]
    current = np.clip((time - 1.3e-9) / 4e-9, 0, 1) * 2
    ramping = (time > 1.3e-9) & (time < 5.30001e-9)
    assert result["v(a)"] == pytest.approx(1e-3 * current + 0.5 * ramping, abs=5e-5)
    assert result.first.extremes[1][0] == pytest.approx(0.502, abs=5e-5)


def test_picosecond_edges_in_a_run_of_milliseconds():
    result = run("V1 a 0 PULSE(0 1 0 1p 1p 1m 2m) | R1 a b 1k | C1 b 0 1u | .tran 0.1m 2m")
    time = result["time"]
    exact = -np.expm1(-time / 1e-3) + np.expm1(-np.maximum(time - 1e-3, 0) / 1e-3)
    assert result["v(b)"] == pytest.approx(exact, abs=1e-5)


def test_currents_follow_spice_signs():
    cards = "V1 a 0 PWL(0 1 10n 2) | C1 a 0 1n | R1 a b 2 | L1 b 0 1f | .tran 5n 10n"
    result = run(cards, probes=["i(V1) i(c1)", "i(l1)", "v(a,b)"])
    row = np.searchsorted(result["time"], 4.99e-9)
    assert result.first.values[row] == pytest.approx([-0.85, 0.1, 0.75, 1.5], rel=1e-5)


def test_initial_conditions():
    cards = (
        "V1 a 0 1 | R1 a b 1 | C1 b 0 1n ic=3 | L1 c 0 2n ic=1 | R2 c 0 1 | C2 d 0 1n | R3 d 0 1"
    )
    result = run(cards + " | .ic v(d)=2 | .tran 0.5n 4n 1n uic")
    decay = np.exp(-result["time"] / 1e-9)
    assert result["time"][0] == pytest.approx(1e-9)
    for name, exact in {"b": 1 + 2 * decay, "c": -np.sqrt(decay), "d": 2 * decay}.items():
        assert result[f"v({name})"] == pytest.approx(exact, abs=2e-5)


@pytest.mark.parametrize(
    ("second", "k", "ratio"), [("b 0", 0.5, 1), ("0 b", 0.5, -1), ("b 0", 1, 2)]
)
def test_coupling_has_its_dot_on_the_first_node(second, k, ratio):
    result = run(f"V1 a 0 AC 1 | L1 a 0 1n | L2 {second} 4n | K1 L1 L2 {k} | .ac lin 1 1meg 1meg")
    assert result["vr(b)"][0] == pytest.approx(ratio)


def test_stacked_and_floating_supplies():
    cards = "V1 b 0 1 | V2 b c 3 | R1 c d 1 | V3 e d 5 | V4 a e 1 | R2 a 0 3"
    assert volts(cards) == pytest.approx(3)


def test_feedback_may_set_a_node_with_no_dc_path():
    assert volts("V1 ref 0 2 | G1 0 a ref out 1m | C1 a 0 1n | E1 out 0 a 0 4") == pytest.approx(
        0.5
    )


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        ("I1 a 0 1 | R1 a b 1 | C1 b 0 1n", "line 2: i1: .*no DC path.* a, b"),
        ("V1 vdd vss 1 | I1 vdd vss 1 | R1 a 0 1", "no DC path.* vdd, vss"),
        (
            "V1 a 0 1 | V2 a b 1 | R1 a 0 1 | V3 b 0 1",
            r"line 5: .*voltage sources \(v1, v2, v3\).* a, 0, b",
        ),
        ("V1 a 0 1 | R1 a 0 0", "loop of voltage sources"),
        ("I1 a 0 1 | R1 b 0 1 | L1 a b 1n | L2 b a 2n", r"ideal inductors \(l1, l2\).* a, b"),
        ("V1 a 0 1 | L1 a 0 1n", "sources and ideal inductors"),
        (
            "L1 a 0 1n | L2 b 0 1n | K1 L1 L2 1.01",
            r"line 4: .*l1, l2 \(nodes a, 0, b\) is not passive",
        ),
        (
            "L1 a 0 1n | L2 b 0 1n | L3 c 0 1n | K1 L1 L2 .9 | K2 L2 L3 .9 | K3 L1 L3 -.9",
            "not passive",
        ),
        ("R1 a vss 1", "ground"),
        ("V1 b 0 1 | R1 b 0 1 | E1 a 0 a 0 1", "no unique solution"),
        (TANK + " | R1 a 0 -0.01 | .tran 1n 1u", "grows without limit"),
    ],
)
def test_topology_errors_name_the_nodes(cards, message):
    with pytest.raises(pdn.InputError, match=message):
        run(cards + " | .op")


def test_unloaded_islands_and_parallel_vias_do_not_stop_a_run():
    cards = (
        "I1 0 a PWL(0 0 1n 1) | V1 a b 0 | V2 a b 0 | R1 b 0 2 | R2 x y 1 | C1 a m 1f | C2 m 0 3f"
    )
    result = run(cards + " | .tran 1n 2n")
    assert [result[name][-1] for name in ("v(a)", "v(m)", "v(x)")] == pytest.approx(
        [2, 0.5, 0], rel=1e-4
    )
    assert any("x, y" in warning for warning in result.warnings)


def test_steady_sources_and_series_chains_cost_no_unknown(tmp_path):
    cards = "V1 s 0 1\nL1 s p 1n\nR1 p q 1\nV2 q a 0\nR2 a z 1\nC1 z 0 1n\nI1 a 0 SIN(0 1 1g)"
    (tmp_path / "deck.cir").write_text(f"title\n{cards}\n.op")
    elements, none = read_deck(tmp_path / "deck.cir").elements, np.empty(0, dtype=int)
    circuit = assemble(elements, elements.rows["shape"] >= 0, keep=none).circuit
    assert (circuit.unknowns, circuit.resistance.size, circuit.passive) == (1, 2, True)
    assert assemble_dc(elements, elements.source_values(False), none)[0].circuit.passive


@given(st.integers(0, 999))
def test_merging_chains_changes_no_printed_node(seed):
    deck = random_netlist(seed).replace("\nK", "\n*K") + "\n.ac dec 1 1meg 1g"
    assert run(deck, "", probes=["v(n3)"])["vi(n3)"] == pytest.approx(run(deck, "")["vi(n3)"])


def test_many_irregular_corners_on_a_large_circuit():
    delays = np.random.default_rng(0).uniform(0, 5e-9, 2100)
    cards = [
        f"I{k} 0 n{k} PWL({t} 0 {t + 1e-9} 1) | R{k} n{k} 0 1 | C{k} n{k} 0 1n"
        for k, t in enumerate(delays)
    ]
    result = run(" | ".join(cards) + " | .tran 0.1n 8n | .print tran v(n7)")
    ages = np.maximum(result["time"][:, None] - delays[7] - [0, 1e-9], 0) / 1e-9
    assert result["v(n7)"] == pytest.approx((ages + np.expm1(-ages)) @ [1, -1], abs=2e-4)


def test_an_output_follows_its_suffix(tmp_path):
    cards = "I1 0 a 2 | R1 a 0 1.5 | .op"
    run(cards, csv=tmp_path / "a.xlsx")
    rows = openpyxl.load_workbook(tmp_path / "a.xlsx").active.values
    assert list(rows) == [("node", "voltage"), ("a", 3)]
    for wrong in {"csv": tmp_path / "a.h5"}, {"output": tmp_path / "a.csv"}:
        with pytest.raises(pdn.InputError, match="cannot be written as"):
            run(cards, **wrong)


def test_the_command_writes_csv_json_and_hdf5(cli, tmp_path):
    deck, table, stored = (tmp_path / name for name in ("deck.cir", "out.csv", "out.h5"))
    deck.write_text("title\nV1 A 0 PWL(0 2 2n 4) AC 1\nR1 a -b 1\nR2 -b 0 1\n.op\n.tran 1n 2n\n")

    def rows(*options):
        code, out, _ = cli("spice", deck, "--csv", table, "--json", *options)
        assert code == 0 and json.loads(out)["nodes"] == 2
        return list(csv.reader(table.read_text().splitlines()))

    assert rows("-o", stored, "--probe", "v(a,-b)")[::3] == [["time", "v(a,-b)"], ["2e-09", "2"]]
    assert rows("--analysis", "op") == [["node", "voltage"], ["a", "2.0"], ["v(-b)", "1.0"]]
    with h5py.File(stored) as file:
        assert file["tran/values"][:, 0] == pytest.approx([1, 1.5, 2])
    assert "3 elements" in cli("spice", deck)[1]
    assert cli("spice", deck, "--csv", deck)[0] == cli("spice", deck, "--analysis", "ac")[0] == 2
    for analysis in ("op", "tran"):
        assert pdn.spice(deck, analysis=analysis).plot().has_data()


def test_a_bulk_capacitor_behind_its_inductance_survives_tiny_steps():
    cards = "I1 0 a PULSE(0 1 1u 1p 1p 5u 20u) | R1 a 0 1 | C1 a b 10m | L1 b 0 1n | .tran 1u 4u"
    result = run(cards)
    time = result["time"][result["time"] > 1.5e-6]
    assert result["v(a)"][-time.size :] == pytest.approx((time - 1e-6) / 1e-2, abs=2e-6)
    assert result.first.extremes[1][0] == pytest.approx(1, abs=1e-3)


def test_a_tiny_inductor_keeps_its_digits_at_low_frequency():
    cards = "I1 0 a AC 1 | L1 a b 1p | R1 a b 1 | R2 b c 5 | C1 c 0 1n | .ac lin 1 1 1"
    assert run(cards)["vi(a)"][0] == pytest.approx(-1 / (2e-9 * np.pi), rel=1e-6)


def test_parts_that_no_output_reads_are_dropped_unless_something_couples_them():
    tank = "I1 0 a AC 1 PWL(0 1 1n 2) | L1 a x 1n | R1 x 0 1 | C1 a 0 1n"
    coupled = "L2 b 0 1n | K1 L1 L2 0.5 | R2 b 0 1 | G1 0 c b 0 1 | R3 c 0 1"
    apart = "I2 0 d AC 1 PWL(0 3 2n 0) | R4 d 0 1 | C4 d 0 1n | V1 s 0 5 | R5 s e 1 | R6 e 0 4"
    deck = f"{tank} | {coupled} | {apart} | .tran 1n 5n | .ac lin 1 1g 1g"
    whole = run(deck).tables
    for node in "cdes":
        alone = run(deck, probes=[f"v({node})"]).tables
        assert alone["tran"].values[-1, 0] == pytest.approx(whole["tran"][f"v({node})"][-1], 1e-3)
        assert alone["ac"][f"vi({node})"] == pytest.approx(whole["ac"][f"vi({node})"])
