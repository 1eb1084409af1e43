// Changes to labels and names: they are sent in order, and each can be undone.

import { sendRequest } from "./api.js";
import { createElement } from "./dom.js";
import { hideNotice, showToast } from "./notices.js";
import { checkEnrolled, loadPeople } from "./people-store.js";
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
export const refreshIfChanged = (hasChanged) => hasChanged && requestRefresh();

/** Whether a change failed because another browser or a command had changed or erased its subject. */
export const isStaleError = ({ status }) => status === 404 || status === 409;

export function refreshIfStale(error) {
  if (isStaleError(error)) {
    error.message = `nothing was changed, because ${error.message}`;
    requestRefresh();
  }
  throw error;
}

function runChange(task) {
  pendingCount += 1;
  return enqueueChange(task).catch(refreshIfStale).finally(() => {
    pendingCount -= 1;
    undoButton.disabled = !undoStack.length;
    dispatchEvent(new Event("gallerychange"));
    if (!pendingCount) loadPeople();
  });
}

/**
 * `apply` makes the change, and resolves to the function that reverts it. `describe` is a text, or returns one afterwards.
 * `apply` can add sentences for the notice to `notes`.
 */
export function commitChange(describe, apply, notes = []) {
  return runChange(async () => {
    const revert = await apply();
    const description = typeof describe === "function" ? describe() : describe;
    undoStack.push({ description, revert });
    showToast([`${description}.`, ...notes].join(" "), createElement("button", { onclick: undoLastChange }, "Undo"));
  });
}

/**
 * Sends labeling requests, each `[path, body]`, as one change. `describe` receives the new labels.
 * `validate` may reject a response, and `proposedNames` must still be enrolled.
 */
export function commitLabels(describe, requests, { validate, proposedNames = [] } = {}) {
  const notes = [];
  const [previous, current] = [new Map(), new Map()]; // by face id, because several requests can label one face
  const revert = () => sendRequest("PUT", "labels", { body: { labels: [...previous.values()], expected: [...current.values()] } });
  return commitChange(() => describe([...current.values()]), async () => {
    await checkEnrolled(proposedNames);
    try {
      for (const [path, body] of requests) {
        const change = await sendRequest("POST", path, { body });
        validate?.(change);
        for (const { name, taken, repeated, refused } of change.enrollments) {
          if (refused.length && !taken.length && !repeated.length) notes.push(`${name} got no sample: ${refused[0].reason}.`);
        }
        for (const labels of change.previous) if (!previous.has(labels.face_id)) previous.set(labels.face_id, labels);
        for (const labels of change.current) current.set(labels.face_id, labels);
      }
    } catch (error) {
      if (previous.size) await revert();
      throw error;
    }
    return revert;
  }, notes);
}

function undoLastChange() {
  return runChange(async () => {
    const change = undoStack.at(-1);
    if (!change) return;
    showToast("Undoing…");
    try {
      await change.revert();
    } catch (error) {
      hideNotice("toast");
      if (isStaleError(error)) undoStack.pop(); // a retry cannot succeed
      throw error;
    }
    undoStack.pop();
    showToast(`Undone: ${change.description}.`);
    requestRefresh();
  });
}

/** After an erasure, or a merge that stays, reverting an earlier change would create the person again. */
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
