// The preview of a redaction, addressed by frame: the frames of a video, or the pages of an image.

import { fetchBlob, fetchImage, getJson } from "./api.js";
import { clamp, createElement, createIconButton, setChildren } from "./dom.js";
import { formatTime } from "./format.js";
import { ROUNDING_SECONDS } from "./mask-document.js";
import { createVideo, loadVideo, updatePlayButton } from "./player.js";
import { createTaskQueue } from "./tasks.js";

export class FramePlayer {
  index = 0;
  times = [];
  #path;
  #onFrame;
  #requestedIndex = 0;
  #enqueuePage = createTaskQueue();
  #playButton = createIconButton("play", "Play", () => this.togglePlayback());
  #seekBar = createElement("input", { type: "range", value: 0, "aria-label": "Position", oninput: () => this.seek(this.#seekBar.valueAsNumber) });
  #clock = createElement("span.clock");

  /** `onFrame` is called when `index` has changed. */
  constructor({ id, preview, page_count: pageCount }, onFrame) {
    [this.#path, this.#onFrame, this.size, this.count] = [`redactions/${id}`, onFrame, preview, pageCount];
    this.isVideo = preview.kind === "clip";
    this.element = this.isVideo ? createVideo() : createElement("img", { alt: "Photo", draggable: "false" });
    const unit = this.isVideo ? "frame" : "page";
    this.controls = [this.isVideo && this.#playButton, (this.isVideo || pageCount > 1) && [
      createIconButton("back", `Previous ${unit}`, () => this.step(-1)), createIconButton("forward", `Next ${unit}`, () => this.step(1)), this.#seekBar, this.#clock]];
  }

  get frame() {
    return this.isVideo ? { start: this.times[this.index], end: this.times[this.index + 1] ?? Infinity } : { page: this.index + 1 };
  }

  async load() {
    if (!this.isVideo) return this.#loadPage(0);
    const [video, times, blob] = [this.element, ...await Promise.all([getJson(`${this.#path}/frames`), fetchBlob(`${this.#path}/preview`)])];
    [this.times, this.count] = [times, times.length];
    await loadVideo(video, blob);
    // The callback has the time of the frame on the screen, which `currentTime` only approximates.
    const followPlayback = (_, { mediaTime }) => {
      if (!video.paused) this.#setIndex((this.#requestedIndex = this.findIndex(mediaTime)));
      video.requestVideoFrameCallback(followPlayback);
    };
    video.requestVideoFrameCallback(followPlayback);
    video.onplay = video.onpause = () => {
      updatePlayButton(this.#playButton, video);
      if (video.paused) this.seek(video.ended ? Infinity : this.index);
    };
    this.seek(0);
  }

  findIndex(time) {
    return Math.max(this.times.findLastIndex((start) => start <= time + ROUNDING_SECONDS), 0);
  }

  togglePlayback() {
    if (!this.element.paused) return this.pause();
    if (this.index === this.count - 1) this.seek(0);
    this.element.play().catch((error) => error.name === "AbortError" || Promise.reject(error));
  }

  pause() {
    if (this.isVideo) this.element.pause();
  }

  step(count) {
    this.pause();
    this.seek(this.#requestedIndex + count);
  }

  async seek(requestedIndex) {
    const index = (this.#requestedIndex = clamp(requestedIndex, 0, this.count - 1));
    if (!this.isVideo) return this.#enqueuePage(() => this.#requestedIndex === this.index || this.#loadPage(this.#requestedIndex));
    const [start, end = start + 4 * ROUNDING_SECONDS] = this.times.slice(index, index + 2);
    this.element.currentTime = (start + end) / 2; // a time at the frame's start can show the previous frame
    this.#setIndex(index);
  }

  close() {
    this.pause();
    URL.revokeObjectURL(this.element.src);
  }

  async #loadPage(index) {
    const { blob, size } = await fetchImage(`${this.#path}/preview?page=${index + 1}`);
    URL.revokeObjectURL(this.element.src);
    [this.element.src, this.size] = [URL.createObjectURL(blob), size];
    this.#setIndex(index);
  }

  #setIndex(index) {
    this.index = index;
    const text = this.isVideo ? formatTime(this.times[index], 2) : `Page ${index + 1}`;
    Object.assign(this.#seekBar, { max: this.count - 1, value: index, ariaValueText: text });
    setChildren(this.#clock, text);
    this.#onFrame();
  }
}
