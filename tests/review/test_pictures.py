"""Pictures that must not make a failing load look as if it passed, nor hide their own labels."""

import re
from dataclasses import replace

import pytest
from matplotlib.figure import Figure

import pdn
from pdn.analysis.fix.pictures import plot_trials
from pdn.analysis.fix.trials import Trial
from pdn.analysis.signoff import pictures
from pdn.analysis.signoff.heat import Loss
from pdn.review import figures
from pdn.review.sections import Evidence, _currents

STEP = [0, 1e-8, 1.1e-8], [0, 0, 3.0]
SQUARE = {"high": 3, "edge": "1 ns"}


@pytest.fixture(scope="module")
def run(stored):
    return pdn.open(stored)


@pytest.mark.parametrize(
    "draw",
    [
        lambda board, ax: pdn.signoff(board, STEP).plot_timeline(ax),
        lambda board, ax: pdn.signoff(board, STEP).event().plot(ax),
        lambda board, ax: pdn.compare(*[pdn.signoff(board, STEP)] * 2).plot(ax),
        lambda board, ax: pdn.sweep(board, burst_rate=[1e6, 2e6], **SQUARE).plot(ax),
        lambda board, ax: pdn.worst_case(board, **SQUARE).plot(ax),
    ],
    ids=["timeline", "event", "change", "sweep", "worst case"],
)
def test_a_limit_is_drawn_with_what_the_rest_of_the_budget_takes_of_it(ladder, draw):
    ax = draw(ladder.changed({"rail.reserve": "7 mV"}), Figure().subplots())
    spans = [sorted(abs(patch.get_bbox().intervaly)) for patch in ax.patches]
    assert pytest.approx([0.043, 0.05]) in spans


def test_a_sweep_tells_a_failing_rate_from_one_that_only_builds_up(ladder):
    swept = pdn.sweep(
        ladder.changed({"rail.max_droop": 0.045}), burst_rate="5MHz:60MHz", points=12, **SQUARE
    )
    ax = swept.plot(Figure().subplots())
    failing = [p.get_bbox().intervalx for p in ax.patches if p.get_label() == "over a limit"]
    for point in swept.points:
        assert any(low < point.rate < high for low, high in failing) == (point.margin < swept.error)
    assert failing and "builds up" in ax.get_legend_handles_labels()[1]
    assert sum(5e6 <= tick <= 60e6 for tick in ax.get_xticks()) > 2


def test_the_axis_of_a_firmware_fix_names_all_that_its_cost_counts():
    ax = plot_trials([Trial("ramp", 0.01, 1e-3, True, {})], None, "board", Figure().subplots())
    assert all(word in ax.get_xlabel().lower() for word in ("throughput", "latency", "energy"))


def test_the_overview_of_a_rail_draws_that_rails_load_and_a_table_that_adds_up(monkeypatch):
    stage = [{"series": {"resistance": 1e-3}, "shunt": {"capacitance": 1e-6}}]
    rail = {"voltage": 1, "max_droop": 0.05, "max_overshoot": 0.05}
    sram = rail | {"max_droop": 0.01, "reserve": 2e-3, "feeds": ["sram"], "stage": stage}
    board = pdn.Board.open({"rail": rail, "stage": stage, "rails": {"sram": sram}})
    load = pdn.Load.from_points([0, 1e-8, 1e-7], [[0, 0], [9, 2], [9, 2]], ("tensor", "sram"))
    saved = []
    monkeypatch.setattr(pictures.style, "save", lambda figure, path: saved.append(figure))
    pictures.save_overview(pdn.signoff(board, load), "unused.png")
    above, below = saved[0].subfigs
    assert max(above.axes[0].lines[0].get_ydata()) == pytest.approx(2)
    cells = [text.get_text() for text in below.axes[-1].texts]
    assert cells[4::3] == ["2.0 mV", "2.0 mV", "10.0 mV", "6.0 mV"]  # played, rest, limit, margin


def test_a_narrow_dies_name_and_labels_stay_in_its_picture(run):
    maps = run.die()
    narrow = replace(maps.grid, name="compute1", width=maps.grid.width / 4, blocks=())
    worst = replace(run.worst_droop, die="compute1", x=0.0)
    run = replace(run, dies={"compute1": replace(maps, grid=narrow)}, worst_droop=worst)
    drawn = []
    figures.picture(lambda figure: drawn.append(run.plot(figure.subplots())), "", 3, figures.HALF)
    (ax,) = drawn
    assert ax.get_title().startswith("compute1: ") and not ax.get_title("left")
    inside, whole = ax.figure.get_tightbbox(), ax.figure.bbox_inches
    assert (inside.min >= whole.min).all() and (inside.max <= whole.max).all()


def test_a_board_of_many_parts_shows_each_levels_busiest_bumps_and_its_largest_losses(run):
    balls, bumps = run.currents.bumps
    quieter = [replace(balls, part=f"balls {n}", mean=balls.mean / n) for n in range(2, 9)]
    losses = tuple(
        Loss(f"part {n}", 1.0, dict.fromkeys(run.currents.phases, 1.0)) for n in range(40)
    )
    currents = replace(run.currents, bumps=(*quieter, balls, bumps), losses=losses)
    shown = _currents(Evidence(replace(run, currents=currents), [])).values["arrays"]
    assert [next(iter(maps)).rpartition(" the ")[2] for maps in shown] == [balls.part, bumps.part]
    assert re.search(r"28 other parts +28 W.*\nall losses +40 W", str(currents))


def test_no_time_is_printed_to_ten_digits(run):
    assert run.worst_droop.time > 1e-3 and not re.search(r"\d\.\d{5,} [mun]?s\b", str(run))


def test_a_kind_of_block_has_one_colour_on_every_die_of_a_stack():
    figure = pdn.Board.open("stacked-3d").plot(Figure().subplots()).figure
    blocks = (patch for ax in figure.axes for patch in ax.patches if patch.get_fill())
    colours = {(patch.get_label(), patch.get_facecolor()) for patch in blocks if patch.get_label()}
    assert len(colours) == len(dict(colours)) == len({colour for _, colour in colours}) == 5
