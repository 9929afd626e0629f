"""Each trap of the SPICE dialect gives the right value, or a refusal with its line."""

import bz2
import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from netlists import run, volts

import pdn
from pdn.formats.spice.deck import read_deck
from pdn.formats.spice.subcircuit import read_subcircuit
from pdn.formats.spice.words import distinct

AMP = "I1 0 a 1 | "  # so that v(a) is the resistance from a to ground
LOAD = " | R1 a 0 1 | .tran 1n 10n"
INNER = ".param r=1 | .subckt inner p | R1 p 0 {r} | .ends | "
PAIR = ".param a=1 | .subckt s p a=2 b=3 | R1 p 0 {b} | .ends | "
CELL = ".subckt cell p r=2 | R1 p n {r} | R2 n 0 {r} | .ends | "


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *{"1M": 1e-3, "1MEG": 1e6, "1Meg": 1e6, "1mil": 25.4e-6, "1F": 1e-15, "2T": 2e12}.items(),
        *{"1.5kOhm": 1500, "3ohms": 3, "2e-3k": 2, ".5": 0.5, "+5.": 5, "1MHz": 1e-3}.items(),
        ("2\N{MICRO SIGN}", 2e-6),
        ("2\N{GREEK SMALL LETTER MU}", 2e-6),
        ("2m\N{OHM SIGN}", 2e-3),
        *{"r=4": 4, "{2*3}": 6, "'2 * (1 + 2)'": 6, "{2^3^2}": 64, "{2**3**2}": 64}.items(),
        *{"{log(exp(2))}": 2, "{log10(1k)}": 3, "{5-2^2}": 1, "{-2^2+5}": 1, "{2^-1}": 0.5}.items(),
        *{"{(-2)^2}": 4, "{9+pow(-2,3)}": 1, "{9+2*-3}": 3, "{9+8/-2*2}": 1, "r=2*3": 6}.items(),
        *{"{1<2 ? 3 : 4}": 3, "{if(1>=2 || 2!=2, 1/0, 4)}": 4, "{(1==1 && 2>1)+sgn(5)}": 2}.items(),
        *{"{8/2/2}": 2, "{max(1, 2m)}": 1, "{1e-3*2meg}": 2e3, "{2 * | + 3}": 6}.items(),
    ],
)
def test_numbers_and_expressions(written, value):
    assert volts(f"{AMP}R1 a 0 {written}") == pytest.approx(value, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("cards", "value"),
    [
        ("R1 a b 0 | R2 b 0 1u", 1e-6),
        ("R1 a | * a comment |  | + 0 |   + 2", 2),
        ("R1 a 0 2 ; 3 | R2 a 0 2 $ 3 | R3 a 0 1 // 3 |   * R4 a 0 1", 0.5),
        ("R1 a n$1 1 | R2 n$1 0 1", 2),
        ("r1 A GND 2", 2),
        ("R1 a vss 1 | R2 vss gnd! 1 | R3 gnd! 0 1", 3),
        ("R1 a 0 1 | I2 a 0 3", -2),
        ("R1 a 0 1 | I2 0 a DC 2 PULSE 5 6 1n 1n 1n 1n 9n", 3),
        ("R1 a 0 1 | I2 0 a PWL(1n,2,2n,7)", 3),
        ("R1 a 0 {y} | .param y = 2*x | .param x=1 x=2 | .PARAM x='3'", 6),
        ("R1 a 0 y | .param y=4", 4),
        (CELL + ".param r=7 | X1 a cell", 4),
        (CELL + "X1 a cell r=3", 6),
        (
            CELL + ".param r=7 | X1 a s | X2 a cell PARAMS: r={r} | .subckt s p | R1 p 0 r | .ends",
            14 / 3,
        ),
        (".subckt s p r={r} | R1 p 0 {r} | .ends | .param r=5 | X1 a s", 5),
        (CELL + "X1 a cell | X2 a cell r=6", 3),
        (CELL + "X1 a cell m=4", 1),
        (CELL + ".subckt pair p | X1 p cell m=2 | .ends | X1 a pair m=4", 0.5),
        ("R1 a 0 6 m=3 | I2 0 a 1 m=2", 6),
        (".subckt s p | R1 p gnd 2 | .ends | X1 a s", 2),
        (".global g | .subckt s p | R1 p g 2 | .ends | X1 a s | R1 g 0 1", 3),
        (".subckt s p | .subckt t q | R1 q 0 2 | .ends t | X1 p t | .ends s | X1 a s", 2),
        (".subckt s p | V1 p n 0 | H1 n 0 V1 6 | .ends | X1 a s", 6),
        (".subckt s p | V1 p n 0 | R1 n 0 8 | F1 p 0 V1 1 m=3 | .ends | X1 a s", 2),
        (INNER + ".subckt outer p r=5 | X1 p inner | .ends | X1 a outer r=7", 7),
        (INNER + ".subckt outer p | .param r=5 | X1 p inner | .ends | X1 a outer", 5),
        (
            INNER + ".subckt outer p r=5 | X1 p inner | .ends | "
            "X1 a outer | X2 a inner | X3 a outer r=2",
            1 / (1 / 5 + 1 + 1 / 2),
        ),
        (".subckt s p r=3 | .subckt t q | R1 q 0 {r} | .ends | X1 p t | .ends | X1 a s", 3),
        (PAIR + "X1 a s a=5 b={a*2}", 10),
        (PAIR + "X1 a s b={a*2} a={a}", 2),
        (PAIR + "X1 a s b={a*2} a=4 | X2 a s b=8", 4),
        (".subckt s p m=1 | R1 p 0 {6/m} | .ends | X1 a s m=2", 3),
        (".global g | .subckt s p g | R1 p g 2 | .ends | X1 a g s | R1 g 0 1", 3),
        (".subckt s p | .global g | R1 p g 2 | .ends | X1 a s | R1 g 0 1", 3),
        (".func g(x) {x+1} | .param f(x, y) = 'g(y)*x' | R1 a 0 {f(2, 4)}", 10),
        (".param k=3 | .func f(x)={k*x} | .subckt s p k=5 | R1 p 0 {f(2)} | .ends | X1 a s", 10),
        (".param r 4 | R1 a 0 {r}", 4),
        ("R1 a 0 rm 5 | .model rm RES(R=1 TC1=0.002)", 5),
        ("R1 a 0 5 rm tc1=0.004 | .model rm r | .temp 27", 5),
        ("R1 a 0 5 TC=0,0 | .temp 85", 5),
        ("R1 a 0 5 tol=1 pwr=0.1 noiseless | .backanno", 5),
        ("L1 a 0 1n Rser=1m", 1e-3),
        ("L1 a 0 1n Rser=6 Rpar=12 Cpar=1p Ipk=3 m=2", 2),
        ("V1 a 0 2 Rser=3", 5),
        ('C1 a 0 1u V=6.3 Irms=0 Rser=0 Lser=0 Rpar=7 mfg="A B" pn="1-2"', 7),
        (".subckt s p rser=1 | L1 p 0 1n Rser={rser} Rpar=0 | .ends | X1 a s rser=6 m=2", 3),
        ("G1 a 0 VCCS a 0 0.25", 4),
        ("G1 a 0 a 0 0.25 m=2", 2),
        ("R1 a 0 2 | .subckt unused p | D1 p 0 dd | .ends | .model dd d", 2),
        ("R1 a 0 2 | .options interp | .width out=80 | .plot op v(a) | .meas op x max v(a,0)", 2),
        ("R1 a 0 2 | .control | run | print v(a) | .endc", 2),
        ("R1 a b 1 | R1 b 0 1", 2),
    ],
)
def test_cards(cards, value):
    assert volts(AMP + cards) == pytest.approx(value, rel=1e-12, abs=0)


