// One indexed file: its image with boxes, its timeline if it is a video, and its faces.

import { buildPath, fetchImage, getJson } from "./api.js";
import { createElement, createIconButton, setChildren } from "./dom.js";
import { FACE_ACTIONS } from "./face-actions.js";
import { createFaceList, runFaceAction } from "./face-list.js";
import { FaceTagger } from "./face-tagger.js";
import { formatSentence } from "./format.js";
import { setImageBlob } from "./images.js";
import { formatCloseCall } from "./likely-people.js";
import { Player } from "./player.js";
import { Stage } from "./stage.js";
import { createTimeline } from "./timeline.js";

export class MediaPanel {
  player = null;
  tagger = null;
  #options;
  #faces = [];
  #personNumbers = new Map(); // by face id. Tracks of one person have the same number, which no label changes.
  #page = null;
  #still = createElement("img", { alt: "", draggable: "false" });
  #shownPath = null;
  #isLoadingStill = false;
  #isStarted = false;
  #faceList;
  #findFace = (faceId) => this.#faces.find((face) => face.face_id === faceId);
  #timeline = createElement("div.below");
  #errorElement = createElement("p.error-text.overlaid", { role: "alert" });

  /** `options` has `fileId`, `isVideo`, `isZoomable`, `maxSide`, and optionally `isTaggable`, `size` and `onOpen`. */
  constructor(options) {
    this.#options = options;
    this.stage = new Stage({ isZoomable: options.isZoomable, onSelect: (faceId) => runFaceAction(FACE_ACTIONS.rename, this.#findFace(faceId)) });
    if (options.size) this.stage.setMedia(this.#still, options.size);
    if (options.isVideo) this.player = new Player(options.fileId, { onLoad: (size) => this.#showVideo(size), onTime: () => this.#updateStage(), onError: (error) => this.#showError(error) });
    this.#faceList = createFaceList({
      onHighlight: (faceId) => this.stage.overlay.setHighlight(faceId),
      onShow: (face) => (options.onOpen && !options.isVideo ? options.onOpen(face.face_id) : this.showFace(face.face_id)),
    });
    if (options.isTaggable) this.tagger = new FaceTagger(this.stage, options.fileId, () => {
      this.player?.video.pause();
      return { time: this.player?.time, page: this.#page ?? undefined };
    });
    const zoomButtons = !options.isVideo && [createIconButton("minus", "Zoom out", () => this.stage.zoomBy(0.5)), createIconButton("plus", "Zoom in", () => this.stage.zoomBy(2))];
    const controls = (options.isVideo || options.isZoomable) && createElement("div.controls", {},
      this.player?.controls, zoomButtons, this.tagger?.button,
      document.fullscreenEnabled && createIconButton("expand", "Full screen", () => this.toggleFullScreen()));
    this.screen = createElement("div.screen", {}, this.stage.node, this.tagger?.toolbar, controls, this.#errorElement);
    this.node = createElement("div.panel", {}, this.screen, this.#timeline, this.#faceList.node);
  }

  toggleFullScreen() {
    return document.fullscreenElement ? document.exitFullscreen() : this.screen.requestFullscreen();
  }

  /** Starts loading the media. With `loadsVideo`, it skips the still frame. */
  async start({ loadsVideo = false } = {}) {
    this.#isStarted = true;
    if (this.player && loadsVideo) return this.player.load();
    if (this.player) this.player.seek(this.player.time);
    else this.#updateStage();
  }

  /** Resolves to the faces as they are shown. Those with the same `personKey` seem to be one person. */
  async setFaces(sightings) {
    const needsNumber = (face) => !face.name && !face.labels.ignored && !this.#personNumbers.has(face.face_id);
    if (this.player && sightings.length > 1 && sightings.some(needsNumber)) {
      const clusters = await getJson(`kept/${this.#options.fileId}/clusters`);
      this.#personNumbers = new Map(clusters.flatMap((faceIds, index) => faceIds.map((faceId) => [faceId, index + 1])));
    }
    const isNumbered = new Set(this.#personNumbers.values()).size > 1;
    this.#faces = sightings.map((face, index) => {
      const [{ ignored }, personNumber] = [face.labels, this.#personNumbers.get(face.face_id)];
      const title = face.name ?? (ignored ? "Ignored" : formatCloseCall(face) ?? (isNumbered ? `Unknown ${personNumber}` : "Unknown"));
      const unknownKey = this.player ? `${title} ${personNumber}` : `face ${index}`;
      return { ...face, ignored, title, number: index + 1, candidate: face.name, personKey: face.person_id ?? unknownKey };
    });
    this.#faceList.setFaces(this.#faces);
    if (this.player) this.#renderTimeline();
    this.#updateStage();
    return this.#faces;
  }

  showFace(faceId) {
    const face = this.#findFace(faceId);
    this.#page = face.page;
    this.stage.setTarget(face.box);
    if (this.#faces.length > 1) this.stage.overlay.setHighlight(faceId);
    if (!this.player) return this.#updateStage();
    this.player.video.pause();
    this.player.seek(face.time);
  }

  /** `time` replaces that of the face's best frame. */
  revealFace(faceId, time) {
    const face = this.#findFace(faceId);
    if (!face) return;
    this.showFace(faceId);
    if (this.player && time != null && time !== face.time) this.player.scrub(time);
    this.#faceList.revealFace(faceId);
  }

  close() {
    this.player?.close();
  }

  #showError(error) {
    setChildren(this.#errorElement, formatSentence(error.message));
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
    setChildren(this.#timeline, tracks.length > 0 && createTimeline(tracks, player.duration, (time) => player.scrub(time)));
  }

  #updateStage() {
    const { player } = this;
    if (player) this.#timeline.style.setProperty("--now", player.time / player.duration || 0);
    if (!this.#isStarted) return;
    if (!player?.isLoaded) {
      const path = buildPath(`kept/${this.#options.fileId}/image`, { size: this.#options.maxSide, time: player?.time, page: this.#page });
      if (path !== this.#shownPath) return this.#loadStill(path);
    }
    const getBox = (face) => (player ? player.getBox(face) : (face.page ?? 1) === (this.#page ?? 1) && face.box);
    this.stage.setBoxes(this.#faces.map((face) => ({ face, box: getBox(face) })).filter(({ box }) => box));
  }

  /** One request runs at a time, so that dragging the seek bar loads only the latest frame. */
  async #loadStill(path) {
    if (this.#isLoadingStill) return;
    this.#isLoadingStill = true;
    try {
      const { blob, size } = await fetchImage(path);
      setImageBlob(this.#still, blob);
      if (!this.player?.isLoaded) this.stage.setMedia(this.#still, size);
      setChildren(this.#errorElement);
      this.#shownPath = path;
    } catch (error) {
      this.stage.setBoxes([]);
      return this.#showError(error);
    } finally {
      this.#isLoadingStill = false;
    }
    this.#updateStage();
  }
}
