// Changes to labels and names: they are sent in order, and each can be undone.

import { sendRequest } from "./api.js";
import { createElement } from "./dom.js";
import { hideNotice, showToast } from "./notices.js";
import { loadPeople } from "./people-store.js";
import { createTaskQueue } from "./tasks.js";

const enqueueChange = createTaskQueue();
const undoButton = document.querySelector("#undo");
const undoStack = [];
let pendingCount = 0;

export const hasPendingChanges = () => pendingCount > 0;

/** Resolves when the earlier changes are complete, so that a query does not return stale data. */
export const waitForChanges = () => enqueueChange(() => {});

/** Asks the current view, and the viewer if it is open, to load their data again. */
export const requestRefresh = () => dispatchEvent(new Event("refresh"));

function runChange(task) {
  pendingCount += 1;
  return enqueueChange(task).finally(() => {
    pendingCount -= 1;
    undoButton.disabled = !undoStack.length;
    dispatchEvent(new Event("gallerychange"));
    if (!pendingCount) loadPeople();
  });
}

/** `apply` makes the change, and resolves to the function that reverts it. */
export function commitChange(description, apply) {
  return runChange(async () => {
    undoStack.push({ description, revert: await apply() });
    showToast(`${description}.`, createElement("button", { onclick: undoLastChange }, "Undo"));
  });
}

/** Sends labeling requests, each `[path, body]`, as one change. `validate` may reject a response. */
export function commitLabels(description, requests, validate) {
  return commitChange(description, async () => {
    const labels = [];
    const revert = () => sendRequest("PUT", "labels", { body: { labels } });
    try {
      for (const [path, body] of requests) {
        const change = await sendRequest("POST", path, { body });
        validate?.(change);
        labels.push(...change.previous);
      }
    } catch (error) {
      if (labels.length) await revert();
      throw error;
    }
    return revert;
  });
}

export function undoLastChange() {
  return runChange(async () => {
    const change = undoStack.at(-1);
    if (!change) return;
    showToast("Undoing…");
    try {
      await change.revert();
    } catch (error) {
      hideNotice("toast");
      if (error.status === 404) undoStack.pop(); // its faces are gone, so a retry cannot succeed
      throw error;
    }
    undoStack.pop();
    showToast(`Undone: ${change.description}.`);
    requestRefresh();
  });
}

/** After a merge or an erasure, reverting an earlier change would create the person again. */
export function clearUndoHistory() {
  undoStack.length = 0;
  undoButton.disabled = true;
  hideNotice("toast");
  dispatchEvent(new Event("gallerychange"));
}

undoButton.addEventListener("click", undoLastChange);
addEventListener("keydown", (event) => {
  const isEditing = event.target.matches("input") && event.target.type !== "range" && event.target.value;
  if (event.key !== "z" || !(event.ctrlKey || event.metaKey) || isEditing || event.target.closest("dialog form")) return;
  event.preventDefault();
  undoLastChange();
});
