// The page for a scene: what a click or a key means at each moment, and the line that says so.

import { $, button, element, kbd, onKeys, swatch } from "dom";
import { abandon, chooseTool, finish, isDrawing, startDrawing, tool } from "drawing";
import { middleOf, select, selection, startLabels } from "labels";
import { startOverlay, toggleDoubt, toggleHidden } from "overlay";
import { answers, colourOf, offerOutput, showChosen, startPanel } from "panel";
import * as asking from "questions";
import { search, startSearch } from "search";
import { about, edit, listen, onState, showError, state } from "session";
import { flyTo, map, pixel } from "view";

const HINTS = { point: "Click to label", line: "Drag a line along", area: "Click the corners of an area of" };
let chosen, prompted;
let blind = about.sample;

function choose(label) {
  if (asking.question) return asking.answer(label);
  if (selection()) return edit("relabel", { key: selection().key, label }).then(() => select(null));
  showChosen((chosen = label));
  showPrompt();
}

function drawn(kind, points) {
  if (selection()) return select(null);
  // A point that the user chose or moved would spoil a random sample.
  if (blind) return;
  if (!chosen) return showError("Add a class first."), $("#class-name").focus();
  edit("add", { label: chosen, points, kind });
}

const remove = () => selection() && edit("delete", { key: selection().key });

const findAlike = () => selection() && search({ like: selection().key });

function visit(key) {
  asking.stopAsking();
  select(key);
  if (selection()) flyTo(middleOf(key));
}

function step(by) {
  const at = state.labels.indexOf(selection());
  if (state.labels.length) visit(state.labels.at((Math.max(at, -1 + (by < 0)) + by) % state.labels.length).key);
}

function ask(next) {
  select(null);
  $("#map").focus();
  asking.startAsking(next);
}

function prompt() {
  const quiet = (words, key, act) => button([words, kbd(key)], act, { className: "quiet" });
  const line = (...parts) => element("p", {}, ...parts);
  if (!state.classes.length) return [line(element("b", {}, "Name the classes that you see."), blind ? "" : " Two names already give a map.")];
  if (asking.question) {
    const words = asking.question.words ?? "Looking for the next place…";
    return [line(words), ...answers(choose), quiet("Skip", "Space", asking.skip), quiet("Stop", "Esc", asking.stopAsking)];
  }
  if (selection()) {
    const words = line(element("b", {}, selection().label || "No label"), blind ? ". Relabel it:" : ". Drag to move it, or relabel it:");
    const alike = blind ? [] : [quiet("Find alike", "F", findAlike)];
    return [words, ...answers(choose), ...alike, quiet("Delete", "Del", remove), quiet("Done", "Esc", () => select(null))];
  }
  if (blind) return [line(asking.blanks().length ? "Press S for the next point." : "Every point has an answer.")];
  if (isDrawing() && tool === "area") return [line("Click the first corner, or press Enter, to finish.")];
  const more = state.classes.length < 2 ? ". Add a second class to get a map." : "";
  return [line(`${HINTS[tool]} `, swatch(colourOf(chosen)), " ", element("b", {}, chosen), more)];
}

function showPrompt() {
  const parts = prompt();
  const markup = parts.map((each) => each.outerHTML).join("");
  // A button that is replaced between the press and the release would miss its click.
  if (markup !== prompted) $("#prompt").replaceChildren(...parts);
  prompted = markup;
  $("#map").classList.toggle("asking", Boolean(asking.question));
}

function showSample() {
  const open = asking.blanks().length;
  $("#sample").hidden = !open && !blind;
  $("#sample-count").textContent = `${state.labels.length - open} of ${state.labels.length}`;
  $("#sample-progress").value = 1 - open / Math.max(1, state.labels.length);
  $("#sample-start").disabled = !open;
}

function reveal() {
  blind = false;
  document.body.classList.remove("blind");
  $("#sample-reveal").hidden = $("#sample-note").hidden = true;
  startOverlay((suspect) => visit(suspect.key));
}

const suggest = () => ask(blind ? asking.samplePoints() : asking.suggestions());

startPanel(choose);
startLabels(showPrompt, () => tool === "point", () => !blind);
startDrawing(drawn, showPrompt);
asking.startQuestions(showPrompt);
startSearch((places) => ask(asking.hits(places)));
offerOutput("#write-map", "Write the whole map", "-map.tif", "write_map");
$("#suggest").onclick = suggest;
$("#sample-start").onclick = () => ask(asking.samplePoints());
$("#sample-reveal").onclick = () => (reveal(), showSample(), showPrompt());

onState((before) => {
  const labels = state.classes.map((each) => each.label);
  const added = before.version && labels.find((label) => !before.classes.some((each) => each.label === label));
  showChosen((chosen = added || (labels.includes(chosen) ? chosen : labels[0])));
  showSample();
  showPrompt();
  if (before.version) return;
  $(labels.length ? "#map" : "#class-name").focus();
  if (blind) suggest();
});

onKeys((key, event) => {
  const onControl = event.target.matches("button, input, a");
  if (key === "escape") return abandon(), select(null), asking.stopAsking();
  if (key === "delete" || key === "backspace") return void remove();
  if (key === "[" || key === "]") return step(key === "]" ? 1 : -1);
  if (key === "s") return suggest();
  if (key === " " && asking.question?.at && !onControl) return asking.skip();
  if (blind) return false;
  if (key === "enter" && !onControl) return isDrawing() ? finish() : drawn("point", [pixel(map.getCenter())]);
  if (key === "f") return void findAlike();
  if (key === "h") return toggleHidden();
  if (key === "d") return toggleDoubt();
  const named = Object.keys(HINTS).find((each) => each[0] === key);
  return named ? chooseTool(named) : false;
});
// The crosshair shows where Enter will label, to those who pan by keys.
$("#map").addEventListener("keydown", (event) => event.key.startsWith("Arrow") && document.body.classList.add("keyed"));
$("#map").addEventListener("mousedown", () => document.body.classList.remove("keyed"));

if (blind) document.body.classList.add("blind");
else reveal();
listen();