def test_inner_nodes_are_named_by_their_path():
    cards = AMP + CELL + ".subckt outer p | X2 p cell | .ends | X1 a outer"
    assert volts(cards, "x1.x2.n") == pytest.approx(2)


def test_m_divides_inductance_and_multiplies_capacitance():
    result = run("I1 0 a AC 1 | L1 a b 6n m=3 | C1 b 0 1n m=4 | .ac lin 1 1meg 1meg")
    omega = 2e6 * np.pi
    assert result["vi(a)"][0] == pytest.approx(omega * 2e-9 - 1 / (omega * 4e-9))


@pytest.mark.parametrize("kind", ["V1 a 0", "I1 0 a"])
@pytest.mark.parametrize(
    ("waveform", "values"),
    [
        ("PWL(2n 1 4n 3)", [1, 1, 1, 2, 3, 3, 3, 3, 3, 3, 3]),
        ("PWL(0 1 2n 3) td=3n", [1, 1, 1, 1, 2, 3, 3, 3, 3, 3, 3]),
        ("PWL(0 5 1n 0 3n 2 4n 0) r=1n", [5, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0]),
        ("pwl( | + 0 0 1n 3 4n 0 | + R ) ", [0, 3, 2, 1, 0, 3, 2, 1, 0, 3, 2]),
        ("PWL 0 0 1n 3 4n 0 R TD=1n", [0, 0, 3, 2, 1, 0, 3, 2, 1, 0, 3]),
        ("PWL(0 5 1n 0 3n 2 4n 0, R 1n)", [5, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0]),
        ("PWL REPEAT FOREVER (0 0 1n 3 4n 0) ENDREPEAT", [0, 3, 2, 1, 0, 3, 2, 1, 0, 3, 2]),
        ("PWL(2n 0 +2n 4 +1n 1 9n 5)", [0, 0, 0, 2, 4, 1, 2, 3, 4, 5, 5]),
        ("PWL(0 0 2n r) | .param r=4", [0, 2, 4, 4, 4, 4, 4, 4, 4, 4, 4]),
        ("DC 9 PULSE(0, 2, 1n, 2n, 1n, 1n, 5n)", [0, 0, 1, 2, 2, 0, 0, 1, 2, 2, 0]),
        ("PULSE(0 2 1n 1n 1n 1 1)", [0, 0, 2, 2, 2, 2, 2, 2, 2, 2, 2]),
        ("SIN(1 2 250meg 2n 0 90)", [3, 3, 3, 1, -1, 1, 3, 1, -1, 1, 3]),
    ],
)
def test_waveforms(kind, waveform, values):
    assert run(f"{kind} {waveform}{LOAD}")["v(a)"] == pytest.approx(values, abs=1e-9)


