// Downloads of results in the formats of the command, and of the server's files.

import { API_URL, buildPath, fetchBlob, sendRequest, serverState } from "./api.js";
import { showChoiceDialog, showDialog } from "./dialogs.js";
import { createElement, createIcon } from "./dom.js";
import { showToast } from "./notices.js";

export const ROW_FORMATS = { csv: "CSV", jsonl: "JSON Lines" };
export const SUBTITLE_FORMATS = { srt: "SRT subtitles", vtt: "WebVTT subtitles" };
export const TIMELINE_FORMATS = { otio: "OpenTimelineIO", edl: "EDL", xml: "Final Cut Pro 7 XML", fcpxml: "Final Cut Pro X XML" };

export function saveBlob(blob, fileName) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function showDownloadDialog(path, query, fileStem, formats = ROW_FORMATS) {
  return showChoiceDialog("Download the results", formats, "Download", async (format) => {
    saveBlob(await fetchBlob(buildPath(`results/${path}`, { ...query, format })), `${fileStem}.${format}`);
  });
}

export function createDownloadButton(...parameters) {
  return createElement("button", { onclick: () => showDownloadDialog(...parameters) }, createIcon("download"), "Download");
}

export const describeRootOption = () => ["Start the server with ", createElement("code", {}, "facespan serve --root DIRECTORY"),
  ". Anyone with the token can then index, download and tag the photos below that directory, and download a backup."];

/** A link sends no token, so the POST sets a short-lived cookie for this URL. */
export async function saveFile(path) {
  await sendRequest("POST", path);
  createElement("a", { href: new URL(path, API_URL), download: "" }).click();
  showToast("The download has started.");
}

export function createOriginalsButton(query) {
  const onclick = () => (serverState.limits.has_roots
    ? saveFile(buildPath("originals", query))
    : showDialog("Downloading photos is switched off", createElement("p.muted", {}, describeRootOption()), createElement("button.primary", { type: "submit" }, "OK"), () => {}));
  return createElement("button", { onclick }, createIcon("download"), "Download photos");
}
