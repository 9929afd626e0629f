"""The report in headless Chromium, against the HDF5 file read with h5py."""

import base64
import io
import os
import re
import shutil
import zipfile
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

import pdn
from pdn.base.units import parse_quantity
from pdn.review import explorer

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1200,900"
    " --force-prefers-reduced-motion"
)
DIGIT = 0.006e-3  # V: half of the last digit shown, and the file's rounding
SIDES = "droop", "overshoot"


@pytest.fixture(scope="module")
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * as_root:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.set_network_conditions(offline=True, latency=0, throughput=0)
        yield browser


class Page:
    def __init__(self, browser, path):
        self.browser, self.run = browser, browser.execute_script
        browser.get(path.as_uri())
        self.wait(lambda: self["when"].text)

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def wait(self, condition):
        WebDriverWait(self.browser, 30, 0.05).until(lambda _: condition())

    def volts(self, name):
        return [float(mv) / 1e3 for mv in re.findall(r"(-?[\d.]+) mV", self[name].text)]

    def window(self):
        return np.array(self.run("return [state.start, state.stop]"))

    def press(self, selector, number=0):
        self.run("document.querySelectorAll(arguments[0])[arguments[1]].click()", selector, number)

    def show(self, event, depth=-1):
        self.press(f"#events [data-event={event}]")
        self.press("#depths button", depth % len(self.all("#depths button")))

    def line(self, name):
        """Return the seconds and volts of a line, from the pixels that it is drawn through."""
        pixels = "document.getElementById(arguments[0]).getAttribute('points').split(' ')"
        value = "(p) => [drawn.x.value(+p.split(',')[0]), drawn.y.value(+p.split(',')[1])]"
        return np.array(self.run(f"return {pixels}.map({value})", name)).T

    def point_at(self, element, across, up):
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        offset = (across - 0.5) * element.size["width"], (0.5 - up) * element.size["height"]
        return ActionChains(self.browser, 0).move_to_element_with_offset(element, *offset)

    def map_colours(self):
        """Return red, green and blue at each node, (ny, nx, 3), from the lower left."""
        png = base64.b64decode(self.run("return canvas.toDataURL()").partition(",")[2])
        return np.array(Image.open(io.BytesIO(png)), int)[::-1, :, :3]

    @contextmanager
    def emulating(self, command, **settings):
        self.browser.execute_cdp_cmd(f"Emulation.set{command}", settings)
        try:
            yield
        finally:
            self.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
            self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {})

    def check_clean(self):
        """Nothing was logged or fetched, and every picture loaded."""
        assert self.browser.get_log("browser") == []
        assert self.run("return performance.getEntriesByType('resource').length") == 0
        assert self.run("return [...document.images].every((image) => image.naturalWidth > 0)")


@pytest.fixture
def page(chromium, stored_page):
    page = Page(chromium, stored_page)
    yield page
    page.check_clean()


@pytest.fixture(scope="module")
def file(stored):
    with h5py.File(stored) as opened:
        yield opened


def test_the_first_screen_has_the_files_figures_and_keeps_names_as_text(page, file):
    found, items = file.attrs, file["item_droop"][()]
    assert page.all("h1 .badge")[0].text == found["verdict"].upper() == "FAIL"
    for side in SIDES:
        expected = found[f"{side}_margin"], found[side], found[f"max_{side}"]
        assert page.volts(side) == pytest.approx(expected, abs=DIGIT)
    assert page.volts("items")[0 : 2 * items.size : 2] == pytest.approx(items, abs=DIGIT)
    assert page.volts("voltages")[0] == pytest.approx(found["voltage"] - items.sum(), abs=1e-4)
    assert "Droop is over its limit in prefill" in page["outcome"].text
    assert (
        page.run("return document.getElementById('decision').getBoundingClientRect().bottom") < 600
    )
    assert page.all("h1")[0].text.endswith("on <script>alert(1)</script>")
    assert len(page.all("script")) == 2
    assert page.run(
        "const nav = document.querySelector('nav'); return nav.scrollWidth <= nav.clientWidth"
    )
    page.show("prefill_droop")
    page.point_at(page.all("canvas")[0], 0.46, 0.54).click().perform()
    assert page["point"].text.endswith("<script>alert(1)</script>")


