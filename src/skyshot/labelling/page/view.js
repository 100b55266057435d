// The map widget with the scene's picture. Its latitude is the row, and its longitude the column.

import { $ } from "dom";
import { about, address } from "session";

// A larger scene opens on its middle, where the picture and the map come at once.
const MOST_PIXELS_AT_FIRST = 6_400_000;

export const place = ([column, row]) => L.latLng(row, column);
export const pixel = ({ lat, lng }) => [lng, lat];

// Leaflet takes the key 6 for a minus.
L.Map.Keyboard.prototype.keyCodes.zoomOut = [189, 109, 173];

const whole = L.latLngBounds(place([0, 0]), place([about.width, about.height]));
export const map = L.map("map", {
  crs: L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) }),
  minZoom: Math.min(0, Math.floor(Math.log2(400 / Math.max(about.width, about.height)))),
  maxZoom: 5,
  zoomSnap: 0.25,
  renderer: L.canvas({ tolerance: 3 }),
  attributionControl: false,
  doubleClickZoom: false,
  boxZoom: false,
  zoomControl: false,
});
L.control.zoom({ position: "topright" }).addTo(map);
if (about.width * about.height <= MOST_PIXELS_AT_FIRST) map.fitBounds(whole);
else map.setView(whole.getCenter(), 0);

const template = (bands) => address("/tiles/{level}/{x}/{y}", bands.map((band) => ["band", band]));
export const picture = L.tileLayer(template([]), {
  level: ({ z }) => -z,
  tileSize: about.tile,
  bounds: whole,
  minZoom: map.getMinZoom(),
  maxNativeZoom: 0,
  updateWhenZooming: false,
}).addTo(map);

$("#bands")?.addEventListener("change", () => {
  const bands = [...document.querySelectorAll("#bands select")].map((each) => Number(each.value));
  picture.setUrl(template(String(bands) === String(about.shown) ? [] : bands));
});
const sharpen = () => $("#map").classList.toggle("magnified", map.getZoom() >= 2);
map.on("zoomend", sharpen);
sharpen();

export function inView() {
  const bounds = map.getBounds();
  const [left, top] = pixel(bounds.getSouthWest()).map(Math.floor);
  const [right, bottom] = pixel(bounds.getNorthEast()).map(Math.ceil);
  return { left, top, right, bottom };
}

/** Brings a place to the middle, near enough to tell what it is. */
export function flyTo(target) {
  const animate = !matchMedia("(prefers-reduced-motion)").matches;
  map.flyTo(target, Math.max(map.getZoom(), 1), { duration: 0.4, animate });
}
