// A stage as a grid. The server counts each cell's partitions, so a million cost no more than a thousand.

import { coordinator } from "./api.js";
import { byId, element, name, note, number, show, word } from "./dom.js";
import { linkTo } from "./place.js";

const MAX_CELLS = 2000;
const canvas = byId("map");
let drawn = null;

export async function showMap(at) {
  const { job, stage } = at;
  const map = await coordinator("GetStageMap", { job, stage, start: Number(at.start ?? 0), end: Number(at.end ?? 0), maxCells: MAX_CELLS });
  const range = map.end > map.start ? `partitions ${number(map.start)} to ${number(map.end - 1)}` : "no partitions";
  show("stage-title", name(stage), `: ${range}${map.cellSize > 1 ? `, ${number(map.cellSize)} to a square` : ""}`);
  canvas.ariaLabel = `${number(map.summary.committed)} of ${number(map.summary.partitions)} partitions are committed`;
  byId("zoom-out").hidden = map.end - map.start === map.summary.partitions;
  byId("zoom-out").href = linkTo({ job, stage });
  byId("partition").max = map.summary.partitions - 1;

  const stopped = !["open", "sealed"].includes(word(map.summary.state));
  canvas.hidden = stopped;
  const pitch = Math.max(8, Math.min(26, Math.floor(Math.sqrt((canvas.clientWidth * 220) / map.held.length))));
  drawn = { at, map, pitch, columns: Math.max(1, Math.floor(canvas.clientWidth / pitch)) };
  if (stopped) {
    show("slot", note(`The stage is ${word(map.summary.state)}, and keeps no slots.`));
  } else {
    draw(drawn);
    show("slot", at.partition ? await describeSlot(at) : note(map.cellSize > 1 ? "Click a square to zoom in." : "Click a partition to see who has it."));
  }
}

function rangeOf(map, cell) {
  const start = map.start + cell * map.cellSize;
  return { start, end: Math.min(start + map.cellSize, map.end) };
}

function draw({ at, map, pitch, columns }) {
  const height = Math.ceil(map.held.length / columns) * pitch;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const colours = getComputedStyle(canvas);
  const side = pitch - 1;
  map.held.forEach((held, cell) => {
    const { start, end } = rangeOf(map, cell);
    const [x, y] = [(cell % columns) * pitch, Math.floor(cell / columns) * pitch];
    // A lone straggler or holder among thousands must still show.
    const share = (count) => (count === 0 ? 0 : count === end - start ? side : Math.min(side - 2, Math.max(2, (side * count) / (end - start))));
    const fill = (colour, top, tall) => {
      pen.fillStyle = colours.getPropertyValue(colour);
      pen.fillRect(x, y + top, side, tall);
    };
    fill("--free", 0, side);
    fill("--committed", side - share(map.committed[cell]), share(map.committed[cell]));
    fill("--held", 0, share(held));
    if (Number(at.partition) >= start && Number(at.partition) < end) {
      pen.strokeStyle = colours.getPropertyValue("--text");
      pen.lineWidth = 2;
      pen.strokeRect(x - 1, y - 1, side + 1, side + 1);
    }
  });
}

async function describeSlot({ job, stage, partition }) {
  const map = await coordinator("GetStageMap", { job, stage, start: Number(partition), end: Number(partition) + 1 });
  const [slot] = map.slots;
  if (!slot) {
    return element("p", {}, `Partition ${number(partition)} ${map.held.length ? "is free" : "does not exist"}.`);
  }
  const { epoch, stageAttempt, number: attempt } = slot.attempt;
  return element("p", {},
    `Partition ${number(slot.partition)} is ${slot.committed ? "committed" : "held"} by attempt ${attempt} `,
    `(epoch ${epoch}, stage attempt ${stageAttempt})`, ...(slot.host ? [" on ", name(slot.host)] : []), `, with fencing token ${slot.fencingToken}.`);
}

function cellAt(event) {
  const column = Math.floor(event.offsetX / drawn.pitch);
  const cell = Math.floor(event.offsetY / drawn.pitch) * drawn.columns + column;
  return column < drawn.columns && cell >= 0 && cell < drawn.map.held.length ? cell : null;
}

canvas.addEventListener("mousemove", (event) => {
  const cell = drawn && cellAt(event);
  let text = "";
  if (cell !== null) {
    const { start, end } = rangeOf(drawn.map, cell);
    text = `${number(start)}${end - start > 1 ? ` to ${number(end - 1)}` : ""}: ${number(drawn.map.committed[cell])} committed, ${number(drawn.map.held[cell])} held`;
  }
  byId("pointed").textContent = text;
});

canvas.addEventListener("mouseleave", () => (byId("pointed").textContent = ""));

canvas.addEventListener("click", (event) => {
  const cell = drawn && cellAt(event);
  if (cell !== null) {
    const { at, map } = drawn;
    const range = rangeOf(map, cell);
    location.hash = linkTo(map.cellSize > 1 ? { job: at.job, stage: at.stage, ...range } : { ...at, partition: range.start });
  }
});

byId("find").addEventListener("submit", (event) => {
  event.preventDefault();
  const partition = byId("partition").valueAsNumber;
  const start = partition - (partition % MAX_CELLS);
  location.hash = linkTo({ job: drawn.at.job, stage: drawn.at.stage, start, end: start + MAX_CELLS, partition });
});