def test_a_pwl_file_is_read_from_beside_the_deck():
    files = {"My Loads/Step.txt": "* seconds, amperes | 0,0 | 4e-9,4"}
    result = run('I1 0 a PWL FILE="My Loads\\Step.txt"' + LOAD, files=files)
    assert result["v(a)"] == pytest.approx([0, 1, 2, 3, *[4] * 7], abs=1e-9)


@pytest.mark.parametrize("card", [".tran 80n", ".tran 0 80n 0 0.1n"])
def test_a_transient_needs_no_print_step(card):
    result = run(f"I1 0 a PWL(0 0 80n 8) | R1 a 0 1 | C1 a 0 5n | {card}")
    time = result["time"]
    assert time[-1] == pytest.approx(80e-9)
    assert result["v(a)"] == pytest.approx(1e8 * (time + 5e-9 * np.expm1(-time / 5e-9)), abs=1e-3)


def test_ltspice_parasitics_make_its_equivalent_circuit():
    card = "C1 a 0 1n Rser=2 Lser=30n RLshunt=40 Rpar=500 Cpar=60p m=2"
    result = run(f"I1 0 a AC 1 | {card} | .ac dec 2 1meg 1g")
    s = 2j * np.pi * result["frequency"]
    lead = 2 + 1 / (1 / (s * 30e-9) + 1 / 40) + 1 / (s * 1e-9)
    expected = 0.5 / (1 / lead + 1 / 500 + s * 60e-12)
    assert result["vr(a)"] + 1j * result["vi(a)"] == pytest.approx(expected)


def test_an_initial_voltage_reaches_the_capacitor_behind_its_parasitics():
    result = run("R1 a 0 1 | C1 a 0 5n Rser=1 Lser=0 | .ic v(a)=1 | .tran 10n 20n uic")
    assert result["v(a)"][-1] == pytest.approx(0.5 * np.exp(-2), rel=1e-3)


def test_a_deck_warns_where_its_own_simulator_would_differ():
    result = run(AMP + "L1 a b 1n | L2 b c 1n Rser=1 | C1 c 0 1n Lser=1n Rpar=1 | .backanno | .op")
    assert result.warnings[0].endswith("1 mOhm: l1")
    assert not run(AMP + CELL + "X1 a cell m=2 | .op").warnings
    nested = run(AMP + CELL + ".subckt pair p | X1 p cell | .ends | X1 a pair m=4 | .op")
    assert "ngspice 39" in nested.warnings[0]


