"use strict";
// Plays the events that pdn/review/player.py packed. Values are in SI units.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("player-data").textContent);
const [canvas, overlay] = byId("map").children;
const slider = byId("frame");
const wave = byId("wave");
const [WIDTH, HEIGHT, FRAME_TIME] = [440, 340, 50];
const PREFIXES = { "-12": "p", "-9": "n", "-6": "µ", "-3": "m", 0: "", 3: "k", 6: "M" };

let view; // the event, die and scene on show, with their scales and the chosen node
let timer;

function quantity(value, unit) {
  const order = value ? Math.floor(Math.log10(Math.abs(value)) / 3 + 1e-9) : 0;
  const power = 3 * Math.max(-4, Math.min(2, order));
  return `${Number((value / 10 ** power).toPrecision(4))} ${PREFIXES[power]}${unit}`;
}

const millivolts = (volts) => `${(volts * 1e3).toFixed(2)} mV`;

function nearest(values, wanted) {
  const gaps = values.map((value) => Math.abs(value - wanted));
  return gaps.indexOf(Math.min(...gaps));
}

// A map from values to pixels, with its inverse and round ticks.
function scale(low, high, from, to) {
  const map = (value) => from + ((value - low) / (high - low)) * (to - from);
  map.value = (pixel) => low + ((pixel - from) / (to - from)) * (high - low);
  map.ticks = (most) => {
    const decade = 10 ** Math.floor(Math.log10((high - low) / most));
    const step = decade * [1, 2, 5, 10].find((n) => (high - low) / (n * decade) <= most);
    const first = Math.ceil(low / step - 1e-9);
    const length = Math.floor(high / step + 1e-9) - first + 1;
    return Array.from({ length }, (_, n) => (first + n) * step);
  };
  return Object.assign(map, { from, to });
}

function padded(values, least) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const room = Math.max(0.06 * (high - low), least);
  return [low - room, high + room];
}

