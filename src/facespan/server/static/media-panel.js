// One indexed file: its image with boxes, its timeline if it is a video, and its faces.

import { buildPath, fetchResponse, getJson } from "./api.js";
import { createElement, createIconButton, setChildren } from "./dom.js";
import { FACE_ACTIONS } from "./face-actions.js";
import { createFaceList, runFaceAction } from "./face-list.js";
import { formatSentence } from "./format.js";
import { setImageBlob } from "./images.js";
import { formatCloseCall } from "./likely-people.js";
import { Player } from "./player.js";
import { Stage } from "./stage.js";
import { createTimeline } from "./timeline.js";

export class MediaPanel {
  player = null;
  #options;
  #faces = [];
  #personKeys = null; // by face id: tracks of one person have the same key
  #page = null;
  #still = createElement("img", { alt: "", draggable: "false" });
  #stillPath = null;
  #shownPath = null;
  #isLoadingStill = false;
  #isStarted = false;
  #faceList;
  #timeline = createElement("div.below");
  #errorElement = createElement("p.error-text.overlaid", { role: "alert" });

  /** `options` has `fileId`, `isVideo`, `isZoomable`, `maxSide`, and optionally `size` and `onOpen`. */
  constructor(options) {
    this.#options = options;
    const findFace = (faceId) => this.#faces.find((face) => face.face_id === faceId);
    this.stage = new Stage({ isZoomable: options.isZoomable, onSelect: (faceId) => runFaceAction(FACE_ACTIONS.rename, findFace(faceId)) });
    if (options.size) this.stage.setMedia(this.#still, options.size);
    if (options.isVideo) this.player = new Player(options.fileId, { onLoad: (size) => this.#showVideo(size), onTime: () => this.#updateStage() });
    this.#faceList = createFaceList({
      onHighlight: (faceId) => this.stage.overlay.setHighlight(faceId),
      onShow: (face) => (options.onOpen && !options.isVideo ? options.onOpen(face.face_id) : this.showFace(face.face_id)),
    });
    const zoomButtons = options.isZoomable
      ? [createIconButton("minus", "Zoom out", () => this.stage.zoomBy(0.5)), createIconButton("plus", "Zoom in", () => this.stage.zoomBy(2))] : [];
    const controls = (options.isVideo || options.isZoomable) && createElement("div.controls", {},
      this.player?.controls, options.isVideo ? [] : zoomButtons, document.fullscreenEnabled && createIconButton("expand", "Full screen", () => this.toggleFullScreen()));
    this.screen = createElement("div.screen", {}, this.stage.node, controls, this.#errorElement);
    this.node = createElement("div.panel", {}, this.screen, this.#timeline, this.#faceList.node);
  }

  toggleFullScreen() {
    return document.fullscreenElement ? document.exitFullscreen() : this.screen.requestFullscreen();
  }

  /** Starts loading the media. With `loadsVideo`, it skips the still frame. */
  async start({ loadsVideo = false } = {}) {
    this.#isStarted = true;
    if (this.player && loadsVideo) return this.player.load().catch((error) => setChildren(this.#errorElement, formatSentence(error.message)));
    if (this.player) this.player.seek(this.player.time);
    else this.#updateStage();
  }

  async setFaces(sightings) {
    const unknownTracks = this.player ? sightings.filter((face) => !face.name && !face.labels.ignored && !formatCloseCall(face)) : [];
    if (unknownTracks.length > 1 && !this.#personKeys) {
      const clusters = await getJson(`kept/${this.#options.fileId}/clusters`);
      this.#personKeys = new Map(clusters.flatMap((faceIds, index) => faceIds.map((faceId) => [faceId, index])));
    }
    const unknownKeys = [...new Set(unknownTracks.map((face) => this.#personKeys?.get(face.face_id)))];
    this.#faces = sightings.map((face, index) => {
      const { ignored } = face.labels;
      const unknownTitle = unknownKeys.length > 1 ? `Unknown ${unknownKeys.indexOf(this.#personKeys.get(face.face_id)) + 1}` : "Unknown";
      const title = face.name ?? (ignored ? "Ignored" : formatCloseCall(face) ?? unknownTitle);
      return { ...face, ignored, title, number: index + 1, candidate: face.name, personKey: face.person_id ?? title };
    });
    this.#faceList.setFaces(this.#faces);
    if (this.player) this.#renderTimeline();
    this.#updateStage();
  }

  showFace(faceId) {
    const face = this.#faces.find((each) => each.face_id === faceId);
    this.#page = face.page;
    this.stage.setTarget(face.box);
    if (this.#faces.length > 1) this.stage.overlay.setHighlight(faceId);
    if (!this.player) return this.#updateStage();
    this.player.video.pause();
    this.player.seek(face.time);
  }

  revealFace(faceId) {
    this.showFace(faceId);
    this.#faceList.revealFace(faceId);
  }

  close() {
    this.player?.close();
  }

  #showVideo(size) {
    this.stage.setMedia(this.player.video, size);
    setChildren(this.#errorElement);
    this.#renderTimeline();
  }

  #renderTimeline() {
    const { player } = this;
    if (!player.isLoaded) player.duration = Math.max(0, ...this.#faces.map((face) => face.end));
    const tracks = this.#faces.filter((face) => !face.ignored);
    setChildren(this.#timeline, tracks.length > 0 && createTimeline(tracks, player.duration, (time) => player.seek(time)));
  }

  #updateStage() {
    const { player } = this;
    if (player) this.#timeline.style.setProperty("--now", player.time / player.duration || 0);
    if (!this.#isStarted) return;
    if (!player?.isLoaded) {
      this.#stillPath = buildPath(`kept/${this.#options.fileId}/image`, { size: this.#options.maxSide, time: player?.time, page: this.#page });
      if (this.#stillPath !== this.#shownPath) return this.#loadStill();
    }
    const getBox = (face) => (player ? player.getBox(face) : (face.page ?? 1) === (this.#page ?? 1) && face.box);
    this.stage.setBoxes(this.#faces.map((face) => ({ face, box: getBox(face) })).filter(({ box }) => box));
  }

  /** One request runs at a time, so that dragging the seek bar loads only the latest frame. */
  async #loadStill() {
    if (this.#isLoadingStill) return;
    this.#isLoadingStill = true;
    const path = this.#stillPath;
    try {
      const { body, getHeader } = await fetchResponse("GET", path, { type: "blob" });
      const [width, height] = getHeader("X-Original-Size").split("x").map(Number);
      setImageBlob(this.#still, body);
      if (!this.player?.isLoaded) this.stage.setMedia(this.#still, { width, height });
      setChildren(this.#errorElement);
      this.#shownPath = path;
    } catch (error) {
      this.stage.setBoxes([]);
      return setChildren(this.#errorElement, formatSentence(error.message));
    } finally {
      this.#isLoadingStill = false;
    }
    this.#updateStage();
  }
}
