"""The timeline's bins, its events and the overview, against the table of phases."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import pdn
from pdn.analysis.signoff import pictures
from pdn.analysis.signoff.currents import stretch_current
from pdn.load.divisions import divisions


@pytest.fixture(scope="module")
def run(stored):
    return pdn.open(stored)


def check_against_the_table(run, time, lowest, highest):
    """Inside each phase, the lines reach that phase's row and no further."""
    middle, wide = (time[1:] + time[:-1]) / 2, np.diff(time) > 0
    names = np.array([run.drive.load.moment(t).phase for t in middle[wide]])
    for phase in run.phases:
        droop, overshoot = (
            side[1:][wide][names == phase.name].max() for side in (-lowest, highest)
        )
        assert (droop, overshoot) == pytest.approx((phase.droop, phase.overshoot), abs=run.error)


def lines(ax):
    lowest, highest = (
        next(line for line in ax.lines if line.get_label() == f"{name} node")
        for name in ("lowest", "highest")
    )
    return lowest.get_xdata(), lowest.get_ydata(), highest.get_ydata()


def test_idle_gaps_between_requests_are_drawn_as_the_table_has_them(failing):
    rail, steps, _ = failing
    run = pdn.signoff(rail, steps, settings={"workload.repeats": 3, "workload.idle_time": "30 ms"})
    assert len(run.drive.load.spans) > 8
    check_against_the_table(run, *lines(run.plot_timeline(Figure().subplots())))


def test_the_overview_agrees_with_the_table_and_shows_plateau_step_and_pulses(run, monkeypatch):
    figures = []
    monkeypatch.setattr(pictures.style, "save", lambda figure, path: figures.append(figure))
    pictures.save_overview(run, "unused.png")
    _, step, _, whole, *_ = figures[0].subfigs[0].axes
    check_against_the_table(run, *lines(whole))
    start, stop = step.get_xlim()
    assert start < run.drive.load.spans[2].start < stop


def test_the_mean_current_shows_the_gap_after_each_token():
    load = pdn.Workload.open("llama3-70b-chat", {"output_tokens": 8}).load()
    decode = load.spans[2]
    time, mean, band = stretch_current(load, decode.start, decode.stop)
    low = mean < 1.01 * band[1].min()
    assert np.count_nonzero(low[1:] & ~low[:-1]) == 7  # prefill gives the first token
    assert np.trapezoid(mean, time) > 0.5 * band[2].max() * np.ptp(time)


def test_every_view_of_the_page_holds_what_the_file_solves_to(run, stored_page):
    text = re.search('id="explorer-data">(.*?)</script>', stored_page.read_text())[1]
    views = json.loads(text)["tracks"][0]["views"]
    generator = np.random.default_rng(0)
    for view in (view for view in views if len(view["time"]) > len(view["droop"])):
        for number in generator.choice(len(view["droop"]), 2):
            start, stop = view["time"][number : number + 2]
            droop = run.surface(start, stop, frames=8).droop
            found = view["droop"][number], view["overshoot"][number]
            assert found == pytest.approx((droop.max(), -droop.min()), abs=run.error)
    whole = max(views, key=lambda view: np.ptp(view["time"]))
    bounds = np.array(whole["time"])
    droop, overshoot = (np.append(0, whole[side]) for side in ("droop", "overshoot"))
    check_against_the_table(run, bounds, -droop, overshoot)


def test_each_phases_worst_token_is_held_kernel_by_kernel(run, stored_page):
    text = re.search('id="explorer-data">(.*?)</script>', stored_page.read_text())[1]
    track, load = json.loads(text)["tracks"][0], run.drive.load
    for start, stop, token in divisions(load, 0, load.duration, 10)["token"]:
        steps = divisions(load, start, stop, 10_000)["kernel"]
        kernels = [step.start for step in steps if start < step.start and "gap" not in step.label]
        (view,) = (view for view in track["views"] if view["time"][0] == start)
        assert len(kernels) > 640 and view["time"][-1] == stop, token
        assert abs(np.subtract.outer(kernels, view["time"])).min(axis=1).max() < 1e-9
        assert sum(start <= layer[0] < stop for layer in track["parts"]["layer"]) == 80
        assert view["band"] is None  # so the load is drawn edge by edge


def test_each_phases_worst_is_an_event(run):
    for phase in run.phases:
        droop, overshoot = (run.event(f"{phase.name}_{side}") for side in ("droop", "overshoot"))
        assert droop.droop.max() == pytest.approx(phase.droop, abs=run.error)
        assert -overshoot.droop.min() == pytest.approx(phase.overshoot, abs=run.error)
    with pytest.raises(pdn.InputError, match="decode_droop"):
        run.event("decode_drop")


def test_divisions_name_what_the_load_is_doing_even_with_jitter():
    load = pdn.Workload.open("llama3-70b-chat", {"output_tokens": 30, "jitter": 0.1}).load()
    start = load.chunk_start[2] - 3e-4  # across two chunks
    found = divisions(load, start, start + 1e-3, 500)
    assert list(found) == ["phase", "token", "layer", "kernel"]
    for level, parts in found.items():
        for part in parts:
            assert str(getattr(load.moment((part.start + part.stop) / 2), level)) == part.label
    assert list(divisions(load, 0, load.duration, 10)) == ["phase"]


@pytest.mark.parametrize(("limit", "words"), [(1.0, "all within"), (1e-3, "all over")])
def test_a_passing_die_does_not_look_like_a_failing_one(run, limit, words):
    ax = replace(run, max_droop=limit).plot(Figure().subplots())
    red, _, blue, _ = ax.images[0].to_rgba(ax.images[0].get_array()).T
    assert ax.get_title().startswith(words)
    assert ((red > blue) == (words == "all over")).all()


def test_a_peak_at_a_settled_level_is_shown_with_one_edge(failing):
    """Frames over the many edges of a long window would miss their peaks."""
    run = pdn.signoff(*failing[:2])
    for name in (f"{phase.name}_{side}" for phase in run.phases for side in ("droop", "overshoot")):
        event = run.event(name)
        window = run.surface(event.time[0], min(event.time[-1], run.duration))
        assert np.ptp(event.droop) == pytest.approx(np.ptp(window.droop), abs=1e-3), name