function add(parent, tag, attributes, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  element.textContent = text;
  return parent.appendChild(set(element, attributes));
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function xAxis(svg, x, at, title, label) {
  add(svg, "path", { class: "axis", d: `M${x.from},${at}H${x.to}` });
  for (const tick of x.ticks(Math.max(2, (x.to - x.from) / 60))) {
    add(svg, "path", { class: "axis", d: `M${x(tick)},${at}v4` });
    add(svg, "text", { x: x(tick), y: at + 17, "text-anchor": "middle" }, label(tick));
  }
  add(svg, "text", { x: (x.from + x.to) / 2, y: at + 34, "text-anchor": "middle" }, title);
}

// `side` is -1 for ticks to the left of the axis, and 1 for ticks to its right.
function yAxis(svg, y, at, side, title, label) {
  const anchor = side < 0 ? "end" : "start";
  add(svg, "path", { class: "axis", d: `M${at},${y.from}V${y.to}` });
  for (const tick of y.ticks(Math.max(3, (y.from - y.to) / 32))) {
    add(svg, "path", { class: "axis", d: `M${at},${y(tick)}h${4 * side}` });
    add(svg, "text", { x: at + 7 * side, y: y(tick) + 4, "text-anchor": anchor }, label(tick));
  }
  add(svg, "text", { x: at, y: y.to - 9, "text-anchor": "middle" }, title);
}

async function unpacked(scene) {
  const bytes = Uint8Array.from(atob(scene.packed), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const halves = new Uint8Array(await new Response(stream).arrayBuffer());
  const counts = new Uint16Array(halves.length / 2);
  for (let n = 0, slope = 0, count = 0; n < counts.length; n++) {
    slope = (slope + halves[n] + 256 * halves[counts.length + n]) & 0xffff;
    counts[n] = count = (count + slope) & 0xffff;
  }
  return counts;
}

function droop(frame) {
  const { scene, counts, row, column } = view;
  return scene.low + scene.step * counts[(frame * scene.y.length + row) * scene.x.length + column];
}

const colour = (count) => data.colours.slice(4 * (count >> 8), 4 * (count >> 8) + 4);

function drawMap() {
  const { die, scene } = view;
  const pixels = Math.min((WIDTH - 130) / die.width, (HEIGHT - 64) / die.height);
  const [width, height, left, top] = [die.width * pixels, die.height * pixels, 36, 24];
  const x = scale(0, die.width, left, left + width);
  const y = scale(0, die.height, top + height, top);
  const mm = (metres) => Number((metres * 1e3).toPrecision(4));
  set(overlay, { viewBox: `0 0 ${WIDTH} ${HEIGHT}` }).replaceChildren();
  set(canvas, { width: scene.x.length, height: scene.y.length });
  const share = (part, whole) => `${(100 * part) / whole}%`;
  Object.assign(canvas.style, { left: share(left, WIDTH), top: share(top, HEIGHT) });
  Object.assign(canvas.style, { width: share(width, WIDTH), height: share(height, HEIGHT) });
  for (const block of die.blocks) {
    const d = `M${x(block.x)},${y(block.y)}H${x(block.x + block.width)}V${y(block.y + block.height)}H${x(block.x)}Z`;
    add(overlay, "path", { class: "block", d });
  }
  xAxis(overlay, x, y.from, "x (mm)", mm);
  yAxis(overlay, y, left, -1, "y (mm)", mm);

  const bar = scale(scene.low, scene.low + 0xffff * scene.step, top + Math.max(height, 100), top);
  const shades = add(overlay, "linearGradient", { id: "shades", x2: 0, y1: 1, y2: 0 });
  for (let count = 0; count <= 0xffff; count += 0x1111) {
    add(shades, "stop", { offset: count / 0xffff, "stop-color": `rgb(${colour(count).slice(0, 3)})` });
  }
  const fill = "url(#shades)";
  add(overlay, "rect", { x: x.to + 16, y: top, width: 12, height: bar.from - top, fill });
  yAxis(overlay, bar, x.to + 28, 1, "Droop", (volts) => quantity(volts, "V"));
  view.map = { x, y, marker: add(overlay, "circle", { class: "marker", r: 4 }) };
}

function drawWave() {
  const { event, scene, die } = view;
  const width = die.width ? WIDTH : 2 * WIDTH;
  const supply = [scene.deepest, scene.shallowest].map((side) => side.map((volts) => -volts));
  const reach = 4 * Math.max(...supply.flat().map(Math.abs));
  const limits = data.limits.filter((limit) => Math.abs(limit) < reach);
  const x = scale(0, event.time.at(-1), 64, width - 24);
  const y = scale(...padded([...supply.flat(), ...limits], 1e-6), HEIGHT - 40, 112);
  const amperes = scale(...padded([0, ...event.load.current], 1e-6), 80, 24);
  const line = (time, values, y) => time.map((t, n) => `${x(t)},${y(values[n])}`);
  set(wave, { viewBox: `0 0 ${width} ${HEIGHT}` }).replaceChildren();
  const [below, above] = supply.map((side) => line(event.time, side, y));
  add(wave, "polygon", { class: "range", points: [...below, ...above.reverse()] });
  add(wave, "polyline", { class: "load", points: line(event.load.time, event.load.current, amperes) });
  for (const limit of limits) add(wave, "path", { class: "limit", d: `M${x.from},${y(limit)}H${x.to}` });
  xAxis(wave, x, y.from, `Time from ${event.start}`, (time) => quantity(time, "s"));
  yAxis(wave, y, x.from, -1, "Supply less rail", (volts) => quantity(volts, "V"));
  yAxis(wave, amperes, x.from, -1, "Load", (current) => quantity(current, "A"));
  const trace = add(wave, "polyline", { class: "trace", id: "trace" });
  const cursor = add(wave, "path", { class: "cursor" });
  view.wave = { x, y, line, trace, cursor, marker: add(wave, "circle", { class: "marker", r: 4 }) };
}

function showFrame(frame = Number(slider.value)) {
  const { event, scene, counts, die, wave } = view;
  const at = wave.x(event.time[frame]);
  slider.value = frame;
  set(wave.cursor, { d: `M${at},24V${wave.y.from}` });
  set(wave.marker, { cx: at, cy: wave.y(-droop(frame)) });
  byId("time").textContent = quantity(event.time[frame], "s");
  byId("value").textContent = millivolts(droop(frame));
  byId("deepest").textContent = millivolts(scene.deepest[frame]);
  if (!die.width) return;
  const image = new ImageData(canvas.width, canvas.height);
  const [columns, nodes] = [canvas.width, canvas.width * canvas.height];
  for (let node = 0; node < nodes; node++) {
    const fromTop = nodes - columns * (1 + Math.floor(node / columns)) + (node % columns);
    image.data.set(colour(counts[frame * nodes + node]), 4 * fromTop);
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function showNode(row, column) {
  const { event, scene, die, map, wave } = view;
  if (!(row in scene.y && column in scene.x)) return;
  Object.assign(view, { row, column });
  const [x, y] = [scene.x[column], scene.y[row]];
  const [smallest] = die.blocks
    .filter((b) => x >= b.x && x <= b.x + b.width && y >= b.y && y <= b.y + b.height)
    .sort((a, b) => a.width * a.height - b.width * b.height);
  const where = `x ${(x * 1e3).toFixed(2)} mm, y ${(y * 1e3).toFixed(2)} mm`;
  byId("point").textContent = smallest ? `${where}, ${smallest.name}` : where;
  if (map) set(map.marker, { cx: map.x(x), cy: map.y(y) });
  set(wave.trace, { points: wave.line(event.time, event.time.map((_, n) => -droop(n)), wave.y) });
  showFrame();
}

async function showScene() {
  const chosen = () => data.events[byId("event").selectedIndex].scenes[byId("die").selectedIndex];
  const scene = chosen();
  const counts = await unpacked(scene);
  if (scene !== chosen()) return;
  const [event, die] = [data.events[byId("event").selectedIndex], data.dies[byId("die").selectedIndex]];
  view = { event, die, scene, counts };
  slider.max = event.time.length - 1;
  slider.value = scene.worst.frame;
  if (die.width) drawMap();
  drawWave();
  showNode(scene.worst.row, scene.worst.column);
}

function showEvent() {
  byId("die").selectedIndex = data.events[byId("event").selectedIndex].die;
  return showScene();
}

function pointer(action, svg) {
  return new DOMPoint(action.clientX, action.clientY).matrixTransform(svg.getScreenCTM().inverse());
}

showEvent().then(() => {
  byId("event").onchange = showEvent;
  byId("die").onchange = showScene;
  slider.oninput = () => showFrame();
  byId("play").onclick = () => {
    const advance = () => showFrame((Number(slider.value) + 1) % view.event.time.length);
    timer = timer ? clearInterval(timer) : setInterval(advance, FRAME_TIME);
    byId("play").textContent = timer ? "Pause" : "Play";
  };
  canvas.onclick = (click) => {
    const [{ x, y }, { scene, map }] = [pointer(click, overlay), view];
    showNode(nearest(scene.y, map.y.value(y)), nearest(scene.x, map.x.value(x)));
  };
  canvas.onkeydown = (press) => {
    const step = { ArrowUp: [1, 0], ArrowDown: [-1, 0], ArrowRight: [0, 1], ArrowLeft: [0, -1] }[press.key];
    if (!step) return;
    press.preventDefault();
    showNode(view.row + step[0], view.column + step[1]);
  };
  wave.onpointerdown = wave.onpointermove = (drag) => {
    if (drag.buttons) showFrame(nearest(view.event.time, view.wave.x.value(pointer(drag, wave).x)));
  };
});
