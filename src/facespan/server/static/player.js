// Video playback. The controls lie outside the video, so that boxes and labels never cover them.

import { fetchBlob, getJson, sendRequest, waitForJob } from "./api.js";
import { createElement, createIcon, createIconButton, setChildren } from "./dom.js";
import { formatProgress, formatTime } from "./format.js";

// Times are rounded to milliseconds, and any time before a frame's own shows the previous frame.
const FRAME_OFFSET_SECONDS = 0.002;
const MAX_FRAME_SECONDS = 0.25;

export const createVideo = () => createElement("video", { playsinline: true, disablepictureinpicture: true, "aria-label": "Video" });

export const loadVideo = (video, blob) => new Promise((resolve, reject) => {
  Object.assign(video, { onloadeddata: resolve, onerror: () => reject(new Error("this browser cannot play H.264 video")), src: URL.createObjectURL(blob) });
});

export function updatePlayButton(button, video) {
  const label = video.paused ? "Play" : "Pause";
  Object.assign(setChildren(button, createIcon(label.toLowerCase())), { ariaLabel: label, title: label });
}

export class Player {
  video = createVideo();
  time = 0;
  duration = 0;
  #fileId;
  #callbacks;
  #trajectories = new Map();
  #loading = null;
  #controller = new AbortController();
  #playButton = createIconButton("play", "Play", () => this.togglePlayback());
  #seekBar = createElement("input", { type: "range", step: "any", "aria-label": "Position", oninput: () => this.scrub(this.#seekBar.valueAsNumber) });
  #status = createElement("span.clock");
  #muteButton = createIconButton("sound", "Mute", () => (this.#muteButton.ariaPressed = String((this.video.muted = !this.video.muted))));
  controls = [this.#playButton, this.#seekBar, this.#status, this.#muteButton];

  /** `callbacks` has `onLoad(size)`, `onTime()` and `onError(error)`. Until the video is loaded, a seek only sets `time`. */
  constructor(fileId, callbacks) {
    [this.#fileId, this.#callbacks] = [fileId, callbacks];
    for (const type of ["play", "pause"]) this.video.addEventListener(type, () => this.#handlePlaybackChange());
  }

  get isLoaded() {
    return this.video.readyState > 0;
  }

  /** An upload has a preview already. For a file of the collection, a job writes one. */
  load() {
    this.#loading ??= this.#loadPreview().catch((error) => {
      this.#loading = null;
      this.#callbacks.onError(error);
    });
    return this.#loading;
  }

  async togglePlayback() {
    await this.load();
    if (this.#controller.signal.aborted || !this.isLoaded) return;
    if (this.video.paused) await this.video.play().catch((error) => error.name === "AbortError" || this.#callbacks.onError(error));
    else this.video.pause();
  }

  seek(time) {
    if (this.isLoaded) this.video.currentTime = time + FRAME_OFFSET_SECONDS;
    this.#setTime(time);
  }

  /** Seeks to a time that may not be a face's own. Its boxes need the trajectories, which come with the video. */
  scrub(time) {
    this.seek(time);
    this.load();
  }

  /** Returns the box of a track at the current time, or null while the face is not visible. */
  getBox({ track, time, box, start, end }) {
    const isInOnlyFrame = end - start <= MAX_FRAME_SECONDS && start <= this.time && this.time < end; // as a tagged face, which has no trajectory
    if (isInOnlyFrame || Math.abs(time - this.time) <= FRAME_OFFSET_SECONDS) return box;
    return interpolateBox(this.#trajectories.get(track) ?? [], this.time + FRAME_OFFSET_SECONDS);
  }

  close() {
    this.#controller.abort();
    this.video.pause();
    URL.revokeObjectURL(this.video.src);
  }

  async #loadPreview() {
    const [queued, { signal }] = [await sendRequest("POST", `kept/${this.#fileId}/jobs`), this.#controller];
    const job = await waitForJob(queued, `jobs/${queued.id}`, { signal, onProgress: ({ progress }) => setChildren(this.#status, formatProgress("Preparing", progress)) });
    if (job.expires === null) return sendRequest("DELETE", `jobs/${job.id}`);
    if (!job.preview) throw new Error(job.error ?? "this video cannot be played");
    const [paths, blob] = await Promise.all([getJson(`jobs/${job.id}/paths`), fetchBlob(`jobs/${job.id}/preview`)]);
    if (signal.aborted) return;
    this.#trajectories = new Map(paths.map(({ track, path }) => [track, path]));
    await loadVideo(this.video, blob);
    this.duration = this.video.duration;
    this.#callbacks.onLoad(job.preview);
    this.seek(this.time);
  }

  #setTime(time) {
    this.time = time;
    Object.assign(this.#seekBar, { max: this.duration, value: time, ariaValueText: formatTime(time, 1) });
    setChildren(this.#status, formatTime(time, 1));
    this.#callbacks.onTime();
  }

  #handlePlaybackChange() {
    updatePlayButton(this.#playButton, this.video);
    const followPlayback = () => {
      this.#setTime(Math.max(this.video.currentTime - FRAME_OFFSET_SECONDS, 0));
      if (!this.video.paused) requestAnimationFrame(followPlayback);
    };
    followPlayback();
  }
}

/** Interpolates a trajectory linearly at `time`. An empty box marks a face that is not visible. */
function interpolateBox(path, time) {
  if (!path.length || time < path[0][0] || time >= path.at(-1)[0]) return null;
  const next = path.findIndex(([timestamp]) => timestamp > time);
  const [[from, a], [to, b]] = [path[next - 1], path[next]];
  if (!a[2]) return null;
  return b[2] ? a.map((value, index) => value + ((b[index] - value) * (time - from)) / (to - from)) : a;
}
