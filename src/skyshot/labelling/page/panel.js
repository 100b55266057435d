// What both pages have around their middle: the classes, the accuracy, the dialogs and the jobs.

import { $, button, count, element, kbd, onKeys, showProgress, swatch } from "dom";
import { about, call, edit, onState, showError, state } from "session";

const KEYS = [..."1234567890"];
let choose, chosen, listed, dismissed;
let figures = new Map();

export const colourOf = (label) => state.classes.find((each) => each.label === label)?.colour ?? "#ffffff";

/** A label that is only a code comes with its name. */
const titleOf = ({ label, name }) => (name ? `${label} (${name})` : label);

/** A button for each class, to answer with. */
export const answers = (onAnswer) =>
  state.classes.map((each, at) =>
    button([kbd(KEYS[at]), swatch(each.colour), titleOf(each)], () => onAnswer(each.label), { className: "answer" }),
  );

export function showChosen(label) {
  chosen = label;
  showClasses();
}

/** Some words beside each class, by its label. */
export function showFigures(note, byLabel) {
  $("#classes-note").textContent = note;
  figures = new Map(byLabel);
  showClasses();
}

function showClasses() {
  const rows = $("#classes").children;
  // The rows are built only when they must be, which would take the focus from them.
  const wanted = JSON.stringify(state.classes.map((each) => [titleOf(each), each.colour]));
  if (wanted !== listed) $("#classes").replaceChildren(...state.classes.map(classRow));
  listed = wanted;
  state.classes.forEach((each, at) => {
    rows[at].classList.toggle("chosen", each.label === chosen);
    rows[at].querySelector(".name").ariaPressed = String(each.label === chosen);
    rows[at].querySelector("small").textContent = each.count ? count(each.count, "label") : "no labels";
    rows[at].querySelector(".figure").textContent = figures.get(each.label) ?? "";
  });
}

function classRow({ label, name, colour }, at) {
  const onchange = (event) => edit("recolour_class", { label, colour: event.target.value });
  const rename = () =>
    ask(`Rename ${label}`, "Its labels are renamed too.", label, "Rename", (to) => call("rename_class", { label, to }));
  return element(
    "li",
    {},
    element("input", { type: "color", value: colour, ariaLabel: `Colour of ${label}`, onchange }),
    button([element("span", { title: label }, titleOf({ label, name })), element("small")], () => choose(label), { className: "name" }),
    element("span", { className: "figure" }),
    element(
      "span",
      { className: "actions" },
      button("✎", rename, { title: "Rename", ariaLabel: `Rename ${label}` }),
      button("✕", () => deleteClass(label), { title: "Delete", ariaLabel: `Delete ${label}` }),
    ),
    kbd(KEYS[at]),
  );
}

function deleteClass(label) {
  const labels = state.classes.find((each) => each.label === label).count;
  if (!labels) return edit("delete_class", { label });
  const note = `It has ${count(labels, "label")}, which will go too. Undo brings them back.`;
  return ask(`Delete ${label}?`, note, null, "Delete", () => call("delete_class", { label }));
}

/** A dialog that stays open, with the reason, until `act` succeeds. A `value` of null asks for no text. */
function ask(title, note, value, verb, act) {
  const dialog = $("#ask");
  const [input, submit, warning] = ["input", ".primary", ".warning"].map((each) => dialog.querySelector(each));
  let overwrite;
  input.oninput = () => ([overwrite, submit.textContent, warning.textContent] = [false, verb, ""]);
  input.oninput();
  Object.assign(input, { value, hidden: value === null });
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector(".note").textContent = note;
  dialog.querySelector("[type=button]").onclick = () => dialog.close();
  dialog.querySelector("form").onsubmit = async (event) => {
    event.preventDefault();
    try {
      await act(input.value.trim(), overwrite);
      dialog.close();
    } catch (error) {
      warning.textContent = error.message;
      if (error.exists) [overwrite, submit.textContent] = [true, "Replace"];
    }
  };
  dialog.showModal();
  input.select();
}

export function offerOutput(selector, title, ending, action) {
  $(selector).onclick = () =>
    ask(title, `It is written to ${about.folder}.`, about.stem + ending, "Write", (name, overwrite) =>
      call(action, { name, overwrite }),
    );
}

export function showReview(review, notes, onSuspect) {
  const known = review && review.accuracy !== null;
  $("#accuracy").textContent = known ? `${Math.round(review.accuracy)}%` : "";
  $("#accuracy-note").textContent = known
    ? `Of ${count(review.judged, "label")}, each judged by the others. Labels in doubtful places lower it.`
    : "Shown once a class has two independent labels.";
  $("#notes").textContent = notes.join(" ");
  const suspects = review?.suspects ?? [];
  const row = (each) => {
    const words = [swatch(colourOf(each.label)), element("span", {}, `${each.label} looks like ${each.looks}`)];
    return element("li", {}, button(words, () => onSuspect(each)));
  };
  const title = suspects.length && element("li", { className: "note warning" }, `${count(suspects.length, "label")} to look at again`);
  $("#suspects").replaceChildren(...[title, ...suspects.slice(0, 20).map(row)].filter(Boolean));
}

function showJob() {
  const { job } = state;
  const running = job?.status === "running";
  if (running) dismissed = null;
  const shown = job && JSON.stringify(job) !== dismissed;
  showProgress($("#job"), shown && (running ? job.title : job.message), job?.done, running && job.total);
  $("#job").classList.toggle("bad", job?.status === "failed");
  $("#job progress").hidden = !running;
  $("#job button").textContent = running ? "Cancel" : "Dismiss";
  $("#job button").onclick = running ? () => edit("cancel") : () => ((dismissed = JSON.stringify(job)), showJob());
}

/** `onChoose` is given a class's label when its row or its key is pressed. */
export function startPanel(onChoose) {
  choose = onChoose;
  onState(() => {
    showClasses();
    showJob();
    $("#undo").disabled = !state.undo;
    $("#redo").disabled = !state.redo;
  });
  $("#new-class").onsubmit = async (event) => {
    event.preventDefault();
    const input = $("#class-name");
    const label = input.value;
    input.value = "";
    if (label.trim() && !(await edit("add_class", { label }))) input.value ||= label;
  };
  $("#undo").onclick = () => edit("undo");
  $("#redo").onclick = () => edit("redo");
  $("#error button").onclick = () => showError("");
  $("#show-keys").onclick = () => $("#keys").showModal();
  offerOutput("#save-model", "Save the model", ".safetensors", "save_model");
  onKeys((key, event) => {
    // By their place too, since some keyboards have other signs on the number keys.
    const digit = key.startsWith("ctrl+") || event.shiftKey ? key : event.code.replace("Digit", "");
    const numbered = state.classes[KEYS.indexOf(KEYS.includes(key) ? key : digit)];
    if (numbered) return event.repeat || choose(numbered.label);
    if (key === "ctrl+z") return edit(event.shiftKey ? "redo" : "undo");
    if (key === "ctrl+y") return edit("redo");
    if (key === "n") return $("#class-name").focus();
    if (key === "?") return $("#keys").showModal();
    return false;
  });
}
