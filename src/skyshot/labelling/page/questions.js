// Flies from place to place and asks what each is: the model's suggestions, a sample's points, or hits.

import { call, edit, showError, state } from "session";
import { flyTo, map, place } from "view";

const ring = L.marker([0, 0], { icon: L.divIcon({ className: "ring", iconSize: [44, 44] }), interactive: false, keyboard: false });
let changed, source;

/** Null unless questions are being asked. It has no `at` while the next is looked for. */
export let question = null;

const pointAt = (at) => (label) => edit("add", { label, points: [at] });

export function suggestions() {
  const passed = (suggestions.passed ??= []);
  return async () => {
    const found = await call("suggest", { passed });
    if (found.waiting) return "The scene is still being encoded. Try again in a moment.";
    if (!found.place) return state.classes.length < 2 ? "Add two classes first." : "There is no place left to suggest.";
    const [number, ...at] = found.place;
    passed.push(number);
    return { at, words: "What is at the middle of the ring?", answer: pointAt(at) };
  };
}

export const blanks = () => state.labels.filter((each) => !each.label && each.shape.includes('"Point"'));

/** A point that is skipped comes again after the others. */
export function samplePoints() {
  let skipped = [];
  return () => {
    const open = blanks();
    if (open.every((each) => skipped.includes(each.key))) skipped = [];
    const next = open.find((each) => !skipped.includes(each.key));
    if (!next) return null;
    skipped.push(next.key);
    const answer = (label) => edit("relabel", { key: next.key, label });
    return { at: JSON.parse(next.shape).coordinates, words: "What is at the middle of the ring?", answer };
  };
}

export function hits(places) {
  let shown = 0;
  return () => {
    const at = places[shown++];
    return at && { at, words: `Hit ${shown} of ${places.length}. What is at the middle of the ring?`, answer: pointAt(at) };
  };
}

/** `next` gives a question, or nothing at the end, or the reason why there is none. */
export function startAsking(next) {
  source = next;
  return skip();
}

export async function skip() {
  const asked = (question = {});
  changed();
  const next = await Promise.resolve().then(source).catch((error) => error.message);
  if (question !== asked) return;
  if (!next?.at) {
    if (next) showError(next);
    return stopAsking();
  }
  question = next;
  ring.setLatLng(place(next.at)).addTo(map);
  flyTo(place(next.at));
  changed();
}

export async function answer(label) {
  const asked = question;
  if (!asked.at) return;
  const saving = (question = {});
  const saved = await asked.answer(label);
  if (question !== saving) return;
  if (saved) return skip();
  question = asked;
  changed();
}

export function stopAsking() {
  question = null;
  ring.remove();
  changed();
}

export const startQuestions = (onChange) => (changed = onChange);