def test_each_phases_worst_is_marked_and_holds_at_every_depth(page, file):
    within = file.attrs["error"] + DIGIT
    marked = {mark.get_attribute("data-event") for mark in page.all("#chart .event")}
    for number, phase in enumerate(file["phase"].asstr()):
        for side in SIDES:
            worst = file[f"phase_{side}"][number]
            assert f"{phase}_{side}" in marked
            page.show(f"{phase}_{side}", 0)
            for depth in range(len(page.all("#depths button"))):
                page.press("#depths button", depth)
                assert page.volts(f"{side}-now") == pytest.approx([worst], abs=within)
                assert phase in page["when"].text
    page.show("prefill_droop")
    names = [button.text for button in page.all("#depths button")]
    worst = file["worst_droop"].attrs
    assert f"layer {worst['layer']}" in names and names[-2:] == [worst["kernel"], "edge"]
    page.show("decode_droop")
    assert any(button.text.startswith("token") for button in page.all("#depths button"))
    page.show("pause")
    pause = file["pauses/pause"].attrs["volts"]
    assert page.volts("droop-now") == pytest.approx([pause], abs=within)
    assert page["time-title"].text == "Time from the start of the pause"


def test_the_drawn_edge_and_its_map_are_the_files(page, file):
    event = file["dies/die/events/worst_droop"]
    time, droop, x, y = (event[name][()] for name in ("time", "droop", "x", "y"))
    page.show("prefill_droop")
    drawn = page.line("lowest")
    assert np.interp(drawn[0], time, droop.max(axis=(1, 2))) == pytest.approx(-drawn[1], abs=1e-4)

    # Blue is within what is allowed and red is over it, node for node and the right way up.
    allowed = file.attrs["max_droop"] - file["item_droop"][2:].sum()
    peak, colours = droop[droop.max(axis=(1, 2)).argmax()], page.map_colours()
    clear = abs(peak - allowed) > 2e-5
    assert 0 < (peak > allowed).mean() < 1
    assert ((colours[..., 0] > colours[..., 2]) == (peak > allowed))[clear].all()
    assert page["map-title"].text == f"Droop: red is over the {allowed * 1e3:.1f} mV allowed"

    page.point_at(page.all("canvas")[0], 2.5 / x.size, 9.5 / y.size).click().perform()
    assert f"x {x[2] * 1e3:.2f} mm, y {y[9] * 1e3:.2f} mm" in page["point"].text
    assert page.volts("point") == pytest.approx([peak[9, 2]], abs=file.attrs["error"])
    drawn = page.line("droop-trace")
    assert np.interp(drawn[0], time, droop[:, 9, 2]) == pytest.approx(-drawn[1], abs=1e-4)


def test_the_slider_counts_time_and_the_map_follows_it(page, file):
    time, droop = (file[f"dies/die/events/worst_droop/{name}"][()] for name in ("time", "droop"))
    page.show("prefill_droop")
    at_peak = page.map_colours()
    page["slider"].send_keys(Keys.HOME, Keys.PAGE_UP * 8)
    frame = abs(time - (time[0] + 0.8 * np.ptp(time))).argmin()
    assert abs(frame - 0.8 * time.size) > 3  # so counting frames would be elsewhere
    assert page.volts("droop-now") == pytest.approx([droop[frame].max()], abs=DIGIT)
    assert (page.map_colours() != at_peak).any()

    # Far into the run, a time is a short offset from the event.
    page.show("decode_droop")
    page["slider"].send_keys(Keys.END)
    assert 0 < parse_quantity(page["when"].text.split(",")[0], "s") < 1e-3
    assert not re.search(r"\d\.\d{5,} ?[mµun]?s\b", page.all("body")[0].text)


