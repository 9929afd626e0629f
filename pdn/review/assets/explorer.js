// Ties the timeline, the die map and their controls to one state.

const data = JSON.parse(byId("explorer-data").textContent);
const [chart, slider, canvas] = [byId("chart"), byId("slider"), byId("map").firstElementChild];
const PLAY_TIME = 8000; // ms to cross the window
const GLIDE_TIME = 450; // ms from one depth to another
const ZOOM = 3; // for each press
const LEAST_DRAG = 6; // pixels; less is a click
const LEAST_BINS = 8; // across the window; with fewer, the reader is told why it looks flat
const PRINT_WIDTH = 600;

// `cursor` is where the reader left it; `hover` is where the mouse is, while it is over the chart.
const state = { event: null, start: 0, stop: 1, cursor: 0, hover: null, side: "droop", die: 0, point: null };
let drawn; // the chart's scales and pieces
let mapScales;
let gliding, playing; // animation frames under way

const track = () => data.tracks[state.event.track];
const whole = () => state.event.depths[0].slice(1);

// The bin or the frame that is drawn at a time.
function sampleAt(time) {
  const { view } = drawn.shown.findLast((piece) => piece.start <= time) ?? drawn.shown[0];
  if (!isBinned(view)) {
    const sample = nearest(view.time, time);
    return { view, sample, start: view.time[sample], stop: view.time[sample] };
  }
  const sample = Math.min(before(view.time, time), view.droop.length - 1);
  return { view, sample, start: view.time[sample], stop: view.time[sample + 1] };
}

function showWindow(width = chart.clientWidth) {
  drawn = drawChart(chart, Math.max(width, 280), data, state);
  const length = state.stop - state.start;
  const lengths = state.event.depths.map(([, start, stop]) => Math.abs(Math.log((stop - start) / length)));
  const inView = state.event.time >= state.start && state.event.time <= state.stop;
  const depth = inView ? lengths.indexOf(Math.min(...lengths)) : -1;
  [...byId("depths").children].forEach((button, n) => set(button, { "aria-pressed": n === depth }));
  showCursor();
}

function showCursor() {
  const wanted = clamp(state.hover ?? state.cursor, state.start, state.stop);
  const at = sampleAt(wanted);
  const { view, sample } = at;
  const binned = isBinned(view);
  const time = binned ? wanted : at.start;
  set(drawn.cursor, { d: `M${drawn.x(clamp(time, state.start, state.stop))},2V${drawn.y.from}` });
  slider.value = (slider.max * (wanted - state.start)) / (state.stop - state.start);

  const since = time - drawn.time.origin;
  const clockTime = (drawn.time.origin && since > 0 ? "+" : "") + quantity(since, "s");
  const labels = LEVELS.map((level) => {
    const label = partAt(track().parts[level], time)?.[2];
    if (level === "phase") return track().parts.phase?.length > 1 && label;
    return label && (level === "kernel" ? label : `${level} ${label}`);
  });
  byId("when").textContent = [clockTime, ...new Set(labels)].filter(Boolean).join(", ");
  byId("when-label").textContent = binned ? `The worst over ${quantity(at.stop - at.start, "s", 3)}, around` : "At the instant";
  set(slider, { "aria-valuetext": clockTime });
  const current = quantity(interpolated(view.load.time, view.load.line, time), "A", 3);
  byId("load").textContent = view.band ? `${current} mean` : current;
  SIDES.forEach((side, n) => {
    const readout = byId(`${side}-now`);
    readout.textContent = millivolts(view[side][sample]);
    readout.classList.toggle("over", view[side][sample] > (data.allowed?.[n] ?? Infinity));
  });
  showDepthHeld(at, time);
  if (data.dies[state.die].width) showMap(view.dies[state.die], sample, binned);
}

// Where the reader has zoomed past what the page holds, says so, and offers that phase's worst.
function showDepthHeld({ start, stop }, time) {
  const coarse = stop - start > (state.stop - state.start) / LEAST_BINS;
  [byId("hint").hidden, byId("coarse").hidden] = [coarse, !coarse];
  if (!coarse) return;
  const phase = partAt(track().parts.phase, time)?.[2];
  const event = data.events.find(({ key }) => key === `${phase}_${state.side}`) ?? state.event;
  byId("held").textContent = quantity(stop - start, "s", 3);
  byId("finer").textContent = event.name;
  byId("finer").onclick = () => {
    showEvent(event);
    if (!byId("coarse").hidden) byId("depths").lastChild.click();
  };
  const digits = Math.max(3, Math.ceil(Math.log10(state.stop / (state.stop - state.start))) + 2);
  const ends = [state.start, state.stop].map((end) => Number(end.toPrecision(digits)));
  byId("solve").textContent = `run.surface(${ends.join(", ")})`;
}

