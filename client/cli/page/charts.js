// The figures, tables and charts. A model's text reaches the page only through textContent and fillText.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { summary, texts } = data;
const steps = data.steps.map(([op, name, scope, layer, source, type, stream, start, end, repeats, inputs], index) => ({
  op: texts[op], name: texts[name], scope: texts[scope], layer: texts[layer], source: texts[source],
  type: texts[type], stream, start, end, repeats, inputs, index, matches: false,
}));
// A last step with no scope of its own, such as the write of a running mean, goes with what it reads.
const readSteps = new Set(steps.flatMap((step) => step.inputs));
for (const step of steps) if (!step.scope && !readSteps.has(step.index)) step.layer = steps[step.inputs.at(-1)]?.layer ?? "";
const tensors = data.tensors.map(([name, first, last, bytes, offset]) => ({ name: texts[name], first, last, bytes, offset }));
const colours = { before: "#c5ccd3", after: "#2b76c4", repeat: "#d9622b", match: "#ffd84d", text: "#5b6875" };
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

function inUnits(amount, base, units) {
  const power = Math.min(units.length - 1, Math.floor(Math.log(Math.max(amount, 1)) / Math.log(base) + 1e-9));
  return `${(amount / base ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}
const asBytes = (bytes) => inUnits(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const asTime = (nanoseconds) => inUnits(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);
const describe = (step) =>
  [`step ${step.index}: ${step.op}${step.repeats ? ", recomputed" : ""}`, step.name, step.type, step.scope, step.source]
    .filter(Boolean).map((line) => line.slice(0, 200)).join("\n");

function append(parent, tag, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

// Sums the amounts of equal keys, and lists the largest.
function fillTable(table, pairs, format, limit = 9) {
  const totals = new Map();
  for (const [key, amount] of pairs) totals.set(key, (totals.get(key) ?? 0) + amount);
  const rows = [...totals].sort((a, b) => b[1] - a[1]);
  const rest = rows.splice(limit);
  if (rest.length) rows.push([`${rest.length} more`, rest.reduce((sum, [, amount]) => sum + amount, 0)]);
  const most = largest(rows.map(([, amount]) => amount));
  table.tBodies[0]?.remove();
  const body = table.createTBody();
  for (const [key, amount] of rows) {
    const row = body.insertRow();
    const cell = append(row, "td", key);
    cell.title = key;
    cell.style.setProperty("--share", `${(100 * amount) / most}%`);
    append(row, "td", format(amount));
  }
}

// A canvas that draws at the screen's resolution, and explains what the pointer is on.
class Surface {
  constructor(canvas, paint, explain) {
    Object.assign(this, { canvas, paint, height: canvas.height, pen: canvas.getContext("2d") });
    canvas.style.height = `${this.height}px`;
    addEventListener("resize", () => this.draw());
    canvas.addEventListener("pointerleave", () => (byId("tip").hidden = true));
    canvas.addEventListener("pointermove", (event) => {
      const tip = byId("tip");
      tip.textContent = explain(event.offsetX, event.offsetY) ?? "";
      tip.hidden = !tip.textContent;
      tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
      tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
    });
  }

  get width() {
    return this.canvas.clientWidth;
  }

  draw() {
    this.canvas.width = this.width * devicePixelRatio;
    this.canvas.height = this.height * devicePixelRatio;
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = "11px system-ui, sans-serif";
    this.paint(this.pen);
  }

  // Calls back with the press and the release. The pointer may leave the canvas between them.
  onDrag(finish) {
    this.canvas.addEventListener("pointerdown", (press) => {
      this.canvas.setPointerCapture(press.pointerId);
      this.canvas.addEventListener("pointerup", (release) => finish(press, release), { once: true });
    });
  }
}

// Its x axis runs from 0 to `span`, and can be zoomed. Its y axis runs from 0 to `top`.
class Chart extends Surface {
  static left = 64;
  static bottom = 16;

  constructor(id, { span, top, formatX = Math.round, ticks, paint, explain, click }) {
    super(byId(id), (pen) => this.frame(pen, paint, formatX, ticks), (x, y) => explain(this.atX(x), this.atY(y)));
    Object.assign(this, { from: 0, to: span || 1, top: top || 1 });
    this.onDrag((press, release) => {
      const ends = [press, release].map((event) => Math.min(span, Math.max(0, this.atX(event.offsetX)))).sort((a, b) => a - b);
      if (Math.abs(press.offsetX - release.offsetX) < 5) click?.(ends[0]);
      else if (ends[0] < ends[1]) [this.from, this.to] = ends;
      this.draw();
    });
    this.canvas.addEventListener("dblclick", () => Object.assign(this, { from: 0, to: span || 1 }).draw());
    this.plotHeight = this.height - Chart.bottom - 8;
  }

  x(at) { return Chart.left + ((at - this.from) / (this.to - this.from)) * this.plotWidth; }
  y(at) { return 8 + (1 - at / this.top) * this.plotHeight; }
  atX(x) { return this.from + ((x - Chart.left) / this.plotWidth) * (this.to - this.from); }
  atY(y) { return (1 - (y - 8) / this.plotHeight) * this.top; }

  box(colour, from, to, low, high) {
    if (to < this.from || from > this.to) return;
    this.pen.fillStyle = colour;
    const [x, y] = [this.x(from), this.y(high)];
    this.pen.fillRect(x, y, Math.max(this.x(to) - x, 0.7), Math.max(this.y(low) - y, 0.7));
  }

  frame(pen, paint, formatX, ticks) {
    this.plotWidth = this.width - Chart.left;
    paint(this, pen);
    pen.clearRect(0, 0, Chart.left, this.height);
    pen.fillStyle = colours.text;
    pen.fillText(formatX(this.from), Chart.left, this.height - 3);
    pen.textAlign = "right";
    pen.fillText(formatX(this.to), this.width, this.height - 3);
    for (const [at, label] of ticks) pen.fillText(label, Chart.left - 6, this.y(at) + 4);
  }
}

function showFigures() {
  document.title = byId("title").textContent = `graphkiln: ${data.title}`;
  const figures = [
    ["peak", asBytes(summary.peak_bytes)],
    ["submitted order", asBytes(summary.submitted_peak_bytes)],
    ["lower bound", asBytes(summary.peak_lower_bound_bytes)],
    ["arena", asBytes(summary.arena_bytes)],
    ["steps", steps.length],
    ["recomputed", summary.recomputed_steps],
    ["estimated time", asTime(summary.estimated_nanoseconds)],
    ["on one stream", asTime(summary.serial_nanoseconds)],
  ];
  for (const [name, value] of figures) {
    const pair = append(byId("figures"), "div");
    append(pair, "dt", name);
    append(pair, "dd", value);
  }
  const symbols = summary.unbounded_symbols.slice(0, 10).join(", ");
  if (summary.unsized_values) {
    byId("unsized").textContent =
      `${summary.unsized_values} values of unknown size are left out.` + (symbols && ` Give --bound for ${symbols}.`);
  }
  fillTable(byId("passes"), data.passes, (microseconds) => asTime(1000 * microseconds), 6);
  fillTable(byId("unfused"), data.unfused, String, 100);
  byId("unfused-section").hidden = data.unfused.length === 0;
}

const peakStep = Math.max(0, data.after.indexOf(largest(data.after)));
let listedStep;

function listAlive(step) {
  listedStep = Math.min(Math.floor(step), steps.length - 1);
  byId("alive-title").textContent = `Alive at ${listedStep === peakStep ? "the peak, " : ""}step ${Math.max(listedStep, 0)}`;
  const alive = tensors.filter((tensor) => tensor.first <= listedStep && listedStep <= tensor.last);
  const list = (id, keyOf) => fillTable(byId(id), alive.map((each) => [keyOf(each, steps[each.first]), each.bytes]), asBytes);
  list("by-layer", (_, maker) => maker.layer || maker.scope || "(no layer)");
  list("by-source", (_, maker) => maker.source || `(${maker.op})`);
  list("by-tensor", (tensor) => tensor.name);
}

// A column of pixels shows the highest of its steps, so that no peak is lost. The two orders differ in length,
// and are stretched to match.
function paintHeights(chart, heights, colour) {
  const scale = heights.length / steps.length;
  for (let x = Chart.left; x < chart.width; ++x) {
    const [from, to] = [chart.atX(x), chart.atX(x + 1)];
    const height = largest(heights.slice(Math.floor(from * scale), Math.ceil(to * scale)));
    chart.box(colour, from, to, 0, data.reserved + height);
  }
}

const byteTicks = (top) => [0, top / 2, top].map((bytes) => [bytes, asBytes(bytes)]);
const memoryTop = Math.max(summary.peak_bytes, summary.submitted_peak_bytes);
const memoryChart = new Chart("memory", {
  span: steps.length,
  top: memoryTop,
  ticks: byteTicks(memoryTop),
  paint(chart, pen) {
    paintHeights(chart, data.before, colours.before);
    pen.globalAlpha = 0.8;
    paintHeights(chart, data.after, colours.after);
    pen.globalAlpha = 1;
    chart.box("#1c2733", listedStep + 0.5, listedStep + 0.5, 0, memoryTop);
  },
  explain(x) {
    const step = steps[Math.floor(x)];
    return step && `${asBytes(data.reserved + data.after[step.index])}\n${describe(step)}`;
  },
  click: listAlive,
});

const hues = new Map();
function colourOf(step) {
  if (step.matches) return colours.match;
  if (!hues.has(step.layer)) hues.set(step.layer, (210 + 47 * hues.size) % 360);
  return `hsl(${hues.get(step.layer)} 45% ${52 + 7 * (step.index % 4)}%)`;
}

const placed = tensors.filter((tensor) => tensor.offset >= 0);
const arenaChart = new Chart("arena", {
  span: steps.length,
  top: summary.arena_bytes,
  ticks: byteTicks(summary.arena_bytes),
  paint(chart) {
    for (const { first, last, offset, bytes } of placed) chart.box(colourOf(steps[first]), first, last + 1, offset, offset + bytes);
  },
  explain(x, y) {
    const tensor = placed.findLast(({ first, last, offset, bytes }) => first <= x && x < last + 1 && offset <= y && y < offset + bytes);
    return tensor && `${asBytes(tensor.bytes)} at offset ${tensor.offset}\n${describe(steps[tensor.first])}`;
  },
});

const lanes = 1 + largest(steps.map((step) => step.stream));
byId("streams").height = 30 + 24 * lanes;
const streamChart = new Chart("streams", {
  span: summary.estimated_nanoseconds,
  top: lanes,
  formatX: asTime,
  ticks: Array.from({ length: lanes }, (_, lane) => [lanes - lane - 0.5, `stream ${lane}`]),
  paint(chart, pen) {
    const paintStep = (step, colour) => chart.box(colour, step.start, step.end, lanes - step.stream - 0.85, lanes - step.stream - 0.15);
    for (const step of steps) paintStep(step, step.repeats ? colours.repeat : step.index % 2 ? colours.after : "#6ba3dc");
    for (const step of steps) if (step.matches) paintStep(step, colours.match);
    pen.strokeStyle = "#1c273355";
    for (const [step, after] of data.waits.map((pair) => pair.map((index) => steps[index]))) {
      pen.moveTo(chart.x(after.end), chart.y(lanes - after.stream - 0.5));
      pen.lineTo(chart.x(step.start), chart.y(lanes - step.stream - 0.5));
    }
    pen.stroke();
  },
  explain(x, y) {
    const step = steps.find(({ stream, start, end }) => stream === Math.floor(lanes - y) && start <= x && x < end);
    return step && `${asTime(step.end - step.start)}, estimated\n${describe(step)}`;
  },
});

showFigures();
listAlive(peakStep);
memoryChart.draw();
