// Downloads of results in the formats of the command.

import { buildPath } from "./api.js";
import { showChoiceDialog } from "./dialogs.js";
import { createElement, createIcon } from "./dom.js";
import { fetchBlob } from "./images.js";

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
