// The identification view.

import { serverState } from "./api.js";
import { showConfirmDialog } from "./dialogs.js";
import { createElement, createHeading } from "./dom.js";
import { createDownloadButton } from "./downloads.js";
import { createDropZone } from "./files.js";
import { formatCount, formatDuration } from "./format.js";
import { addFiles, cardList, clearUploads, lostFileNames, refreshJobs } from "./uploads.js";

export async function renderIdentifyView() {
  await refreshJobs();
  const retentionPeriod = formatDuration(serverState.limits.keep_seconds);
  const clearText = `The uploads, their previews and their faces are erased now instead of after ${retentionPeriod}. Indexed directories stay, and so do enrolled people, with the samples that naming a face added: see People. A label stays without its face, and applies if the same file returns.`;
  const heading = createHeading("Identify", `See who is in your photos and videos. Uploads are erased after ${retentionPeriod}.`,
    createElement("a.button", { href: "#review/clusters" }, "Name unknown faces"),
    createDownloadButton("jobs", {}, "uploads"),
    createElement("button", { onclick: () => showConfirmDialog("Clear the uploads?", clearText, "Clear", clearUploads) }, "Clear uploads"));
  heading.classList.add("needs-results");
  return {
    refresh: refreshJobs,
    nodes: [
      heading, lostFileNames.length > 0 && createLostFilesWarning(),
      createDropZone("Add photos or videos", "Drop or choose files: JPEG, HEIC, PNG, MP4, MOV, AVI and more", addFiles), cardList,
    ],
  };
}

function createLostFilesWarning() {
  function onclick() {
    lostFileNames.length = 0;
    warning.remove();
  }
  const warning = createElement("div.warning", { role: "alert" },
    createElement("p", {}, createElement("strong", {}, `${formatCount(lostFileNames.length, "file was", "files were")} not sent before the page was reloaded: `), lostFileNames.join(", ")),
    createElement("button", { onclick }, "Dismiss"));
  return warning;
}
