// The page for a folder of chips: a row of thumbnails for each class, the most doubtful first.

import { $, button, count, element, kbd, onKeys, press, showProgress, swatch } from "dom";
import { answers, colourOf, offerOutput, showReview, startPanel } from "panel";
import { search, startSearch } from "search";
import { about, address, call, edit, latest, listen, onState, showError, state } from "session";

// As in the style sheet: a thumbnail's least side with its gap.
const PITCH = 110;
const ROWS = 2;
const EMPTY = {
  open: "Every chip that has been scored has a label.",
  labelled: "No chip has a label yet.",
  suspects: "No label looks wrong.",
  found: "Every chip that was found has a label.",
};
const selected = new Set();
const more = new Map();
let show = "open";
let shown = [];
let anchor = 0;
let drawnFor, behind, query;

const columns = () => Math.max(1, Math.floor(($("#grid").clientWidth - 34) / PITCH));
const tiles = () => [...document.querySelectorAll(".chip")];

async function fetchGroups() {
  if (show !== "found") return (await call("grid", { show, each: ROWS * columns(), more: Object.fromEntries(more) })).groups;
  const { hits } = await call("find", query);
  const title = query.text ? `Best for “${query.text}”` : "Most like the examples";
  return hits.length ? [{ label: "", title, count: hits.length, chips: hits }] : [];
}

const refresh = latest(async () => {
  const wanted = { fit: state.fit?.version, version: state.version, seen: state.seen };
  try {
    const groups = await fetchGroups();
    // Nothing moves from under a selection.
    behind = selected.size > 0;
    if (!behind) draw(groups), (drawnFor = wanted), ($("#grid").dataset.version = wanted.fit);
  } catch (error) {
    showError(error.message);
  }
});

function draw(groups) {
  const focused = tiles().indexOf(document.activeElement);
  shown = groups.flatMap((group) => group.chips.map((chip) => ({ ...chip, label: group.label })));
  $("#grid").replaceChildren(...(groups.length ? groups.map(section) : [element("p", { className: "empty" }, EMPTY[show])]));
  const target = tiles()[Math.max(0, Math.min(focused, shown.length - 1))];
  if (target) target.tabIndex = 0;
  if (focused >= 0) target?.focus({ preventScroll: true });
  showSelection();
}

function section(group) {
  const own = shown.filter((each) => each.label === group.label);
  const showMore = () => (more.set(group.label, own.length + 2 * ROWS * columns()), clear(), refresh());
  const heading = element(
    "h3",
    {},
    group.label && swatch(colourOf(group.label)),
    element("span", {}, group.label || group.title || "Not yet classified"),
    element("small", {}, count(group.count, "chip")),
    group.count > own.length && button("Show more", showMore, { className: "quiet" }),
    show === "open" && group.label && button(`Confirm these ${own.length}`, () => save(own, (each) => each.label)),
  );
  return element("section", {}, heading, element("div", { className: "chips" }, ...own.map(tile)));
}

function tile(chip) {
  const caption = chip.looks ? `${chip.looks}?` : chip.confidence ? `${Math.round(100 * chip.confidence)}%` : "";
  const picture = element("img", { loading: "lazy", src: address(`/chips/${chip.chip}`), alt: chip.name });
  const onclick = (event) => pick(shown.indexOf(chip), event.shiftKey);
  return button([picture, caption && element("span", {}, caption)], onclick, { className: "chip", title: chip.name, tabIndex: -1 });
}

function pick(at, run) {
  if (run) for (const each of shown.slice(Math.min(anchor, at), Math.max(anchor, at) + 1)) selected.add(each);
  else if (!selected.delete(shown[at])) selected.add(shown[at]);
  if (!run) anchor = at;
  showSelection();
  if (behind && !selected.size) refresh();
}

function clear() {
  selected.clear();
  showSelection();
  if (behind) refresh();
}

/** The selected chips, or else the one that has the focus. */
const targets = () => (selected.size ? [...selected] : [shown[tiles().indexOf(document.activeElement)]].filter(Boolean));

async function save(chips, labelOf) {
  if (!chips.length) return;
  await edit("set_labels", { chips: chips.map((each) => [each.chip, each.key, labelOf(each)]) });
  selected.clear();
  refresh();
}

