// Builds elements. Text is only ever added as text, so no name can become markup.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const button = (text, onclick, properties = {}) =>
  element("button", { type: "button", onclick, ...properties }, ...[text].flat());

export const kbd = (key) => key && element("kbd", {}, key);

export function swatch(colour) {
  const made = element("i", { className: "swatch" });
  made.style.background = colour;
  return made;
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** Shows words and a bar in a box. Without a total, the bar only shows that work goes on. */
export function showProgress(box, words, done, total) {
  box.hidden = !words;
  const numbers = total ? ` ${done.toLocaleString("en")} of ${total.toLocaleString("en")}` : "";
  box.querySelector("span").textContent = words ? words + numbers : "";
  const bar = box.querySelector("progress");
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
}

export function press(buttons, isPressed) {
  for (const each of buttons) each.ariaPressed = String(isPressed(each));
}

/** A handler that returns false leaves the key to the browser. */
export function onKeys(handler) {
  document.addEventListener("keydown", (event) => {
    const typing = event.target.matches("input:not([type=range], [type=color]), select");
    if (typing && event.key === "Escape") event.target.blur();
    if (typing || event.altKey || event.defaultPrevented || $("dialog[open]")) return;
    const key = (event.ctrlKey || event.metaKey ? "ctrl+" : "") + event.key.toLowerCase();
    if (handler(key, event) !== false) event.preventDefault();
  });
}
