// The full-window viewer, which steps through the files of a list of faces.

import { getJson } from "./api.js";
import { createElement, createIconButton, setChildren } from "./dom.js";
import { ROW_FORMATS, showDownloadDialog, SUBTITLE_FORMATS, TIMELINE_FORMATS } from "./downloads.js";
import { formatSentence, getBaseName } from "./format.js";
import { TOP_K } from "./likely-people.js";
import { MediaPanel } from "./media-panel.js";
import { moveNotices } from "./notices.js";

const MAX_IMAGE_SIDE = 8192;
const PAN_PIXELS = 80;

const fetchFileFaces = (fileId) => getJson(`kept/${fileId}/faces`, { top_k: TOP_K });

export function openViewer(faceIds, initialFaceId) {
  if (document.querySelector(".viewer")) return;
  const [title, position, body] = [createElement("h2.name", { id: "viewer-title" }, "Loading"), createElement("span.muted"), createElement("div.body")];
  const stepButtons = [createIconButton("back", "Previous", () => showFace(index - 1)), createIconButton("forward", "Next", () => showFace(index + 1))];
  const dialog = createElement("dialog.viewer", { "aria-labelledby": "viewer-title", tabindex: -1, onkeydown: handleKey, onclose },
    createElement("header", {}, title, faceIds.length > 1 && [position, ...stepButtons],
      createIconButton("download", "Download", downloadResults), createIconButton("close", "Close", () => dialog.close())),
    body);
  let [index, face, panel] = [-1, null, null];

  async function showFace(nextIndex) {
    if (nextIndex < 0 || nextIndex >= faceIds.length) return;
    index = nextIndex;
    setChildren(position, `${index + 1} of ${faceIds.length.toLocaleString()}`);
    try {
      const nextFace = await getJson(`faces/${faceIds[index]}`);
      const nextPanel = new MediaPanel({ fileId: nextFace.file_id, isVideo: nextFace.track !== null, isZoomable: true, maxSide: MAX_IMAGE_SIDE });
      await nextPanel.setFaces(await fetchFileFaces(nextFace.file_id));
      if (index !== nextIndex || !dialog.open) return;
      panel?.close();
      [face, panel] = [nextFace, nextPanel];
      title.title = face.file ?? "";
      setChildren(title, getBaseName(face.file) || "Untitled");
      setChildren(body, panel.node);
      panel.revealFace(face.face_id);
      panel.start();
    } catch (error) {
      panel?.close();
      face = panel = null;
      setChildren(body, createElement("p.error-text", { role: "alert" }, formatSentence(error.message)));
    }
    if (!dialog.contains(document.activeElement)) dialog.focus();
  }

  async function refreshFaces() {
    await panel?.setFaces(await fetchFileFaces(face.file_id));
  }

  function downloadResults() {
    if (!face) return;
    const formats = face.track === null ? ROW_FORMATS : { ...ROW_FORMATS, ...SUBTITLE_FORMATS, ...TIMELINE_FORMATS };
    showDownloadDialog(`files/${face.file_id}`, {}, getBaseName(face.file).replace(/\.\w+$/, "") || "faces", formats);
  }

  function handleKey(event) {
    if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
    const stage = panel?.stage;
    const move = (x, y) => (stage?.isZoomed ? stage.panBy(PAN_PIXELS * x, PAN_PIXELS * y) : x && showFace(index + x));
    const handler = {
      ArrowLeft: () => move(-1, 0), ArrowRight: () => move(1, 0), ArrowUp: () => move(0, -1), ArrowDown: () => move(0, 1),
      "+": () => stage?.zoomBy(2), "=": () => stage?.zoomBy(2), "-": () => stage?.zoomBy(0.5), 0: () => stage?.zoomBy(0),
      f: () => panel?.toggleFullScreen(), k: () => panel?.player?.togglePlayback(),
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
  showFace(faceIds.indexOf(initialFaceId));
}