function showMap(maps, sample, binned) {
  const die = data.dies[state.die];
  // At an instant, a die that is wholly above the rail has an overshoot, and not a negative droop.
  const isOtherSide = !binned && extent(mapVolts(maps, sample, state.side))[1] < 0;
  const side = isOtherSide ? SIDES[1 - SIDES.indexOf(state.side)] : state.side;
  const volts = mapVolts(maps, sample, side);
  const [least, most] = extent(volts);
  const limit = data.allowed?.[SIDES.indexOf(side)] ?? Infinity;
  const standing = most <= limit ? "all within" : least > limit ? "all over" : "red is over";
  const name = side[0].toUpperCase() + side.slice(1);
  const title = data.allowed ? `${name}: ${standing} the ${millivolts(limit, 1)} allowed` : name;
  mapScales = drawMap(byId("map"), die, maps, volts, { title, limit, colours: data.colours, point: state.point });
  for (const button of byId("sides").children) set(button, { "aria-pressed": button.dataset.side === side });

  const worst = volts.indexOf(most);
  const middle = (cell, count) => Math.min(cell * maps.pool + Math.floor((maps.pool - 1) / 2), count - 1);
  const point = state.point ?? {
    row: middle(Math.floor(worst / maps.shape[2]), die.y.length),
    column: middle(worst % maps.shape[2], die.x.length),
  };
  const [x, y] = [die.x[point.column], die.y[point.row]];
  const where = [`x ${(x * 1e3).toFixed(2)} mm, y ${(y * 1e3).toFixed(2)} mm`, blockAt(die, x, y)].filter(Boolean);
  const nodes = maps.pool > 1 ? `, of ${maps.pool} by ${maps.pool} nodes` : "";
  byId("point-label").textContent = state.point ? `${name} at the chosen point${nodes}` : `Worst ${side} on this die; click for any point`;
  byId("point").textContent = `${millivolts(volts[cellOf(maps, point)])} at ${where.join(", ")}`;
}

function setWindow(start, stop) {
  const [first, last] = whole();
  const shortest = Math.min(...track().views.map(lengthOf)) / 50;
  const length = clamp(stop - start, shortest, last - first);
  const from = clamp((start + stop - length) / 2, first, last - length);
  // An exact request is kept exactly, so that rounding cannot leave a sliver of another view.
  const fits = length === stop - start && start >= first && stop <= last;
  Object.assign(state, fits ? { start, stop } : { start: from, stop: from + length });
  showWindow();
}

// Zooms at an even rate in scale, so that the reader sees one depth open out of the last.
function glide(start, stop) {
  cancelAnimationFrame(gliding);
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return setWindow(start, stop);
  const from = { ...state, at: performance.now() };
  const ratio = (stop - start) / (from.stop - from.start);
  const step = () => {
    const done = (performance.now() - from.at) / GLIDE_TIME;
    if (done >= 1) return setWindow(start, stop);
    const eased = done * done * (3 - 2 * done);
    const share = Math.abs(ratio - 1) < 1e-3 ? eased : (ratio ** eased - 1) / (ratio - 1);
    setWindow(from.start + share * (start - from.start), from.stop + share * (stop - from.stop));
    gliding = requestAnimationFrame(step);
  };
  step();
}

function zoomed(factor, around = clamp(state.cursor, state.start, state.stop)) {
  return [state.start, state.stop].map((end) => around + (end - around) * factor);
}

function pan(share) {
  const shift = share * (state.stop - state.start);
  setWindow(state.start + shift, state.stop + shift);
}

// Opens an event at the depth that is nearest in scale to the one on show.
function showEvent(event) {
  const length = state.event?.track === event.track ? state.stop - state.start : event.track ? 1 : Infinity;
  const apart = event.depths.map(([, start, stop]) => Math.abs(Math.log((stop - start) / Math.min(length, 1e9))));
  if (event.die !== state.die) state.point = null;
  Object.assign(state, { event, cursor: event.time, hover: null, side: event.side, die: event.die });
  byId("die").selectedIndex = event.die;
  for (const button of byId("events").children) set(button, { "aria-pressed": button.dataset.event === event.key });
  byId("depths").replaceChildren();
  for (const [name, start, stop] of event.depths) {
    add(byId("depths"), "button", { type: "button" }, name).onclick = () => {
      state.cursor = event.time;
      glide(start, stop);
    };
  }
  cancelAnimationFrame(gliding);
  setWindow(...event.depths[apart.indexOf(Math.min(...apart))].slice(1));
}

function play(on) {
  cancelAnimationFrame(playing);
  playing = undefined;
  byId("play").textContent = on ? "Pause" : "Play";
  let last = performance.now();
  const step = () => {
    const [now, length] = [performance.now(), state.stop - state.start];
    const done = (clamp(state.cursor, state.start, state.stop) - state.start) / length + (now - last) / PLAY_TIME;
    Object.assign(state, { cursor: state.start + (done % 1) * length, hover: null });
    last = now;
    showCursor();
    playing = requestAnimationFrame(step);
  };
  if (on) step();
}