def test_an_overshoot_is_positive_on_a_map_that_shows_its_pattern(page, file):
    page.show("prefill_overshoot")
    assert page["map-title"].text.startswith("Overshoot: all within")
    assert page.volts("point") == pytest.approx([file.attrs["overshoot"]], abs=file.attrs["error"])
    assert np.ptp(page.map_colours()[..., 0]) > 100


def test_dragging_keys_and_marks_move_the_timeline(page):
    whole = page.window()
    page.point_at(page["chart"], 0.4, 0.3).click_and_hold().move_by_offset(
        100, 0
    ).release().perform()
    dragged = page.window()
    assert whole[0] < dragged[0] and 0.1 < np.ptp(dragged) / np.ptp(whole) < 0.25
    page["chart"].send_keys("+")
    assert np.ptp(page.window()) == pytest.approx(np.ptp(dragged) / 3)
    page["chart"].send_keys("+" * 4)
    assert "holds only the worst of each" in page["coarse"].text
    solved = re.fullmatch(r"run.surface\((.*), (.*)\)", page["solve"].text).groups()
    assert np.array(solved, float) == pytest.approx(page.window(), abs=np.ptp(page.window()) / 50)
    assert page["finer"].text == "Prefill droop"
    page.press("#finer")
    assert not page["coarse"].is_displayed() and "layer 0" in page["when"].text
    page["chart"].send_keys("-" * 9)
    assert page.window() == pytest.approx(whole)
    page.point_at(page.all("#chart [data-event=decode_overshoot]")[0], 0.5, 0.5).click().perform()
    assert "decode" in page["when"].text and page["map-title"].text.startswith("Overshoot")


def test_it_plays_after_going_to_another_page_and_back(page, tmp_path):
    (tmp_path / "other.html").write_text("<!doctype html><title>other</title>")
    page.show("decode_overshoot")
    page["play"].click()
    page.browser.get((tmp_path / "other.html").as_uri())
    page.browser.back()
    page.wait(lambda: page["when"].text and page["play"].text == "Play")
    assert page.map_colours().any() and page.line("lowest").size
    began = page["slider"].get_property("value")
    page["play"].click()
    page.wait(lambda: page["slider"].get_property("value") != began)


def test_a_phone_can_read_every_label(page):
    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    with page.emulating("DeviceMetricsOverride", **phone):
        page.wait(lambda: page.run("return chart.viewBox.baseVal.width") < 390)
        assert page.run("return document.documentElement.scrollWidth") <= 390
        scales = "[...document.querySelectorAll('svg')].map((svg) => svg.getScreenCTM().a)"
        scales += ".concat([...document.images].map((image) => image.width / image.naturalWidth))"
        assert 12 * min(page.run(f"return {scales}")) > 9  # pixels, of a 12 px label


def test_a_dark_page_has_light_text_in_its_pictures_too(page):
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    with page.emulating("EmulatedMedia", features=dark):
        page.browser.refresh()
        for element in page.all("#outcome, #chart, #split img"):
            shot = Image.open(io.BytesIO(element.screenshot_as_png)).convert("L")
            assert np.median(shot) < 70 and np.max(shot) > 200


def test_no_printed_chart_is_cut_by_a_page(page):
    """The sizes are what A4, upright and on its side, and US Letter on its side leave, in mm."""
    measure = "(e) => [e.getBoundingClientRect().height, getComputedStyle(e).breakInside]"
    for width, height in (186, 273), (273, 186), (255, 192):
        pixels = {"width": int(width / 25.4 * 96), "height": int(height / 25.4 * 96)}
        with (
            page.emulating("DeviceMetricsOverride", **pixels, deviceScaleFactor=1, mobile=False),
            page.emulating("EmulatedMedia", media="print"),
        ):
            page.run("dispatchEvent(new Event('beforeprint'))")
            charts = "document.querySelectorAll('figure, .explorer')"
            found = page.run(f"return [...{charts}].map({measure})")
            assert all(tall < pixels["height"] and rule == "avoid" for tall, rule in found), width
            assert not page["play"].is_displayed()
    printed = page.browser.execute_cdp_cmd("Page.printToPDF", {"landscape": True})
    assert base64.b64decode(printed["data"]).startswith(b"%PDF")


