// The search box. The first search waits for all of the data to be encoded.

import { $, onKeys } from "dom";
import { call, onState, showError, state } from "session";

let found, pending;

/** By a `text`, or by what it is `like`. */
export async function search(query) {
  showError("");
  try {
    const { hits, job } = await call("find", query);
    if (hits) return found(hits, query);
    pending = { query, job };
    resume();
  } catch (error) {
    showError(error.message);
  }
}

function resume() {
  const { job } = state;
  if (!pending || job?.id !== pending.job || job.status === "running") return;
  const { query } = pending;
  pending = null;
  if (job.status === "done") search(query);
}

export function startSearch(onFound) {
  found = onFound;
  onState(resume);
  $("#search").onsubmit = (event) => {
    event.preventDefault();
    search({ text: $("#search input").value });
  };
  onKeys((key) => key === "/" && $("#search input").focus());
}
