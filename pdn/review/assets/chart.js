// The load and the supply over a window of time, from the views that pdn/review/explorer.py solved.

const LEVELS = ["phase", "token", "layer", "kernel"];
const CHART = { left: 68, gap: 8, right: 22, row: 17, load: 105, supply: 215 };
const FINE_ENOUGH = 100; // bins across the window
const LEAST_FRAMES = 0.3; // of the window, which frames must cover to go before any bins
const LETTER = 6.6; // pixels that a letter takes, about

const isBinned = (view) => view.time.length > view.droop.length;
const lengthOf = (view) => view.time.at(-1) - view.time[0];
const grainOf = (view) => lengthOf(view) / view.droop.length;

// The coarsest of some views that is fine enough for a window, or else the finest. Bins far under a
// pixel would only blot the picture. Of frames, the chosen event's `own` go first: they hold its peak.
function suited(views, window, own) {
  const coarsestFirst = views.toSorted((a, b) => grainOf(b) - grainOf(a));
  const fine = coarsestFirst.find((view) => isBinned(view) && grainOf(view) <= window / FINE_ENOUGH);
  const frames = coarsestFirst.filter((view) => !isBinned(view) && (!fine || lengthOf(view) >= LEAST_FRAMES * window));
  return frames.includes(own) ? own : (frames.at(-1) ?? fine ?? coarsestFirst.at(-1));
}

// Which view to draw at each time in a window: stretches that do not overlap, in time order.
function pieces(track, start, stop, own) {
  const ends = track.views.flatMap((view) => [view.time[0], view.time.at(-1)]);
  const cuts = [...new Set(ends.map((time) => clamp(time, start, stop)))].sort((a, b) => a - b);
  const found = [];
  for (let n = 1; n < cuts.length; n++) {
    const covering = track.views.filter(({ time }) => time[0] <= cuts[n - 1] && time.at(-1) >= cuts[n]);
    const view = suited(covering, stop - start, own);
    if (view && view === found.at(-1)?.view) found.at(-1).stop = cuts[n];
    else if (view) found.push({ view, start: cuts[n - 1], stop: cuts[n] });
  }
  return found;
}

function interpolated(time, values, wanted) {
  const n = Math.min(before(time, wanted), time.length - 2);
  const share = clamp((wanted - time[n]) / (time[n + 1] - time[n]) || 0, 0, 1);
  return values[n] + share * (values[n + 1] - values[n]);
}

// The points of a line that lie in a piece, with both its ends.
function clipped(time, values, { start, stop }) {
  const points = [[start, interpolated(time, values, start)]];
  for (let n = before(time, start) + 1; n < time.length && time[n] <= stop; n++) {
    points.push([time[n], values[n]]);
    if (time[n] === stop) return points;
  }
  return [...points, [stop, interpolated(time, values, stop)]];
}

// A line across the window, through `value(view, sample)`. A bin is drawn level from end to end.
function supplyLine(shown, value) {
  return shown.flatMap((piece) => {
    const { view } = piece;
    const values = view.droop.map((_, sample) => value(view, sample));
    if (!isBinned(view)) return clipped(view.time, values, piece);
    const twice = (list) => list.flatMap((item) => [item, item]);
    return clipped(twice(view.time).slice(1, -1), twice(values), piece);
  });
}

function loadLines(shown) {
  const line = ({ view, ...piece }) => clipped(view.load.time, view.load.line, piece);
  const edge = (name) => (piece) => {
    const { band } = piece.view;
    return band ? clipped(band.time, band[name], piece) : line(piece);
  };
  return { line: shown.flatMap(line), low: shown.flatMap(edge("low")), high: shown.flatMap(edge("high")) };
}

// Parts are [start, stop, label], in time order.
function partAt(parts, time) {
  const part = parts?.[before(parts, time, ([start]) => start)];
  return part && part[0] <= time && time <= part[1] ? part : undefined;
}