def test_changing_die_keeps_the_instant_on_a_thinned_map(chromium, small, tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "MAX_BYTES", 30_000)
    settings = small | {"board.rail.max_droop": "1 mV"}
    run = pdn.signoff("gpu-1000w-dual", "plain", settings=settings)
    page = Page(chromium, pdn.report(run, output=tmp_path / "dual.html").path)
    page.show(f"{run.worst_droop.phase}_droop")
    assert page.run("return sampleAt(state.cursor).view.dies[0].pool") > 1
    assert page.volts("point") == pytest.approx([run.droop], abs=run.error)

    page["slider"].send_keys(Keys.END)
    when, window = page["when"].text, page.window()
    (other,) = run.dies.keys() - {run.worst_droop.die}
    Select(page["die"]).select_by_visible_text(other)
    assert (page["when"].text, page.window().tolist()) == (when, window.tolist())
    last = run.event(die=other).droop[-1]
    worst = last.max() if page["map-title"].text.startswith("Droop") else -last.min()
    assert page.volts("point") == pytest.approx([worst], abs=run.error)
    page.check_clean()


@pytest.mark.parametrize("last", [5.0, 1.0], ids=["a step", "a constant load"])
def test_a_ladder_has_a_waveform_and_no_map(chromium, ladder, tmp_path, last):
    run = pdn.signoff(ladder, ([0, 1e-8, 1.1e-8], [1.0, 1.0, last]))
    page = Page(chromium, pdn.report(run, output=tmp_path / "ladder.html").path)
    assert page["chart"].is_displayed() and not page["map"].is_displayed()
    assert page.volts("droop-now") == pytest.approx([run.droop], abs=run.error + DIGIT)
    page.show("waveform_overshoot")  # its frames overlap those of the droop
    assert page.volts("overshoot-now") == pytest.approx([run.overshoot], abs=run.error + DIGIT)
    page.check_clean()


def test_limits_that_count_from_a_load_line_follow_the_current(chromium, ladder, tmp_path):
    regulator = {"load_line": 5e-3, "bandwidth": "100 MHz", "tolerance": 0}
    board = ladder.changed({"rail.limits_from": "load_line", "regulator": regulator})
    run = pdn.signoff(board, ([0, 1e-8, 1.1e-8], [1.0, 1.0, 5.0]))
    page = Page(chromium, pdn.report(run, output=tmp_path / "line.html").path)
    page.show("waveform_droop")
    volts = "(line) => [...line.points].map((point) => drawn.y.value(point.y))"
    lower, *_, upper = page.run(f"return [...document.querySelectorAll('.limit')].map({volts})")
    assert lower[0] == pytest.approx(-0.05 - 5e-3 * 1, abs=1e-4)
    assert min(lower) == pytest.approx(-0.05 - 5e-3 * 5, abs=1e-4)
    assert upper[-1] == pytest.approx(0.05 - 5e-3 * 5, abs=1e-4)
    page.check_clean()


def test_the_fixed_board_and_the_inputs_save_from_the_page(chromium, failing, tmp_path):
    rail, steps, fix = failing
    page = Page(
        chromium, pdn.report(pdn.signoff(rail, steps), fix, output=tmp_path / "a.html").path
    )
    saving = {"behavior": "allow", "downloadPath": str(tmp_path)}
    chromium.execute_cdp_cmd("Browser.setDownloadBehavior", saving)
    for link, name in ("#remedy .button", "fixed-board.toml"), ("#archive", "inputs.zip"):
        page.all(link)[0].click()
        page.wait(lambda name=name: (tmp_path / name).exists() and (tmp_path / name).stat().st_size)
    zipfile.ZipFile(tmp_path / "inputs.zip").extract("workload.toml", tmp_path)
    assert pdn.signoff(tmp_path / "fixed-board.toml", tmp_path / "workload.toml").verdict == "pass"
    page.check_clean()
