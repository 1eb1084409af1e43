// The card of one upload: its progress, then its identification results.

import { createElement, createIconButton, runWhenVisible, setChildren } from "./dom.js";
import { formatCount, formatProgress, formatSentence } from "./format.js";
import { MediaPanel } from "./media-panel.js";
import { openViewer } from "./viewer.js";

const MAX_IMAGE_SIDE = 1280;

export class UploadCard {
  #summary = createElement("span.muted");
  #progressBar = createElement("progress", { "aria-label": "Progress" });
  #body = createElement("div.body");
  #openButton;
  #panel = null;
  #faceIds = [];
  #renderedState = null;

  constructor(fileName, onDismiss) {
    this.#openButton = createIconButton("open", `Open ${fileName}`, () => this.#openViewer(this.#faceIds[0]));
    this.#openButton.hidden = true;
    this.node = createElement("article.card.result", {},
      createElement("header", {}, createElement("h2.name", { title: fileName }, fileName), this.#summary, this.#openButton, createIconButton("close", `Erase ${fileName}`, onDismiss)),
      this.#body);
    this.showProgress("Waiting");
  }

  showProgress(label, fraction) {
    setChildren(this.#summary, formatProgress(label, fraction));
    if (fraction) this.#progressBar.value = fraction;
    else this.#progressBar.removeAttribute("value");
    if (this.#progressBar.parentNode !== this.#body) setChildren(this.#body, this.#progressBar);
  }

  showError(message, onRetry) {
    setChildren(this.#summary);
    setChildren(this.#body, createElement("div.failure", {},
      createElement("p.error-text", {}, formatSentence(message)), onRetry && createElement("button", { onclick: onRetry }, "Try again")));
  }

  async update(job) {
    if (job.state === "queued" || job.state === "running") return this.showProgress(job.state === "queued" ? "Waiting" : "Reading", job.progress);
    const rows = job.sightings.filter((row) => row.box);
    const [previousState, state] = [this.#renderedState, JSON.stringify([rows, job.labels])];
    this.#renderedState = state;
    if (state === previousState) return;
    const message = job.error ?? job.sightings.find((row) => row.error)?.error;
    if (!job.file_id) return this.showError(message ?? "this file shows a person who was removed; index it again with --rescan to review it");
    if (!previousState) this.#createPanel(job, rows, message);
    this.#faceIds = job.faces;
    this.#openButton.hidden = !rows.length;
    setChildren(this.#summary, formatSummary(rows));
    await this.#panel.setFaces(rows.map((row, index) => ({ ...row, face_id: job.faces[index], labels: job.labels[index] })));
  }

  remove() {
    this.#panel?.close();
    this.node.remove();
  }

  #openViewer(faceId) {
    this.#panel.player?.video.pause();
    openViewer([faceId], faceId);
  }

  #createPanel(job, rows, message) {
    const isVideo = job.preview?.kind === "clip";
    this.#panel = new MediaPanel({ fileId: job.file_id, isVideo, size: job.preview, maxSide: MAX_IMAGE_SIDE, onOpen: (faceId) => this.#openViewer(faceId) });
    this.node.classList.toggle("wide", rows.length > (isVideo ? 0 : 2));
    setChildren(this.#body, this.#panel.node, message && createElement("p.error-text.failure", {}, formatSentence(message)));
    runWhenVisible(this.#panel.node, () => this.#panel.start({ loadsVideo: true }));
  }
}

function formatSummary(rows) {
  if (!rows.length) return "No face found";
  const personCount = new Set(rows.map((row) => row.name).filter(Boolean)).size;
  const unknownCount = rows.filter((row) => !row.name).length;
  return [personCount && formatCount(personCount, "person", "people"), unknownCount && `${unknownCount} unknown`].filter(Boolean).join(", ");
}