@pytest.mark.parametrize("short", ["1e-9", "1e-12"])
def test_a_tiny_resistor_does_not_swamp_its_neighbours(short):
    assert volts(f"{AMP}R1 a b {short} | R2 b 0 1k | R3 a 0 1k") == pytest.approx(500, rel=1e-9)


def test_a_chip_model_loops_and_multiplies_its_currents():
    files = {
        "die.sp": ".subckt adsPowerModel | + p1 p2 | .include grid.inc | "
        "Icursig1 p2 p1 pwl( | + 0ps 5 1000ps 0 3000ps 2 4000ps 0 | + R=1000ps ) M=4 | .ends",
        "grid.inc": "R1 p1 p2 2 | G1 p1 p2 p1 p2 0.5",
    }
    result = run(".include die.sp | X1 a 0 adsPowerModel | .tran 1n 7n", files=files)
    assert result["v(a)"] == pytest.approx([20, 0, 4, 8, 0, 4, 8, 0], abs=1e-9)


def test_a_long_pulse_train_drops_no_edge():
    result = run("I1 0 a PULSE(0 1 0 1n 1n 3n 10n) | C1 a 0 1u | R1 a 0 1t | .tran 5u 20u")
    assert result["v(a)"][-1] == pytest.approx(2000 * 4e-9 / 1e-6, rel=1e-6)