const choose = (label) => save(targets(), () => label);
const confirm = () => save(targets().filter((each) => each.label), (each) => each.label);
const findAlike = () => targets().length && search({ like: targets().map((each) => each.chip) });
const unlabel = () => save(targets().filter((each) => each.key), () => null);

function showSelection() {
  tiles().forEach((each, at) => (each.ariaPressed = String(selected.has(shown[at]))));
  const quiet = (words, key, act) => button([words, kbd(key)], act, { className: "quiet" });
  const line = (...parts) => element("p", {}, ...parts);
  let parts = [line("The most doubtful come first. Select chips, and press a class's number.")];
  if (show !== "open") parts = [line("Select chips, and press a class's number.")];
  if (state.classes.length < 2) parts = [line(element("b", {}, "Name two classes or more."), " Names alone already sort the chips.")];
  if (selected.size) {
    const own = [
      [...selected].some((each) => each.label && !each.key) && quiet("Confirm", "Enter", confirm),
      [...selected].some((each) => each.key) && quiet("Unlabel", "Del", unlabel),
      quiet("Find alike", "F", findAlike),
    ].filter(Boolean);
    parts = [line(`${count(selected.size, "chip")} selected`), ...answers(choose), ...own, quiet("Clear", "Esc", clear)];
  }
  $("#prompt").replaceChildren(...parts);
}

/** To the next thumbnail in a direction, across the classes too. */
function moveFocus(key, extend) {
  const all = tiles();
  const from = all.indexOf(document.activeElement);
  let to = Math.max(0, from + ({ arrowleft: -1, arrowright: 1 }[key] ?? 0));
  if (from >= 0 && (key === "arrowup" || key === "arrowdown")) {
    const boxes = all.map((each) => each.getBoundingClientRect());
    const ahead = (box) => (box.top - boxes[from].top) * (key === "arrowup" ? -1 : 1);
    const cost = (box) => (ahead(box) > 1 ? 100 * ahead(box) + Math.abs(box.left - boxes[from].left) : Infinity);
    to = boxes.reduce((best, box, at) => (cost(box) < cost(boxes[best]) ? at : best), from);
  }
  if (!all[to]) return;
  all[to].focus();
  if (extend && !selected.size) anchor = Math.max(0, from);
  if (extend) pick(to, true);
}

function switchTo(which) {
  show = which;
  press(document.querySelectorAll("[data-show]"), (each) => each.dataset.show === show);
  more.clear();
  selected.clear();
  refresh();
}

function showStatus() {
  const { fit, left, ready } = state;
  const isFitting = fit.version !== state.version;
  const words = fit.failure || (!ready ? "Loading the encoder" : isFitting ? "Fitting" : left && "Scoring");
  showProgress($("#status"), words, about.count - left, words === "Scoring" && about.count);
  $("#status progress").hidden = Boolean(fit.failure);
}

startPanel(choose);
startSearch((_, asked) => {
  query = asked;
  $("[data-show=found]").hidden = false;
  $("#search input").blur();
  switchTo("found");
});
offerOutput("#write-table", "Write every chip's class", "-predictions.csv", "write_table");
for (const each of document.querySelectorAll("[data-show]")) each.onclick = () => switchTo(each.dataset.show);

onState((before) => {
  showStatus();
  if (JSON.stringify([state.fit, state.notes]) !== JSON.stringify([before.fit, before.notes])) {
    showReview(state.fit.review, state.notes, () => switchTo("suspects"));
  }
  if (!before.version && !state.classes.length) $("#class-name").focus();
  // While the folder is encoded, the grid is drawn again only each time that the chips seen have doubled.
  const grown = state.seen > drawnFor?.seen && state.seen >= Math.min(2 * drawnFor.seen, about.count);
  const isEdited = state.version !== drawnFor?.version || state.fit.version !== drawnFor.fit;
  if (isEdited || grown) refresh();
});

onKeys((key, event) => {
  const onTile = event.target.matches(".chip");
  if (key.startsWith("arrow")) return moveFocus(key, event.shiftKey);
  if (key === "f") return findAlike();
  if (key === "escape") return clear();
  if (key === "delete" || key === "backspace") return unlabel();
  if (key === "enter" && (onTile || !event.target.matches("button, input"))) return confirm();
  if (key !== "a" || !onTile) return false;
  const { label } = shown[tiles().indexOf(event.target)];
  for (const each of shown) if (each.label === label) selected.add(each);
  return showSelection();
});
listen();
