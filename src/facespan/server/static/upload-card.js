// The card of one upload: its progress, then its identification results.

import { createElement, createIconButton, createProgressBar, runWhenVisible, setChildren, setProgress } from "./dom.js";
import { formatCount, formatProgress, formatSentence } from "./format.js";
import { MediaPanel } from "./media-panel.js";
import { openViewer } from "./viewer.js";

const MAX_IMAGE_SIDE = 1280;

export class UploadCard {
  #summary = createElement("span.muted");
  #progressBar = createProgressBar();
  #body = createElement("div.body");
  #openButton;
  #panel = null;
  #file; // as an item of the viewer
  #renderedState = null;

  constructor(fileName, onDismiss) {
    this.#openButton = createIconButton("open", `Open ${fileName}`, () => this.#openViewer(this.#file.face_id));
    this.#openButton.hidden = true;
    this.node = createElement("article.card.result", {},
      createElement("header", {}, createElement("h2.name", { title: fileName }, fileName), this.#summary, this.#openButton, createIconButton("close", `Erase ${fileName}`, onDismiss)),
      this.#body);
    this.showProgress("Waiting");
  }

  showProgress(label, fraction) {
    setChildren(this.#summary, formatProgress(label, fraction));
    setProgress(this.#progressBar, fraction);
    if (this.#progressBar.parentNode !== this.#body) setChildren(this.#body, this.#progressBar);
  }

  showError(message, onRetry) {
    setChildren(this.#summary);
    setChildren(this.#body, createElement("div.failure", {},
      createElement("p.error-text", {}, formatSentence(message)), onRetry && createElement("button", { onclick: onRetry }, "Try again")));
  }

  async update(job) {
    if (job.expires === null) return this.showProgress(job.state === "queued" ? "Waiting" : "Reading", job.progress);
    const rows = job.sightings.filter((row) => row.box);
    const [previousState, state] = [this.#renderedState, JSON.stringify([rows, job.labels])];
    this.#renderedState = state;
    if (state === previousState) return;
    const message = job.error ?? job.sightings.find((row) => row.error)?.error;
    if (!job.file_id) return this.showError(message ?? "this file shows a person who was removed; index it again with --rescan to review it");
    if (!previousState) this.#createPanel(job, rows, message);
    this.#file = { file: job.file, file_id: job.file_id, face_id: job.faces[0] };
    this.#openButton.hidden = false;
    const faces = await this.#panel.setFaces(rows.map((row, index) => ({ ...row, face_id: job.faces[index], labels: job.labels[index] })));
    setChildren(this.#summary, formatSummary(faces));
  }

  remove() {
    this.#panel?.close();
    this.node.remove();
  }

  #openViewer(faceId) {
    this.#panel.player?.video.pause();
    openViewer([{ ...this.#file, face_id: faceId }], faceId ?? this.#file.file_id);
  }

  #createPanel(job, rows, message) {
    const isVideo = job.preview?.kind === "clip";
    this.#panel = new MediaPanel({ fileId: job.file_id, isVideo, size: job.preview, maxSide: MAX_IMAGE_SIDE, onOpen: (faceId) => this.#openViewer(faceId) });
    this.node.classList.toggle("wide", rows.length > (isVideo ? 0 : 2));
    setChildren(this.#body, this.#panel.node, message && createElement("p.error-text.failure", {}, formatSentence(message)));
    runWhenVisible(this.#panel.node, () => this.#panel.start({ loadsVideo: true }));
  }
}

function formatSummary(faces) {
  const countPeople = (isCounted) => new Set(faces.filter(isCounted).map((face) => face.personKey)).size;
  const [namedCount, unknownCount, ignoredCount] = [(face) => face.name, (face) => !face.name && !face.ignored, (face) => face.ignored].map(countPeople);
  const parts = [namedCount && formatCount(namedCount, "person", "people"), unknownCount && `${unknownCount} unknown`, ignoredCount && `${ignoredCount} ignored`];
  return parts.filter(Boolean).join(", ") || "No face found";
}