@pytest.mark.parametrize(
    ("cards", "line", "reason"),
    [
        ("I1 0 a 875A", 2, "disagree"),
        *((f"{AMP}R1 a 0 {bad}", 3, "cannot read") for bad in ("1k5", "4R7", "1.2.3", "1_0")),
        (AMP + "R1 a 0 1,5", 3, "comma"),
        ("V1 a 0 1,5", 2, "comma"),
        ("V1 a 0 PULSE(0 1,5 1n 1n 1n 9n)", 2, "decimal"),
        (AMP + "R1 a 0 nan", 3, "no number"),
        (AMP + "R1 a 0 1e999", 3, "finite"),
        (AMP + "R1 a 0 {1/0}", 3, "finite"),
        (AMP + "R1 a 0 {1mil}", 3, "disagree"),
        (AMP + "R1 a 0", 3, "no value"),
        (AMP + "R1 a 0 1 tc1=0.004 | .temp 85", 3, "temperature coefficient"),
        (AMP + "R1 a 0 1 rm | .model rm r tc1=4m | .option temp=85", 3, "temperature coefficient"),
        (AMP + "R1 a 0 1 rm | .model rm r(tc1=4m tnom=25)", 3, "temperature coefficient"),
        (AMP + "R1 a 0 rm 1 | .model rm res(r=2)", 3, "sets r"),
        ("C1 a 0 cm 1u | .model cm cap(vc1=0.1)", 2, "sets vc1"),
        ("C1 a 0 cm 1u | .model cm d", 2, "no model"),
        ("C1 a 0 1u RLshunt=1", 2, "needs an lser"),
        *((f"R1 a 0 {bad}", 2, "disagree") for bad in ("1d-3", "1d3", "{1d-3}", "2-1", "2*3")),
        *((f"V1 a 0 {{{bad}}}", 2, "disagree") for bad in ("3*-2**2", "5+-2^2", "(-2)**3")),
        ("V1 a 0 {if(0.3, 1, 2)}", 2, "disagree"),
        (".func max(a,b) {a+b} | V1 a 0 {max(1,2)}", 3, "redefines max"),
        (".func log(x) {ln(x)/ln(10)} | V1 a 0 {log(100)}", 3, "redefines log"),
        (".param x=7 | .func g(y) {x+y} | .func f(x) {g(1)} | V1 a 0 {f(2)}", 5, "disagree"),
        (".func f(x) {f(x)} | V1 a 0 {f(2)}", 3, "too deeply"),
        (
            " | ".join(
                ["V1 a 0 {f0(1)}", *(f".func f{k}(x) {{f{k + 1}(f{k + 1}(x))}}" for k in range(40))]
            )
            + " | .func f40(x) {x}",
            2,
            "limit",
        ),
        (PAIR + "X1 a s b={a*2}", 6, "disagree"),
        (PAIR + "X1 a s a={a*3} b={a*2}", 6, "disagree"),
        (".subckt s p r=1 | .param r={2*r} | R1 p 0 r | .ends | X1 a s", 3, "disagree"),
        (".param m=3 | .subckt s p | R1 p 0 {6/m} | .ends | X1 a s m=2", 4, "disagree"),
        (".subckt s p m=1 | R1 p 0 6 | .ends | X1 a s m=2", 5, "disagree"),
        (".global g | .subckt s g | R1 g 0 1 | .ends | X1 a s", 6, "disagree"),
        (".option parhier=global | R1 a 0 1", 2, "disagree"),
        ("R1 a 0 1 | .nodeset v(a)=1 | .tran 1n 9n uic", 3, "disagree"),
        ("L1 a 0 10n ic=1 m=2", 2, "disagree"),
        (".subckt s p | L1 p 0 10n ic=1 | .ends | X1 a s m=2", 3, "disagree"),
        ("L1 a 0 1n m=2 | L2 b 0 1n | K1 L1 L2 0.5", 4, "disagree"),
        (".subckt s p | V1 p n 0 | H1 n 0 V1 6 | .ends | X1 a s m=3", 4, "disagree"),
        ("V1 a 0 PWL(0 0 +1u 5 +2u 0)", 2, "disagree"),
        ("V1 a 0 PWL file=missing.txt", 2, "no file"),
        ("R1 a 0 1 | .tran 1u startup", 3, "startup"),
        ("S1 a b mname=m | .model m S tstonefile='x.s2p'", 2, r"S-parameter.*\[extracted"),
        (AMP + "R1 a 0 1 m=0", 3, "m above zero"),
        (AMP + "R1 a 0 1 | R1 0 a 1", 4, "duplicate"),
        ("V1 a 0 PULSE(0 1 0 0 1n 1n 9n)", 2, "zero rise"),
        ("V1 a 0 PULSE(0 1 0 1n 1n)", 2, "seven"),
        ("V1 a 0 PULSE(0 1 0 1n 1n 1n)", 2, "seven"),
        ("V1 a 0 PULSE(0 1 0 1n 1n 5n 4n)" + LOAD, 2, "jumps"),
        ("V1 a 0 PWL(0 0 2n 1 1n 0)", 2, "backward"),
        ("V1 a 0 PWL(0 0 1n)", 2, "odd"),
        ("V1 a 0 PWL(0 0 1n 1) r=0" + LOAD, 2, "jumps"),
        ("V1 a 0 EXP(0 1 1n 1n)", 2, "exp"),
        (".param x={y} | .param y={2*x}", 3, "x -> y -> x"),
        (".param rload=1 | R1 a 0 {rlod}", 3, "did you mean rload"),
        (CELL + "X1 a cell rr=3", 6, "did you mean r"),
        (CELL + "X1 a b cell", 6, "1 pins"),
        (CELL + "X1 a cel", 6, "did you mean cell"),
        (".subckt s p gnd | R1 p gnd 1 | .ends | X1 a b s", 5, "rename the pin"),
        (".subckt s p | X1 p s | .ends | X1 a s", 3, "cycle"),
        (".subckt s p | R1 p 0 1", 2, "never ends"),
        ("* note | D1 a 0 dd", 3, "nonlinear"),
        ("B1 a 0 v=v(b)^2", 2, "behavioural"),
        ("E1 a 0 POLY(1) b 0 0 1", 2, "behavioural"),
        ("G1 a 0 value={v(a)*2}", 2, "behavioural"),
        ("C1 a 0 c={1u*v(a)}", 2, "nonlinear"),
        ("F1 a 0 V9 1", 2, "v9"),
        ("+ R1 a 0 1", 2, "continues no card"),
        ("R1 a 0 1 | .dc V1 0 1 1", 3, "not supported"),
        ("R1 a 0 1 | .options rshunt=1k", 3, "rshunt"),
        ("R1 a 0 1 | .print op v(b)", 3, "no node b"),
        ("R1 a 0 1 | .ic v(a)=1", 3, "uic"),
        ("R1 a 0 1 | .control | alter R1=2 | .endc", 4, "alter"),
        ("R1 a 0 1 | .end | R2 a 0 1", 4, "after .end"),
        ("R1 a 0 1 | .include missing.inc", 3, "no file"),
        ("R1 a 0 1 | .tran 1f 1", 3, "limit"),
        ("R1 a 0 1 | .ac dec 1e9 1 1g", 3, "limit"),
        (f"R1 {'n' * 300} 0 1", 2, "limit"),
        (f"R1 a 0 {{{'(' * 2000}1{')' * 2000}}}", 2, "too deeply"),
    ],
)
def test_refusals_name_the_file_and_line(cards, line, reason):
    with pytest.raises(pdn.InputError, match=rf"deck\.cir: line {line}: .*{reason}"):
        run(cards + " | .op")


