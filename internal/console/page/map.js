// A stage as a grid. The server counts the partitions in each cell, so a million partitions cost no more to show than a thousand.

import { coordinator } from "./api.js";
import { byId, element, name, note, number, show, word } from "./dom.js";
import { hostLink, linkTo } from "./place.js";

const MAX_CELLS = 2000;
const MAX_INT32 = 2 ** 31 - 1;
const canvas = byId("map");
let drawn = null;

// readNumbers parses the numbers in the URL, which a user may have typed, and gives a complaint for each bad one.
function readNumbers(place) {
  const [numbers, complaints] = [{}, []];
  for (const key of ["start", "end", "partition"].filter((key) => place[key])) {
    if (/^\d+$/.test(place[key]) && Number(place[key]) <= MAX_INT32) {
      numbers[key] = Number(place[key]);
    } else {
      complaints.push(element("p", { class: "warn" }, `The address has ${key}=`, name(place[key]), ", which is not a partition's number."));
    }
  }
  return { numbers, complaints };
}

export async function showMap(place, stage) {
  const { job } = place;
  const { numbers, complaints } = readNumbers(place);
  const at = { job, stage, ...numbers };
  const map = await coordinator("GetStageMap", { job, stage, start: at.start, end: at.end, maxCells: MAX_CELLS });
  byId("stage").hidden = false;
  const range = map.end > map.start ? `partitions ${number(map.start)} to ${number(map.end - 1)}` : "no partitions";
  show("stage-title", name(stage), `: ${range}${map.cellSize > 1 ? `, ${number(map.cellSize)} to a square` : ""}`);
  canvas.ariaLabel = `${number(map.summary.committed)} of ${number(map.summary.partitions)} partitions are committed`;
  byId("zoom-out").hidden = map.end - map.start === map.summary.partitions;
  byId("zoom-out").href = linkTo({ job, stage });
  byId("partition").max = map.summary.partitions - 1;

  const stopped = !["open", "sealed"].includes(word(map.summary.state));
  canvas.hidden = byId("legend").hidden = byId("find").hidden = stopped;
  const pitch = Math.max(8, Math.min(26, Math.floor(Math.sqrt((canvas.clientWidth * 220) / map.held.length))));
  drawn = { at, map, pitch, columns: Math.max(1, Math.floor(canvas.clientWidth / pitch)) };
  if (stopped) {
    show("slot", note(`The stage is ${word(map.summary.state)}, and keeps no slots.`));
  } else {
    draw(drawn);
    const hint = note(map.cellSize > 1 ? "Click a square to zoom in." : "Click a partition to see which attempt has it.");
    show("slot", ...complaints, "partition" in at ? await describeSlot(at, map.summary.partitions) : hint);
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
    // Give any count above zero at least 2 pixels, so that one free or held partition among thousands still shows.
    const share = (count) => (count === 0 ? 0 : count === end - start ? side : Math.min(side - 2, Math.max(2, (side * count) / (end - start))));
    const fill = (colour, top, tall) => {
      pen.fillStyle = colours.getPropertyValue(colour);
      pen.fillRect(x, y + top, side, tall);
    };
    fill("--free", 0, side);
    fill("--committed", side - share(map.committed[cell]), share(map.committed[cell]));
    fill("--held", 0, share(held));
    if (at.partition >= start && at.partition < end) {
      pen.strokeStyle = colours.getPropertyValue("--text");
      pen.lineWidth = 2;
      pen.strokeRect(x - 1, y - 1, side + 1, side + 1);
    }
  });
}

async function describeSlot({ job, stage, partition }, partitions) {
  if (partition >= partitions) {
    return element("p", {}, `Partition ${number(partition)} does not exist.`);
  }
  const [slot] = (await coordinator("GetStageMap", { job, stage, start: partition, end: partition + 1 })).slots;
  if (!slot) {
    return element("p", {}, `Partition ${number(partition)} is free.`);
  }
  const { epoch, stageAttempt, number: attempt } = slot.attempt;
  return element("p", {},
    `Partition ${number(slot.partition)} is ${slot.committed ? "committed" : "held"} by attempt ${attempt} `,
    `(epoch ${epoch}, stage attempt ${stageAttempt})`, ...(slot.host ? [" on ", hostLink(slot.host)] : []), `, with fencing token ${slot.fencingToken}.`);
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