function drawParts(svg, track, x, phaseColours) {
  const levels = LEVELS.filter((level) => track.parts[level]?.length > (level === "phase" ? 1 : 0));
  levels.forEach((level, row) => {
    const top = 4 + row * CHART.row;
    const shape = { y: top, height: CHART.row - 3 };
    const group = add(svg, "g", { class: "parts", id: `${level}-parts` });
    add(svg, "text", { x: x.from - 15, y: top + 11, "text-anchor": "end" }, level);
    add(group, "rect", { class: "unknown", x: x.from, width: x.to - x.from, ...shape });
    for (const [start, stop, label] of track.parts[level]) {
      const [left, right] = [Math.max(x(start), x.from), Math.min(x(stop), x.to)];
      if (right - left < (level === "phase" ? 0.01 : 1)) continue;
      const box = add(group, "rect", { x: left, width: Math.max(right - left - 0.8, 0.8), ...shape });
      if (level === "phase") box.style.fill = Object.hasOwn(phaseColours, label) ? phaseColours[label] : "#56b4e9";
      if (right - left > LETTER * label.length + 4) {
        add(group, "text", { x: (left + right) / 2, y: top + 11, "text-anchor": "middle" }, label);
      }
    }
  });
  return 4 + levels.length * CHART.row;
}

// Deep in a long run, times count from a moment nearby, so that no label needs many digits.
function clock(track, start, stop, event) {
  const length = stop - start;
  if (track.origin || stop < 50 * length) return { origin: 0, name: track.origin };
  if (Math.abs(event.time - start) < 20 * length) {
    return { origin: event.time, name: `the marked event (${quantity(event.time, "s")})` };
  }
  const grain = 10 ** Math.ceil(Math.log10(length));
  const origin = Math.floor(start / grain) * grain;
  return { origin, name: `about ${quantity(origin, "s")}` };
}

function drawLimits(svg, x, y, { limits, allowed }) {
  [-1, 1].forEach((sign, side) => {
    const [limit, inner] = [limits, allowed].map((volts) => clamp(y(sign * volts[side]), y.to, y.from));
    const strip = { x: x.from, width: x.to - x.from, y: Math.min(limit, inner), height: Math.abs(limit - inner) };
    add(svg, "rect", { class: "kept", ...strip });
    if (limit > y.to && limit < y.from) add(svg, "path", { class: "limit", d: `M${x.from},${limit}H${x.to}` });
  });
}

// Limits that count from a load line follow the current. A bin's worst moment has no one current, so
// they are drawn only over frames. Returns a line for each side and each stretch of frames.
function movingLimits(shown, { ohms, limits }) {
  const framed = shown.filter(({ view }) => !isBinned(view) && !view.band);
  return [-1, 1].flatMap((sign, side) =>
    framed.map((piece) => loadLines([piece]).line.map(([time, amperes]) => [time, sign * limits[side] - ohms * amperes])),
  );
}