@pytest.mark.parametrize("first", ["R2 a 0 1", "V1 b 0 DC 1", "X1 a cell", ".param r=1"])
def test_a_card_on_the_title_line_is_not_lost(first):
    with pytest.raises(pdn.InputError, match=r"line 1: .*title"):
        volts(AMP + CELL + "R1 a 0 1", title=first + "\n")


@pytest.mark.parametrize("title", ["RC low pass 1kHz", "Load on a rail", "* R2 a 0 1", ""])
def test_titles_that_only_look_like_cards(title):
    assert volts(AMP + "R1 a 0 2", title=title + "\n") == pytest.approx(2)


def test_includes_have_no_title_and_count_from_their_own_folder():
    files = {
        "My Parts/a.inc": "R1 a b 1 | .lib corners.lib slow | .end",
        "My Parts/corners.lib": ".lib fast | R2 b 0 1 | .endl | .LIB Slow | R2 b 0 4 | .endl slow",
    }
    assert volts(AMP + '.include "My Parts/a.inc"', files=files) == pytest.approx(5)
    with pytest.raises(pdn.InputError, match="did you mean slow"):
        volts(AMP + ".lib 'My Parts/corners.lib' slo", files=files)
    with pytest.raises(pdn.InputError, match=r"b\.inc: line 3: r2"):
        volts(AMP + ".inc b.inc", files={"b.inc": "R1 a 0 | + 1 | R2 a 0 1k5"})


def test_include_cycles_and_explosions_are_refused():
    with pytest.raises(pdn.InputError, match="cycle"):
        volts(".inc a.inc", files={"a.inc": ".inc b.inc", "b.inc": ".inc a.inc"})
    for copies, count in ((1, 20), (4, 12)):
        files = {f"{k}.inc": f".inc {k + 1}.inc | " * copies for k in range(count)}
        with pytest.raises(pdn.InputError, match="limit"):
            volts(".inc 0.inc", files=files | {f"{count}.inc": "* nothing"})


@pytest.mark.parametrize(("copies", "depth"), [(1, 40), (10, 12)])
def test_subcircuit_explosions_are_refused(copies, depth):
    cards = [".subckt s0 p | R1 p 0 1 | .ends"]
    for k in range(depth):
        cards += [f".subckt s{k + 1} p", *(f"X{n} p s{k}" for n in range(copies)), ".ends"]
    with pytest.raises(pdn.InputError, match="limit"):
        volts(" | ".join([*cards, f"X1 a s{depth}"]))


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("deck.cir.gz", lambda text: gzip.compress(text.encode())),
        ("deck.cir.bz2", lambda text: bz2.compress(text.encode())),
        ("deck.cir", lambda text: text.replace("\n", "\r\n").encode("utf-16")),
        ("deck.cir", lambda text: text.replace(" ", "\t").encode("utf-8-sig")),
        ("deck.cir", lambda text: text.encode("cp1252")),
    ],
)
def test_decks_as_people_save_them(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack("title\nI1 0 a 3\nR1 a 0 2\N{MICRO SIGN}\n.op\n.end"))
    assert pdn.spice(tmp_path / name)["v(a)"][0] == pytest.approx(6e-6)


