// Tagging of a face that the detector missed, with a box from the pointer or the keyboard.

import { BoxEditor } from "./box-editor.js";
import { commitLabels, requestRefresh } from "./changes.js";
import { createElement, createIcon } from "./dom.js";
import { askForName } from "./face-actions.js";

export class FaceTagger {
  #stage;
  #fileId;
  #getPosition;
  #editor = new BoxEditor("Box of the new face", { onDraw: () => this.#nameFace(), onConfirm: () => this.#nameFace() });
  #nameButton = createElement("button.primary", { onclick: () => this.#nameFace() }, "Name this face");
  // A click from the keyboard has no `detail`. For a pointer, a box in the middle could cover the face to draw on.
  button = createElement("button.quiet", { "aria-keyshortcuts": "t", onclick: ({ detail }) => this.start(!detail) }, createIcon("enroll"), createElement("span", {}, "Tag a face"));
  toolbar = createElement("div.tagging-toolbar", { hidden: true },
    createElement("span", {}, "Drag over the face.", createElement("span.hint", {}, " Or press T, move the box with the arrow keys, and resize it with Shift.")),
    this.#nameButton, createElement("button", { onclick: () => this.stop() }, "Cancel"));

  /** `getPosition()` pauses the media, and returns its `page` and `time`. */
  constructor(stage, fileId, getPosition) {
    [this.#stage, this.#fileId, this.#getPosition] = [stage, fileId, getPosition];
  }

  get isActive() {
    return !this.toolbar.hidden;
  }

  start(hasInitialBox) {
    if (!this.#stage.hasMedia) return;
    this.#getPosition();
    this.#stage.setLayer(this.#editor.node);
    this.#editor.setBox(hasInitialBox ? this.#stage.getCenterBox() : null, this.#stage.size);
    [this.toolbar.hidden, this.#nameButton.disabled] = [false, !hasInitialBox];
    this.#editor.focus();
  }

  stop() {
    this.#stage.setLayer(null);
    this.toolbar.hidden = true;
    this.button.focus();
  }

  async #nameFace() {
    this.#nameButton.disabled = false;
    const body = { box: this.#editor.box, ...this.#getPosition() };
    if (!(await askForName({ onConfirm: (name) => commitLabels(() => `Tagged 1 face as ${name}`, [[`kept/${this.#fileId}/faces`, { ...body, name }]]) }))) return;
    this.stop();
    requestRefresh();
  }
}