// Draws everything but the cursor, and returns what the cursor needs.
function drawChart(svg, width, data, { event, start, stop, die, point }) {
  const track = data.tracks[event.track];
  const shown = pieces(track, start, stop, track.views[event.view]);
  const x = scale(start, stop, CHART.left, width - CHART.right);
  svg.replaceChildren();
  const top = drawParts(svg, track, x, data.colours.phases) + 22;
  const points = (line, y) => line.map(([time, value]) => `${x(time).toFixed(2)},${y(value).toFixed(2)}`).join(" ");
  const band = (low, high, y) => points([...low, ...high.toReversed()], y);

  // The scales hold at every depth, so that zooming moves only the time axis.
  const everyLoad = track.views.flatMap((view) => [view.load.line, view.band?.low ?? [], view.band?.high ?? []]);
  const [leastLoad, mostLoad] = extent(everyLoad.flatMap((own) => (own.length ? extent(own) : [])));
  const amperes = scale(...padded(extent([0, leastLoad, mostLoad]), 1e-6), top + CHART.load, top);
  const load = loadLines(shown);
  add(svg, "polygon", { class: "load-range", points: band(load.low, load.high, amperes) });
  add(svg, "polyline", { class: "load", id: "load-line", points: points(load.line, amperes) });
  yAxis(svg, amperes, x.from - CHART.gap, -1, (value) => quantity(value, "A"));
  const banded = shown.some((piece) => piece.view.band);
  add(svg, "text", { class: "title", x: x.from + 6, y: top - 5 }, banded ? "Load: mean and range" : "Load");

  const reached = track.views.flatMap((view) => [-extent(view.droop)[1], extent(view.overshoot)[1]]);
  const reach = 4 * Math.max(...reached.map(Math.abs));
  const ends = data.moving
    ? [-data.moving.limits[0] - data.moving.ohms * mostLoad, data.moving.limits[1] - data.moving.ohms * leastLoad]
    : data.limits && [-data.limits[0], data.limits[1]];
  const limits = (ends ?? []).filter((limit) => Math.abs(limit) < reach);
  const upper = amperes.from + 26;
  const y = scale(...padded(extent([...reached, ...limits]), 1e-6), upper + CHART.supply, upper);
  if (data.limits) drawLimits(svg, x, y, data);
  const onChart = (line) => line.every(([, volts]) => y(volts) >= y.to && y(volts) <= y.from);
  for (const line of data.moving ? movingLimits(shown, data.moving).filter(onChart) : []) {
    add(svg, "polyline", { class: "limit", fill: "none", points: points(line, y) });
  }
  const lowest = supplyLine(shown, (view, sample) => -view.droop[sample]);
  const highest = supplyLine(shown, (view, sample) => view.overshoot[sample]);
  add(svg, "polygon", { class: "range", points: band(lowest, highest, y) });
  const dense = lowest.length > x.to - x.from ? " dense" : "";
  add(svg, "polyline", { class: `highest${dense}`, id: "highest", points: points(highest, y) });
  add(svg, "polyline", { class: `lowest${dense}`, id: "lowest", points: points(lowest, y) });
  for (const [side, sign] of point ? [["droop", -1], ["overshoot", 1]] : []) {
    const there = (view, sample) => sign * cellVolts(view.dies[die], sample, side, cellOf(view.dies[die], point));
    add(svg, "polyline", { class: "trace", id: `${side}-trace`, points: points(supplyLine(shown, there), y) });
  }
  yAxis(svg, y, x.from - CHART.gap, -1, (value) => quantity(value, "V"));
  add(svg, "text", { class: "title", x: x.from + 6, y: upper - 5 }, "Supply less rail");

  const time = clock(track, start, stop, event);
  const counted = scale(start - time.origin, stop - time.origin, x.from, x.to);
  const title = time.name ? `Time from ${time.name}` : "Time";
  xAxis(svg, counted, y.from, title, (value) => quantity(value, "s")).id = "time-title";

  // The chosen event goes last, over any that share its place.
  const marked = data.events.filter((own) => own.track === event.track && own.time >= start && own.time <= stop);
  for (const own of marked.sort((a, b) => (a === event) - (b === event))) {
    const place = { cx: x(own.time), cy: y(own.side === "droop" ? -own.volts : own.volts) };
    const look = `marker event${own.over ? " over" : ""}${own === event ? " current" : ""}`;
    const mark = add(svg, "circle", { class: look, r: 5, "data-event": own.key, ...place });
    add(mark, "title", {}, `${own.name}: ${millivolts(own.volts)}`);
  }
  set(svg, { viewBox: `0 0 ${width} ${y.from + 42}` });
  const selection = add(svg, "rect", { class: "selection", y: top, height: y.from - top, width: 0 });
  return { x, y, shown, time, selection, cursor: add(svg, "path", { class: "cursor" }) };
}
