// Turns clicks and strokes into points, lines and areas.

import { $, press } from "dom";
import { map, pixel } from "view";

// In screen pixels: the step of a stroke, and how near to a corner a click closes an area.
const STEP = 5;
const NEAR = 9;
const sketch = L.polyline([], { color: "#fff", weight: 3, dashArray: "5 7", interactive: false }).addTo(map);
const buttons = document.querySelectorAll("[data-tool]");
let corners = [];
let stroking = false;
let drawn, changed;

export let tool = "point";
export const isDrawing = () => corners.length > 0;

const distance = (one, other) => map.latLngToContainerPoint(one).distanceTo(map.latLngToContainerPoint(other));

export function chooseTool(name) {
  tool = name;
  press(buttons, (each) => each.dataset.tool === tool);
  map.dragging[tool === "line" ? "disable" : "enable"]();
  abandon();
}

export function abandon() {
  [corners, stroking] = [[], false];
  sketch.setLatLngs([]);
  changed();
}

export function finish() {
  if (corners.length >= (tool === "area" ? 3 : 2)) drawn(tool, corners.map(pixel));
  abandon();
}

function clicked({ latlng }) {
  if (tool === "point") return drawn(tool, [pixel(latlng)]);
  if (tool !== "area") return;
  const closes = corners.length && [corners[0], corners.at(-1)].some((each) => distance(each, latlng) < NEAR);
  if (closes && corners.length > 2) return finish();
  if (!closes) corners.push(latlng);
  changed();
}

export function startDrawing(onDrawn, onChange) {
  [drawn, changed] = [onDrawn, onChange];
  for (const each of buttons) each.onclick = () => (chooseTool(each.dataset.tool), $("#map").focus());
  // The second click of a double click finishes an area, and is no second point.
  map.on("click", (event) => (tool === "point" && event.originalEvent.detail > 1) || clicked(event));
  map.on("mousedown", ({ latlng, originalEvent }) => {
    if (tool === "line" && originalEvent.button === 0) [corners, stroking] = [[latlng], true];
  });
  $("#map").addEventListener("mousemove", (event) => {
    const here = map.mouseEventToLatLng(event);
    if (stroking && distance(corners.at(-1), here) >= STEP) corners.push(here);
    if (isDrawing()) sketch.setLatLngs([...corners, here, ...(tool === "area" ? [corners[0]] : [])]);
  });
  document.addEventListener("mouseup", () => stroking && finish());
}
