// The server's background work for the mask editor: following a box, and rendering the copy.

import { fetchResponse, getJson, sendRequest } from "./api.js";
import { createElement } from "./dom.js";
import { saveBlob } from "./downloads.js";
import { formatProgress } from "./format.js";
import { hideNotice, showNotice } from "./notices.js";
import { sleep } from "./tasks.js";

const POLL_MILLISECONDS = 250;

/** Resolves to the finished task, or to null once `controller` is aborted, as the notice's button does. */
export async function runTask(redactionPath, route, { body, label, controller }) {
  let task = await sendRequest("POST", `${redactionPath}/${route}`, { body });
  const [path, status] = [`${redactionPath}/tasks/${task.id}`, createElement("span", { "aria-hidden": "true" })];
  showNotice(task.id, label, { action: [status, createElement("button", { onclick: () => controller.abort() }, "Cancel")] });
  try {
    while (task.expires === null && !controller.signal.aborted) {
      status.textContent = task.state === "queued" ? "Waiting" : formatProgress("Running", task.progress);
      await sleep(POLL_MILLISECONDS);
      task = await getJson(path).catch((error) => (error.status ? Promise.reject(error) : task));
    }
  } finally {
    hideNotice(task.id);
  }
  if (controller.signal.aborted) return sendRequest("DELETE", path).then(() => null);
  if (task.error) throw new Error(task.error);
  return { ...task, path };
}

/** Renders again whenever the masks or the style change meanwhile, so that the copy is never stale. Resolves to its moments. */
export async function downloadCopy(masks, getStyle) {
  const [controller, getState] = [new AbortController(), () => JSON.stringify([masks, getStyle()])];
  for (;;) {
    const state = getState();
    await masks.save();
    const task = await runTask(masks.path, `rendering?style=${getStyle()}`, { label: "Rendering the copy", controller });
    if (!task) return [];
    if (state !== getState()) continue;
    const { body, getHeader } = await fetchResponse("GET", `${task.path}/copy`, { type: "blob" });
    if (state !== getState()) continue;
    saveBlob(body, decodeURIComponent(getHeader("Content-Disposition").match(/filename(?:="|\*=utf-8'')([^"]*)/)[1]));
    return task.moments;
  }
}
