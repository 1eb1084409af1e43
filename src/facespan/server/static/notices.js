// Messages that are independent of the current view.

import { createElement } from "./dom.js";
import { formatSentence } from "./format.js";

const container = document.querySelector("#notices");
const TOAST_MILLISECONDS = 8000;
const noticesByKey = new Map();

// A narrow layout reserves this height, so that a notice makes no control unreachable.
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--notices-height", `${container.offsetHeight}px`);
  const { top } = container.getBoundingClientRect();
  const bounds = document.activeElement.getBoundingClientRect();
  if (container.offsetHeight && bounds.top < innerHeight && bounds.bottom > top) document.activeElement.scrollIntoView({ block: "nearest" });
}).observe(container);

/** Shows a message until it is hidden, or replaced by another with the same `key`. */
export function showNotice(key, text, { isError = false, action, timeout } = {}) {
  const notice = createElement(isError ? "div.toast.error" : "div.toast", {}, createElement("span", {}, text), action);
  if (noticesByKey.get(key)?.isConnected) noticesByKey.get(key).replaceWith(notice);
  else container.append(notice);
  noticesByKey.set(key, notice);
  if (timeout) setTimeout(() => notice.remove(), timeout);
}

export const hideNotice = (key) => noticesByKey.get(key)?.remove();
export const showToast = (text, action) => showNotice("toast", text, { action, timeout: TOAST_MILLISECONDS });
export const showError = ({ message }, key = "error") => showNotice(key, formatSentence(message), { isError: true, timeout: TOAST_MILLISECONDS });

/** A modal dialog makes the rest of the page inert, so it must adopt the notices. */
export const moveNotices = (parent) => parent.append(container);
