import numpy as np
import pytest
from netlists import run

import pdn
from pdn.analysis.spice import reduced
from pdn.analysis.spice.grids import nearest
from validation import decks
from validation.checks.reduced_netlists import share_of_stated_error

RAMP = "I1 0 a PWL(0 0 3.3n 0 3.4n 1)"


def ramped(response, time):
    """The answer to RAMP, given that to a slope of 1 A/ns, over nanoseconds."""
    rising, held = (response(np.maximum(time / 1e-9 - at, 0)) for at in (3.3, 3.4))
    return 10 * (rising - held)


@pytest.mark.parametrize("engine", ["reduced", "stepper"])
@pytest.mark.parametrize(
    ("cards", "response"),
    [
        ("R1 a 0 2 | .tran 1n 10n", lambda t: 2 * t),
        ("R1 a 0 1 | C1 a 0 1n | .tran 1n 20n 2.5n", lambda t: t + np.expm1(-t)),
        ("L1 a 0 1n | C1 a 0 1n | .tran 7n 600n", lambda t: 1 - np.cos(t)),
        ("R1 a 0 0.5 | L1 a 0 1n | C1 a 0 1n | .tran 1n 20n", lambda t: 1 - (1 + t) * np.exp(-t)),
        ("R1 a 0 2 | C1 a 0 1n | G1 a 0 a 0 0.5 | .tran 1n 20n", lambda t: t + np.expm1(-t)),
    ],
    ids=["no state", "late start", "lossless", "critically damped", "controlled"],
)
def test_closed_forms_lie_within_the_stated_error(cards, response, engine):
    table = run(f"{RAMP} | {cards}", engine=engine).first
    exact = ramped(response, table.axis)
    assert table.engine == engine
    assert abs(table["v(a)"] - exact).max() <= table.error[0] + 1e-12
    assert table.error[0] <= 1e-4 * np.ptp(np.append(table.extremes, 0)) * 1.01


def test_a_peak_between_rows_is_found_and_printed():
    cards = f"{RAMP} | R1 a 0 0.5 | L1 a 0 1n | C1 a 0 1n | .tran 1u 2u"
    table = run(cards, engine="reduced").first
    peak = ramped(lambda t: 1 - (1 + t) * np.exp(-t), np.linspace(4e-9, 5e-9, 10_001)).max()
    assert table["v(a)"].max() == table.extremes[1][0] == pytest.approx(peak, abs=table.error[0])


def test_a_row_at_a_jump_holds_the_value_before_it():
    cards = "I1 0 a PULSE(0 2 1.3n 4n 4n 1n 10n) | L1 a b 1n | R1 b 0 1m | .tran 0.1n 30n"
    table = run(cards, engine="reduced").first
    tenths = (np.arange(301) - 13) % 100  # of a nanosecond, into the period
    slope = 0.5 * ((tenths > 0) & (tenths <= 40)) - 0.5 * ((tenths > 50) & (tenths <= 90))
    slope[:13] = 0
    rows = nearest(table.axis, np.linspace(0, 30e-9, 301))
    assert (table["v(a)"] - table["v(b)"])[rows] == pytest.approx(slope, abs=1e-6)


@pytest.mark.parametrize(
    ("family", "seed"), [("mesh", 4), ("mesh", 11), ("stack", 12), ("ladder", 1), ("lumped", 4)]
)
def test_the_stated_error_holds_against_the_stepper(family, seed):
    assert share_of_stated_error(family, seed) <= 1


def test_a_narrow_spike_is_within_the_stated_error(monkeypatch):
    deck, stop = decks.random_deck("mesh", 11)
    deck += f"\n.tran {stop / 7} {stop}"
    usual = run(deck, "", engine="reduced").first
    monkeypatch.setattr("pdn.analysis.spice.problem.TOLERANCE", 2e-6)
    close = run(deck, "", engine="reduced").first
    assert (abs(np.subtract(usual.extremes, close.extremes)) <= usual.error).all()


def test_a_long_run_of_a_grid_is_reduced_and_starts_as_the_stepper_does():
    deck = decks.power_grid(22)
    stepped = run(deck, "", engine="stepper").first
    table = run(deck.replace("10p 10n", "100p 1u"), "").first
    time = np.linspace(0, 10e-9, 101)
    difference = (
        table.values[nearest(table.axis, time)] - stepped.values[nearest(stepped.axis, time)]
    )
    assert table.engine == "reduced"
    assert (abs(difference) <= table.error + stepped.error).all()


def test_more_outputs_than_modes_and_a_basis_that_completes():
    cards = [f"I{k} 0 n{k} PWL(0 0 1n {k}) | R{k} n{k} 0 1 | C{k} n{k} 0 1n" for k in range(1, 81)]
    table = run(" | ".join(cards) + " | .tran 0.5n 1n", engine="reduced").first
    assert table.values[-1] == pytest.approx(np.arange(1, 81) / np.e)


@pytest.mark.parametrize(
    ("cards", "reason"),
    [
        ("R1 a 0 1 | .tran 1n 5n uic", "uic"),
        ("R1 a 0 1 | I2 0 a SIN(0 1 1g) | .tran 1n 5n", "a SIN source"),
        ("R1 a 0 1 | C1 a m 1n | C2 m 0 1n | .tran 1n 5n", "no DC path"),
        ("R1 a 0 1 | R2 a 0 -4 | .tran 1n 5n", "a negative"),
        ("R1 a 0 1 | C1 a 0 1n | G1 0 a a 0 1.1 | .tran 1n 5n", "no reduced model"),  # unstable
        ("R1 a 0 1t | C1 a 0 1m | .tran 1n 5n", "no reduced model"),  # lost to rounding
    ],
)
def test_the_stepper_takes_what_a_model_cannot_hold(cards, reason, monkeypatch):
    with pytest.raises(pdn.InputError, match=f"{reason}.*use auto or stepper"):
        run(f"{RAMP} | {cards}", engine="reduced")
    monkeypatch.setattr(reduced, "_seconds", lambda *_: 0.0)  # so that it has the first turn
    assert run(f"{RAMP} | {cards}").first.engine == "stepper"


def test_the_command_names_its_engine(cli, tmp_path):
    (tmp_path / "deck.cir").write_text(decks.long_pwl(20))
    assert '"reduced"' in cli("spice", tmp_path / "deck.cir", "--engine", "reduced", "--json")[1]
    with pytest.raises(pdn.InputError, match="engine: unknown"):
        pdn.spice(tmp_path / "deck.cir", engine="modal")


def test_a_load_that_starts_after_the_trial_is_held_to_the_tolerance(monkeypatch):
    deck, stop = decks.random_deck("mesh", 4)
    deck = deck.replace("PULSE(0 1", "PULSE(0 1e-3") + f"\n.tran {stop / 100} {stop}"
    deck += f"\nIlate n9 0 PWL({0.8 * stop} 0 {0.81 * stop} 5)"
    monkeypatch.setattr(reduced, "_TRIAL_BREAKPOINTS", 8)
    ours, theirs = (run(deck, "", engine=engine).first for engine in ("reduced", "stepper"))
    time = np.linspace(0, stop, 101)
    difference = ours.values[nearest(ours.axis, time)] - theirs.values[nearest(theirs.axis, time)]
    assert (abs(difference) <= ours.error + theirs.error).all()