function listenToChart() {
  let pressed; // where a drag began, in pixels
  const place = (action) => clamp(pointer(action, chart).x, drawn.x.from, drawn.x.to);
  chart.onpointerdown = (action) => {
    const key = action.target.dataset.event;
    if (key) return showEvent(data.events.find((event) => event.key === key));
    if (action.button) return;
    pressed = place(action);
    chart.setPointerCapture(action.pointerId);
  };
  chart.onpointermove = (action) => {
    const at = place(action);
    if (pressed !== undefined) set(drawn.selection, { x: Math.min(pressed, at), width: Math.abs(at - pressed) });
    if (playing) return;
    state.hover = drawn.x.value(at);
    showCursor();
  };
  chart.onpointerup = (action) => {
    if (pressed === undefined) return;
    const [left, right] = extent([pressed, place(action)]);
    const [start, stop] = [left, right].map(drawn.x.value);
    pressed = undefined;
    set(drawn.selection, { width: 0 });
    const keepsCursor = right - left >= LEAST_DRAG && state.cursor >= start && state.cursor <= stop;
    Object.assign(state, { hover: null, cursor: keepsCursor ? state.cursor : (start + stop) / 2 });
    if (right - left >= LEAST_DRAG) glide(start, stop);
    else showCursor();
  };
  chart.onpointerleave = chart.onpointercancel = () => {
    pressed = undefined;
    set(drawn.selection, { width: 0 });
    state.hover = null;
    showCursor();
  };
  chart.ondblclick = () => glide(...zoomed(ZOOM ** 2));
  const turn = (action) => {
    const sideways = Math.abs(action.deltaX) > Math.abs(action.deltaY);
    const turned = clamp((sideways ? action.deltaX : action.deltaY) * (action.deltaMode ? 30 : 1), -150, 150);
    if (action.ctrlKey || action.metaKey) setWindow(...zoomed(Math.exp(turned / 150), drawn.x.value(place(action))));
    else if (action.shiftKey || sideways) pan(turned / 1000);
    else return;
    action.preventDefault();
  };
  chart.addEventListener("wheel", turn, { passive: false });
  chart.onkeydown = (press) => {
    const keys = { "+": byId("zoom-in").onclick, "=": byId("zoom-in").onclick, "-": byId("zoom-out").onclick };
    const action = { ...keys, ArrowLeft: () => pan(-0.2), ArrowRight: () => pan(0.2) }[press.key];
    if (!action || press.ctrlKey || press.metaKey || press.altKey) return;
    press.preventDefault();
    action();
  };
}

function listenToMap() {
  const choose = (point) => {
    state.point = point;
    showWindow();
  };
  canvas.onclick = (click) => {
    const [{ x, y }, die] = [pointer(click, canvas.nextElementSibling), data.dies[state.die]];
    choose({ row: nearest(die.y, mapScales.y.value(y)), column: nearest(die.x, mapScales.x.value(x)) });
  };
  canvas.onkeydown = (press) => {
    if (press.key === "Escape") return choose(null);
    const step = { ArrowUp: [1, 0], ArrowDown: [-1, 0], ArrowRight: [0, 1], ArrowLeft: [0, -1] }[press.key];
    if (!step || press.altKey) return;
    press.preventDefault();
    const die = data.dies[state.die];
    const { row, column } = state.point ?? { row: die.y.length >> 1, column: die.x.length >> 1 };
    choose({ row: clamp(row + step[0], 0, die.y.length - 1), column: clamp(column + step[1], 0, die.x.length - 1) });
  };
  byId("die").onchange = () => {
    state.die = byId("die").selectedIndex;
    choose(null);
  };
  for (const button of byId("sides").children) {
    button.onclick = () => {
      state.side = button.dataset.side;
      showCursor();
    };
  }
}

function listen() {
  data.events.forEach((event, n) => (byId("events").children[n].onclick = () => showEvent(event)));
  byId("zoom-in").onclick = () => glide(...zoomed(1 / ZOOM));
  byId("zoom-out").onclick = () => glide(...zoomed(ZOOM));
  byId("play").onclick = () => play(!playing);
  slider.oninput = () => {
    Object.assign(state, { cursor: state.start + (slider.value / slider.max) * (state.stop - state.start), hover: null });
    showCursor();
  };
  listenToChart();
  listenToMap();
  // A browser may restore its own idea of the controls, and drop the canvas, on the way back.
  addEventListener("pagehide", () => play(false));
  addEventListener("pageshow", () => {
    byId("die").selectedIndex = state.die;
    showWindow();
  });
  let printing = false;
  addEventListener("resize", () => printing || showWindow());
  addEventListener("beforeprint", () => {
    printing = true;
    showWindow(data.dies[0].width ? PRINT_WIDTH : 1.5 * PRINT_WIDTH);
  });
  addEventListener("afterprint", () => {
    printing = false;
    showWindow();
  });
}

Promise.all(data.tracks.flatMap((own) => own.views.flatMap((view) => view.dies.map(unpack)))).then(() => {
  showEvent(data.events[data.first]);
  listen();
});
