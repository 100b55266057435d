// Talks to the server. The page shows only what the server has read back from the disk.

import { $ } from "dom";

export const about = JSON.parse($("#about").textContent);
export let state = { revision: -1, version: 0, classes: [], labels: [] };

const token = new URLSearchParams(location.search).get("token");
const tab = crypto.randomUUID();
const listeners = [];
const LOST = "The connection to skyshot is lost.";

export const address = (path, query = []) => `${path}?${new URLSearchParams([["token", token], ...query])}`;
export const onState = (listener) => listeners.push(listener);

async function request(path, query, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response, content;
  try {
    response = await fetch(address(path, [["tab", tab], ["version", state.version], ...query]), post);
    content = await response.json();
  } catch {
    throw new Error(LOST);
  }
  if (!response.ok) throw Object.assign(new Error(content.error), content);
  return content;
}

function take(news) {
  if (news.revision < state.revision) return;
  const before = state;
  state = { ...state, ...news };
  showProblem(state.problem);
  for (const listener of listeners) listener(before);
}

function showProblem(problem) {
  Object.assign($("#problem"), { hidden: !problem, textContent: problem });
  $("#saved").textContent = problem ? "Cannot save" : `Saved in ${about.file}`;
  $("#saved").className = problem ? "unsaved" : "";
}

export function showError(message) {
  $("#error").hidden = !message;
  $("#error span").textContent = message;
}

export async function call(action, body = {}) {
  const content = await request(`/do/${action}`, [], body);
  if (content.state) take(content.state);
  return content;
}

let edits = Promise.resolve();

/** Edits reach the server in the order in which they were made. Resolves to whether this one was saved. */
export function edit(action, body) {
  edits = edits.then(() => call(action, body)).then(
    () => (showError(""), true),
    (error) => (showError(`Not saved. ${error.message}`), false),
  );
  return edits;
}

export async function listen() {
  for (let revision = -1; ; ) {
    try {
      const news = await request("/state", [["revision", revision]]);
      revision = news.revision;
      take(news);
      await pause(100);
    } catch (error) {
      showProblem(`${error.message} Your edits so far are on disk. If skyshot has stopped, run it again.`);
      revision = -1;
      await pause(1000);
    }
  }
}

/** Runs one at a time. Calls that come meanwhile make it run once more. */
export function latest(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
