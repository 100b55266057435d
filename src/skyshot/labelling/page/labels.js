// The labels on the scene, which can be selected and dragged.

import { colourOf } from "panel";
import { edit, onState, state } from "session";
import { map, pixel } from "view";

// A press that moves less than this many screen pixels is a click.
const LEAST_DRAG = 4;
const layers = new Map();
let selected = null;
let changed, isPickable, isMovable;

export const selection = () => state.labels.find((each) => each.key === selected);
export const middleOf = (key) => layers.get(key)?.getBounds().getCenter();

export function select(key) {
  selected = key;
  restyle();
  changed();
}

function restyle() {
  for (const { key, label, shape } of state.labels) {
    const colour = colourOf(label);
    const isSelected = key === selected;
    const style = shape.includes("Point")
      ? { color: "#fff", fillOpacity: label ? 1 : 0, radius: isSelected ? 9 : label ? 5.5 : 3, weight: isSelected ? 4 : 2 }
      : { color: isSelected || shape.includes("Polygon") ? "#fff" : colour, fillOpacity: 0.6, weight: shape.includes("Line") ? 5 : isSelected ? 4 : 2 };
    layers.get(key).setStyle({ fillColor: colour, ...style });
  }
}

function add({ key, shape }) {
  const layer = L.geoJSON(JSON.parse(shape), { pointToLayer: (_, where) => L.circleMarker(where) });
  layer.on("mousedown", (event) => isPickable() && isMovable() && event.originalEvent.button === 0 && grab(key, layer, event));
  layer.on("click", (event) => {
    if (!isPickable()) return;
    L.DomEvent.stopPropagation(event);
    select(key === selected ? null : key);
  });
  layers.set(key, layer.addTo(map));
  // Points stay within reach, whatever is drawn around them later.
  if (!shape.includes("Point")) layer.bringToBack();
}

/** A point is dragged at once. A line or an area must be selected first, or the view could not be panned. */
function grab(key, layer, down) {
  const parts = [];
  const collect = (each) => (each.eachLayer ? each.eachLayer(collect) : parts.push(each));
  collect(layer);
  if (key !== selected && !parts[0].getLatLng) return;
  const origins = parts.map((each) => each.getLatLng?.() ?? each.getLatLngs());
  const start = parts.length === 1 && parts[0].getLatLng ? origins[0] : down.latlng;
  let [across, along] = [0, 0];
  const shifted = (each) => (Array.isArray(each) ? each.map(shifted) : L.latLng(each.lat + along, each.lng + across));
  const draw = () => parts.forEach((each, at) => (each.setLatLng ?? each.setLatLngs).call(each, shifted(origins[at])));
  const follow = (event) => {
    const now = map.mouseEventToContainerPoint(event);
    if (!across && !along && now.distanceTo(map.mouseEventToContainerPoint(down.originalEvent)) < LEAST_DRAG) return;
    const [here, there] = [event, down.originalEvent].map((each) => map.mouseEventToLatLng(each));
    [across, along] = [here.lng - there.lng, here.lat - there.lat];
    draw();
  };
  const drop = async () => {
    document.removeEventListener("mousemove", follow);
    map.dragging.enable();
    if (!across && !along) return;
    // The click that ends a drag must not label the place.
    const swallow = (event) => event.stopPropagation();
    document.addEventListener("click", swallow, true);
    setTimeout(() => document.removeEventListener("click", swallow, true));
    await edit("move", { key, start: pixel(start), end: pixel(shifted(start)) });
    [across, along] = [0, 0];
    draw();
  };
  map.dragging.disable();
  document.addEventListener("mousemove", follow);
  document.addEventListener("mouseup", drop, { once: true });
}

export function startLabels(onSelect, pickable, movable) {
  [changed, isPickable, isMovable] = [onSelect, pickable, movable];
  onState((before) => {
    if (before.version === state.version) return;
    const keys = new Set(state.labels.map((each) => each.key));
    for (const [key, layer] of layers) if (!keys.has(key)) layers.delete(key) && layer.remove();
    for (const each of state.labels) if (!layers.has(each.key)) add(each);
    restyle();
  });
}
