// The redaction view: the list of uploads, and the progress of one until its editor can open.

import { createFormData, getJson, sendRequest, serverState, waitForJob } from "./api.js";
import { requestRefresh } from "./changes.js";
import { showConfirmDialog } from "./dialogs.js";
import { createElement, createEmptyState, createHeading, createIconButton, createProgressBar } from "./dom.js";
import { createDropZone } from "./files.js";
import { formatDuration, formatJobProgress, formatProgress, formatSentence } from "./format.js";
import { createMaskEditor } from "./mask-editor.js";
import { hideNotice, showNotice } from "./notices.js";

export async function renderRedactView(id) {
  if (!id) return renderList(await getJson("redactions"));
  const redaction = await getJson(`redactions/${encodeURIComponent(id)}`);
  if (redaction.state === "done") return { addFiles, ...await createMaskEditor(redaction) };
  const cancelButton = createElement("button", { onclick: () => deleteRedaction(redaction) }, redaction.error ? "Discard" : "Cancel");
  const heading = createHeading(redaction.file, null, cancelButton);
  if (redaction.error) return { addFiles, nodes: [heading, createEmptyState("close", "This file cannot be redacted", formatSentence(redaction.error))] };
  const [status, bar, controller] = [createElement("p.muted"), createProgressBar(), new AbortController()];
  const onProgress = (job) => ([status.textContent, bar.value] = [formatJobProgress("Finding faces", job), job.progress]);
  async function pollProgress() {
    await waitForJob(redaction, `redactions/${redaction.id}`, { signal: controller.signal, onProgress, retries: true }).catch(() => {}); // the next view shows a failure
    if (!controller.signal.aborted) requestRefresh();
  }
  return { addFiles, nodes: [heading, createElement("div.empty", {}, status, bar)], focus: pollProgress, close: () => controller.abort() };
}

function renderList(redactions) {
  const subtitle = `Hide faces in a photo or a video, correct the masks and download the copy. An upload is erased ${formatDuration(serverState.limits.keep_seconds)} after its last use.`;
  const createRow = (redaction) => createElement("li.card", {}, createElement("a.name.text", { href: `#redact/${redaction.id}` }, redaction.file),
    createIconButton("close", `Discard ${redaction.file}`, () =>
      showConfirmDialog("Discard this upload?", "The upload and its masks are erased.", "Discard", () => deleteRedaction(redaction))));
  return {
    addFiles,
    nodes: [createHeading("Redact", subtitle), createElement("ul.redactions", {}, redactions.map(createRow)), createDropZone("Add a photo or a video", "Every face starts hidden", addFiles)],
  };
}

async function deleteRedaction({ id }) {
  await sendRequest("DELETE", `redactions/${id}`);
  if (location.hash === "#redact") requestRefresh();
  else location.hash = "redact";
}

async function addFiles(files) {
  const initialHash = location.hash;
  let redaction;
  try {
    for (const file of files) {
      const onProgress = (fraction) => showNotice("redaction", formatProgress(`Uploading ${file.name}`, fraction));
      redaction = await sendRequest("POST", "redactions", { body: createFormData([file]), onProgress });
    }
  } finally {
    hideNotice("redaction");
    if (redaction && location.hash === initialHash) location.hash = files.length > 1 ? "redact" : `redact/${redaction.id}`;
    if (redaction && initialHash === location.hash) requestRefresh();
  }
}
