// The full-window viewer, which steps through the files of a list of faces.

import { getJson } from "./api.js";
import { closeDialogs } from "./dialogs.js";
import { createAlert, createElement, createIconButton, setChildren } from "./dom.js";
import { ROW_FORMATS, showDownloadDialog, SUBTITLE_FORMATS, TIMELINE_FORMATS } from "./downloads.js";
import { formatCaptureDate, formatSentence, getBaseName } from "./format.js";
import { TOP_K } from "./likely-people.js";
import { MediaPanel } from "./media-panel.js";
import { moveNotices } from "./notices.js";

const MAX_IMAGE_SIDE = 8192;
const PAN_PIXELS = 80;

const fetchFileFaces = (fileId) => getJson(`kept/${fileId}/faces`, { top_k: TOP_K });

// The viewer has a history entry, so that Back closes it. Closing it otherwise leaves the entry, because history.back() is
// asynchronous and would revert the next navigation. The next viewer reuses that entry, and Back skips it.
let entryUrl = history.state?.isViewer ? location.href : null;
addEventListener("popstate", ({ state }) => {
  const hasLeftEntry = entryUrl === location.href && !state?.isViewer;
  entryUrl = state?.isViewer ? location.href : null;
  if (document.querySelector(".viewer")) closeDialogs();
  else if (hasLeftEntry) history.back();
});

/** Each item has the `file` name to show, and a `face_id`, a `file_id` or both. `initialId` is the first of those that it has. */
export function openViewer(items, initialId) {
  if (document.querySelector(".viewer")) return;
  if (!history.state?.isViewer) history.pushState({ isViewer: true }, "");
  entryUrl = location.href;
  const [title, position, body] = [createElement("h2.name", { id: "viewer-title" }, "Loading"), createElement("span.muted"), createElement("div.body")];
  const caption = createElement("p.name.muted");
  const stepButtons = [createIconButton("back", "Previous", () => showItem(index - 1)), createIconButton("forward", "Next", () => showItem(index + 1))];
  const dialog = createElement("dialog.viewer", { "aria-labelledby": "viewer-title", tabindex: -1, onkeydown: handleKey, onclose },
    createElement("header", {}, createElement("hgroup", {}, title, caption), items.length > 1 && [position, ...stepButtons],
      createIconButton("download", "Download", downloadResults), createIconButton("close", "Close", () => dialog.close())),
    body);
  let [index, file, panel] = [-1, null, null];

  async function showItem(nextIndex) {
    if (nextIndex < 0 || nextIndex >= items.length) return;
    index = nextIndex;
    setChildren(position, `${index + 1} of ${items.length.toLocaleString()}`);
    try {
      const item = items[index];
      const fileId = item.file_id ?? (await getJson(`faces/${item.face_id}`)).file_id;
      const [media, faces] = await Promise.all([getJson(`kept/${fileId}/media`), fetchFileFaces(fileId)]);
      const isVideo = media.is_video || faces.some((face) => face.track !== null && !face.is_live);
      const nextPanel = new MediaPanel({ fileId, isVideo, isZoomable: true, isTaggable: media.has_original, maxSide: MAX_IMAGE_SIDE });
      await nextPanel.setFaces(faces);
      if (index !== nextIndex || !dialog.open) return;
      panel?.close();
      [file, panel] = [{ ...item, ...media, file_id: fileId }, nextPanel];
      title.title = file.file ?? "";
      setChildren(title, getBaseName(file.file) || "Untitled");
      const directoryName = file.has_original && file.file?.split(/[\\/]/).at(-2);
      caption.textContent = [formatCaptureDate(faces[0] ?? item), directoryName].filter(Boolean).join(", ");
      setChildren(body, panel.node);
      panel.revealFace(item.face_id, item.time);
      panel.start();
    } catch (error) {
      panel?.close();
      file = panel = null;
      setChildren(body, createAlert(formatSentence(error.message)));
    }
    if (!dialog.contains(document.activeElement)) dialog.focus();
  }

  async function refreshFaces() {
    await panel?.setFaces(await fetchFileFaces(file.file_id));
  }

  function downloadResults() {
    if (!file) return;
    const formats = { ...ROW_FORMATS, ...(panel.player && SUBTITLE_FORMATS), ...(panel.player && file.has_original && TIMELINE_FORMATS) };
    showDownloadDialog(`files/${file.file_id}`, {}, getBaseName(file.file).replace(/\.\w+$/, "") || "faces", formats);
  }

  function handleKey(event) {
    if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
    const stage = panel?.stage;
    const move = (x, y) => (stage?.isZoomed ? stage.panBy(PAN_PIXELS * x, PAN_PIXELS * y) : x && showItem(index + x));
    const handler = {
      ArrowLeft: () => move(-1, 0), ArrowRight: () => move(1, 0), ArrowUp: () => move(0, -1), ArrowDown: () => move(0, 1),
      "+": () => stage?.zoomBy(2), "=": () => stage?.zoomBy(2), "-": () => stage?.zoomBy(0.5), 0: () => stage?.zoomBy(0),
      f: () => panel?.toggleFullScreen(), k: () => panel?.player?.togglePlayback(), t: () => panel?.tagger?.start(true),
      Escape: panel?.tagger?.isActive && (() => panel.tagger.stop()),
    }[event.key];
    if (!handler) return;
    event.preventDefault();
    handler();
  }

  function onclose() {
    removeEventListener("refresh", refreshFaces);
    panel?.close();
    moveNotices(document.body);
    dialog.remove();
  }

  addEventListener("refresh", refreshFaces);
  document.body.append(dialog);
  dialog.showModal();
  dialog.focus();
  moveNotices(dialog);
  showItem(items.findIndex((item) => (item.face_id ?? item.file_id) === initialId));
}