def test_a_library_gives_its_outermost_subcircuit(tmp_path):
    text = (
        ".subckt rc p q\nR1 p n 2\nC1 n q 1u\n.ends\n.subckt Bank top low\nX1 top low rc m=4\n.ends"
    )
    (tmp_path / "parts.lib").write_text(text)
    bank = read_subcircuit(tmp_path / "parts.lib")
    assert (bank.name, bank.pins, bank.circuit.unknowns) == ("bank", ("top", "low"), 2)
    assert [*bank.circuit.resistance, *bank.circuit.elastance] == pytest.approx([0.5, 0.25e6])
    assert read_subcircuit(tmp_path / "parts.lib", "RC").circuit.resistance == pytest.approx([2])


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (".subckt bad a b | R1 a b 1 | .ends | .subckt bad a b | R1 a b 2 | .ends", "also defined"),
        (".subckt bad a a | .ends", "each of its pins"),
        (".subckt bad a b | .param = 3 | .ends", "this .param"),
        (".subckt bad a b | .include nowhere.lib | .ends", "no file"),
        (".subckt bad a b | .if (x) | .endif | .ends", "not supported"),
        (".subckt bad a b | C1 a b Q=10u*atan(x) | .backanno | .ends | .END", "nonlinear"),
        (".subckt bad a b | R1 a b 1", "never ends"),
        (".subckt bad a b | .ends | R1 a b 1 | .ends", "closes no"),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_fault_in_one_subcircuit_does_not_block_another(tmp_path, other, reason, order):
    path = tmp_path / "parts.lib"
    path.write_text(
        "\n".join([other, ".subckt good a b | R1 a b 3 | .ends"][::order]).replace(" | ", "\n")
    )
    assert read_subcircuit(path, "good").circuit.resistance == pytest.approx([3])
    with pytest.raises(pdn.InputError, match=rf"line \d+: .*{reason}"):
        read_subcircuit(path, "bad")


def test_words_whose_hashes_clash_stay_apart():
    # The hash is linear in a word's only column, so these differ only in bits that it drops.
    words = np.arange(4, dtype=np.uint64) * np.uint64(pow(0x9E3779B97F4A7C15, -1, 2**64))
    first, which = distinct(np.tile(words, 2))
    assert (first.tolist(), which.tolist()) == ([0, 1, 2, 3], [0, 1, 2, 3] * 2)


SAMPLE = """V1 in 0 DC 1 AC 1 PULSE( 0 1 1n 1n 1n 2n 9n ) | I1 a 0 PWL( 0 0 5n 1m ) | R1 in a {r*2}
 | L1 a b 1n | L2 c 0 2n | K1 L1 L2 0.5 | R2 c 0 5 | X1 b s r = 3 | E1 e 0 a b 2 | F1 c 0 V1 0.1
 | .param r = 1 | .subckt s p r = 1 | C1 p 0 1n Rser = {f(r)} | R1 p 0 rm r | .ends
 | .func f(x) {2*x} | .model rm r( tc1 = 1 ) | I2 a 0 PWL( 0 0 +2n 1 +1n 0 R )
 | .tran 1n 10n | .ac dec 1 1k 1g | .op | .print tran v(a) i(L1)"""
ODD = "= { } ' + * ; - 0 -1 1e308 1e-308 m uic . , .lib .end params: {0 \0 \u00e9"
VALID, JUNK = SAMPLE.split(), f"{SAMPLE} {ODD} {ODD}".split()


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, len(VALID) - 1), st.sampled_from([*JUNK, ""])), max_size=3)
)
def test_any_damaged_deck_is_read_or_refused(tmp_path_factory, edits):
    words, path = list(VALID), tmp_path_factory.getbasetemp() / "fuzzed.cir"
    for at, word in edits:
        words[at] = word
    path.write_text("title\n" + " ".join(words).replace("|", "\n"), encoding="utf-8")
    try:
        deck = read_deck(path)
    except pdn.InputError as error:
        assert edits and str(path) in str(error)
    else:
        assert deck.elements.rows["ends"].max() < deck.elements.nodes.size


def test_a_deck_read_on_two_cores_gives_the_same_values_and_the_first_fault(monkeypatch):
    monkeypatch.setattr("pdn.formats.spice.words._BYTES_AT_ONCE", 7)
    for module in "cards", "flatten":
        monkeypatch.setattr(f"pdn.formats.spice.{module}.MANY_CARDS", 0)
    assert volts(f"{AMP}{CELL}X1 a cell r=3 | R9 a 0 6") == pytest.approx(3)
    with pytest.raises(pdn.InputError, match="r2: has too few nodes"):
        volts(f"{AMP}R1 a 0 1 2 | R2 a r=1")
    with pytest.raises(pdn.InputError, match="already in use"):
        volts(f"{AMP}R1 a 0 1 | R1 a 0 1")
