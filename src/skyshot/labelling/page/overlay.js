// The model's map of the view, asked for again after each edit and each move.

import { $, press, showProgress } from "dom";
import { showFigures, showReview } from "panel";
import { call, latest, onState, state } from "session";
import { inView, map, picture, place } from "view";

map.createPane("model").style.zIndex = 300;
let layer, onSuspect, loaded;
let mode = "classes";
let hidden = false;
let enabled = false;

function status(words, done, total, busy = true) {
  showProgress($("#status"), words, done, total);
  $("#status progress").hidden = !busy;
}

function showLoading() {
  const { loading } = state;
  if (!enabled || !loading) return;
  if (loading.status === "running") status(loading.title, loading.done, loading.total);
  if (loading.status === "failed") status(`There is no map. ${loading.message}`, 0, 0, false);
}

const refresh = latest(async () => {
  if (!enabled) return;
  const slow = setTimeout(() => $("#status").hidden && status("Updating the map"), 600);
  try {
    const answer = await call("view", { ...inView(), doubt: mode === "doubt" });
    if (answer.waiting) return showLoading();
    showReview(answer.review, answer.notes, onSuspect);
    if (answer.encoding) {
      status("Encoding the view", ...answer.encoding);
      return void refresh();
    }
    await draw(answer.map);
    status(answer.map?.whole === false && "Only the middle is mapped. Zoom in, or pan.", 0, 0, false);
    $("#map").dataset.version = answer.version;
  } catch (error) {
    await draw(null);
    status(`There is no map. ${error.message}`, 0, 0, false);
  } finally {
    clearTimeout(slow);
  }
});

async function draw(painted) {
  let next = null;
  if (painted) {
    const [left, top, width, height] = painted.window;
    const image = Object.assign(new Image(), { src: painted.image });
    await image.decode(); // The old map stays until the new one can be shown.
    next = L.imageOverlay(image, [place([left, top]), place([left + width, top + height])], { pane: "model" });
    next.addTo(map);
  }
  layer?.remove();
  layer = next;
  const hectares = (share) => (share * painted.hectares).toLocaleString("en", { maximumSignificantDigits: 3 });
  const figure = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%${painted.hectares ? `\n${hectares(share)} ha` : ""}`;
  showFigures(painted ? "area in view" : "", painted?.shares.map(([label, share]) => [label, figure(share)]));
}

function restyle() {
  const opacity = $("#opacity").value / 100;
  // The doubt is clear wherever the model is sure, so it can bear more.
  map.getPane("model").style.opacity = hidden ? 0 : mode === "doubt" ? Math.sqrt(opacity) : opacity;
  const pressed = `show-${hidden ? "nothing" : mode}`;
  press(document.querySelectorAll("[id^=show-][aria-pressed]"), (each) => each.id === pressed);
}

function show(wanted) {
  const isNew = wanted !== mode;
  [mode, hidden] = [wanted, false];
  restyle();
  if (isNew) refresh();
}

export const toggleDoubt = () => show(mode === "doubt" && !hidden ? "classes" : "doubt");

export function toggleHidden() {
  hidden = !hidden;
  restyle();
}

// The encoder takes every core, so it waits for the first picture.
const shown = new Promise((resolve) => picture.once("load", resolve));

export async function startOverlay(suspectChosen) {
  onSuspect = suspectChosen;
  $("#show-classes").onclick = () => show("classes");
  $("#show-doubt").onclick = () => show("doubt");
  $("#show-nothing").onclick = toggleHidden;
  $("#opacity").oninput = restyle;
  restyle();
  showReview(null, [], onSuspect);
  await shown;
  enabled = true;
  map.on("moveend", refresh);
  onState((before) => {
    showLoading();
    const isReady = state.loading?.status === "done";
    if (state.version !== before.version || isReady !== loaded) refresh();
    loaded = isReady;
  });
  refresh();
}
