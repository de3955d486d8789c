// The graph, and the search. Repeated layers are one stack until it is opened, and then one stack each.
const BOX = { width: 150, height: 24, pitchX: 162, pitchY: 40 };
const opened = new Set();
const view = { x: 0, y: 0 };  // The point of the graph that is at the top of the canvas, in its middle.
let boxes = [];
let boxOfStep = [];
let visitedMatch = -1;

// Outermost first.
function stacksAround(step) {
  if (!step.layer) return [];
  const half = step.index > data.backwardStart ? " (backward)" : "";
  return [step.layer.replace(/\d+$/, "*") + half, step.layer + half];
}

function gatherBoxes() {
  const stacks = new Map();
  boxes = [];
  boxOfStep = steps.map((step) => {
    const stack = stacksAround(step).find((name) => !opened.has(name));
    let box = stacks.get(stack);
    if (!box) {
      box = { stack, steps: [], inputs: new Set(), readers: [] };
      boxes.push(box);
      if (stack) stacks.set(stack, box);
    }
    box.steps.push(step);
    return box;
  });
  // A stack stands where its middle step does. Edges against that order are drawn, but place nothing.
  for (const box of boxes) box.order = box.steps[box.steps.length >> 1].index;
  boxes.sort((a, b) => a.order - b.order);
  for (const step of steps) {
    const box = boxOfStep[step.index];
    for (const input of step.inputs) if (boxOfStep[input] !== box) box.inputs.add(boxOfStep[input]);
  }
  for (const box of boxes) {
    box.above = [...box.inputs].filter((input) => input.order < box.order);
    for (const input of box.above) input.readers.push(box);
  }
}

// Each box goes in the row above its first reader, and as near to below its inputs as there is room.
function layOut() {
  gatherBoxes();
  for (const box of boxes) box.row = largest(box.above.map((input) => input.row + 1));
  for (const box of [...boxes].reverse()) {
    if (box.readers.length) box.row = box.readers.reduce((row, reader) => Math.min(row, reader.row - 1), Infinity);
  }
  const rows = [];
  for (const box of boxes) (rows[box.row] ??= []).push(box);
  rows.filter(Boolean).forEach((row, index) => {
    for (const box of row) box.x = box.above.reduce((sum, input) => sum + input.x, 0) / (box.above.length || 1);
    row.sort((a, b) => a.x - b.x);
    row.forEach((box, column) => Object.assign(box, { x: (column - (row.length - 1) / 2) * BOX.pitchX, y: 24 + index * BOX.pitchY }));
  });
}

function labelOf({ stack, steps: members }) {
  if (!stack) return members[0].op.slice(0, 26);
  const layers = new Set(members.map((step) => step.layer)).size;
  return (stack.length > 22 ? `…${stack.slice(-21)}` : stack) + (layers > 1 ? ` × ${layers}` : "");
}

function paintGraph(pen) {
  const [left, right] = [view.x - graph.width / 2 - BOX.width, view.x + graph.width / 2 + BOX.width];
  const [top, bottom] = [view.y - BOX.height, view.y + graph.height + BOX.height];
  const isSeen = (box) => left < box.x && box.x < right && top < box.y && box.y < bottom;
  const seen = boxes.filter(isSeen);
  pen.translate(graph.width / 2 - view.x, -view.y);
  pen.strokeStyle = "#9aa6b2";
  for (const box of seen) {
    const unseenReaders = box.readers.filter((reader) => !isSeen(reader));
    const edges = [...[...box.inputs].slice(0, 50).map((input) => [input, box]), ...unseenReaders.slice(0, 50).map((reader) => [box, reader])];
    for (const [from, to] of edges) {
      const bow = Math.abs(to.y - from.y) > BOX.pitchY ? BOX.width : 0;  // Around the boxes between them.
      pen.moveTo(from.x, from.y);
      pen.quadraticCurveTo((from.x + to.x) / 2 + 1.3 * bow, (from.y + to.y) / 2, to.x, to.y);
    }
  }
  pen.stroke();
  pen.textAlign = "center";
  for (const box of seen) {
    const plain = box.stack ? "#d7e7f7" : box.steps[0].repeats ? "#fbe0d1" : "white";
    pen.fillStyle = box.steps.some((step) => step.matches) ? colours.match : plain;
    for (const shift of box.stack ? [6, 3, 0] : [0]) {
      const outline = [box.x - BOX.width / 2 + shift, box.y - BOX.height / 2 + shift, BOX.width, BOX.height];
      pen.fillRect(...outline);
      pen.strokeRect(...outline);
    }
    pen.fillStyle = "#1c2733";
    pen.fillText(labelOf(box), box.x, box.y + 4, BOX.width - 8);
  }
}

function boxAt(x, y) {
  const [atX, atY] = [view.x + x - graph.width / 2, view.y + y];
  return boxes.find((box) => Math.abs(box.x - atX) < BOX.width / 2 && Math.abs(box.y - atY) < BOX.height / 2);
}

const graph = new Surface(byId("graph"), paintGraph, (x, y) => {
  const box = boxAt(x, y);
  return box && (box.stack ? `${box.stack}\n${box.steps.length} steps` : describe(box.steps[0]));
});

function refresh() {
  const matches = steps.filter((step) => step.matches).length;
  byId("graph-status").textContent = `${steps.length} steps in ${boxes.length} boxes` + (byId("search").value && `; ${matches} match`);
  for (const surface of [graph, arenaChart, streamChart]) surface.draw();
}

function unfold(stacks, step) {
  for (const stack of stacks) opened.add(stack);
  layOut();
  const box = step && boxOfStep[step.index];
  Object.assign(view, box ? { x: box.x, y: Math.max(0, box.y - graph.height / 3) } : { x: 0, y: 0 });
  refresh();
}

function search() {
  const word = byId("search").value.toLowerCase();
  for (const step of steps) {
    step.matches = word !== "" && [step.op, step.name, step.scope, step.source].some((text) => text.toLowerCase().includes(word));
  }
  visitedMatch = -1;
  refresh();
}

function move(x, y) {
  view.x += x;
  view.y += y;
  graph.draw();
}

graph.onDrag((press, release) => {
  const box = Math.hypot(press.offsetX - release.offsetX, press.offsetY - release.offsetY) < 5 && boxAt(press.offsetX, press.offsetY);
  if (box?.stack) unfold([box.stack], box.steps[0]);
});
graph.canvas.addEventListener("pointermove", (event) => event.buttons && move(-event.movementX, -event.movementY));
graph.canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  move(event.deltaX, event.deltaY);
});
byId("collapse").addEventListener("click", () => {
  opened.clear();
  unfold([]);
});
byId("search").addEventListener("input", search);
byId("search").addEventListener("keydown", (event) => {
  const next = steps.find((step) => step.matches && step.index > visitedMatch) ?? steps.find((step) => step.matches);
  if (event.key !== "Enter" || !next) return;
  visitedMatch = next.index;
  unfold(stacksAround(next), next);
});

// A link may end in #search=Softmax.
byId("search").value = new URLSearchParams(location.hash.slice(1)).get("search") ?? "";
layOut();
search();
