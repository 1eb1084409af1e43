// One box over an image, which the pointer and the keyboard can draw, move and resize.

import { clamp, createElement } from "./dom.js";

const [MIN_SIDE, MIN_DRAG_PIXELS, KEY_STEP_FRACTION] = [4, 4, 0.01];
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
export const containsPoint = (box, point) => point.every((value, axis) => value >= box[axis] && value <= box[axis] + box[axis + 2]);

/** Positions `node` in percent of its parent, which shows an image of `size`. */
export function positionBox(node, [x, y, width, height], size) {
  const toPercent = (value, side) => `${(100 * value) / size[side]}%`;
  Object.assign(node.style, { left: toPercent(x, "width"), top: toPercent(y, "height"), width: toPercent(width, "width"), height: toPercent(height, "height") });
  return node;
}

/** `node` must be a child of a positioned element that has exactly the rectangle of the image. */
export class BoxEditor {
  box = null; // [x, y, width, height] in pixels of the original
  #size = { width: 1, height: 1 };
  #callbacks;
  #drag = null;
  #hasKeyChange = false;
  #boxNode = createElement("div.edited-box", {
    role: "application", tabindex: 0, hidden: true, "aria-roledescription": "box",
    "aria-description": "Arrow keys move the box, and with Shift they resize it. Alt makes the steps small.",
    onkeydown: (event) => this.#handleKey(event), onkeyup: () => this.#commitKeyChange(), onblur: () => this.#commitKeyChange(),
  }, ["00", "10", "01", "11"].map((corner) => createElement("span", { "data-corner": corner, "--x": corner[0], "--y": corner[1] })));
  node = createElement("div.box-editor", {
    onpointerdown: (event) => this.#startDrag(event), onpointermove: (event) => this.#continueDrag(event),
    onpointerup: (event) => this.#endDrag(event), onpointercancel: (event) => this.#endDrag(event),
  }, this.#boxNode);

  /** The optional `callbacks` receive the box: `onDraw` after a drag outside it, `onChange` after a move or a resize, `onConfirm` on Enter. */
  constructor(label, callbacks) {
    this.#boxNode.ariaLabel = label;
    this.#callbacks = callbacks;
  }

  /** Whether a gesture has changed `box`, and its callback is still to come. */
  get isEditing() {
    return Boolean(this.#drag?.hasMoved) || this.#hasKeyChange;
  }

  /** `size` is that of the original. A null `box` hides the box. */
  setBox(box, size = this.#size) {
    [this.box, this.#size] = [box, size];
    if (box) positionBox(this.#boxNode, box, size);
    this.#boxNode.hidden = !box;
  }

  focus() {
    this.#boxNode.focus({ preventScroll: true });
  }

  #getPoint({ clientX, clientY }) {
    const { left, top, width, height } = this.node.getBoundingClientRect();
    return [clamp((clientX - left) / width, 0, 1) * this.#size.width, clamp((clientY - top) / height, 0, 1) * this.#size.height];
  }

  #startDrag(event) {
    if (event.button || !event.isPrimary) return;
    event.stopPropagation();
    this.node.setPointerCapture(event.pointerId);
    const [point, { corner }] = [this.#getPoint(event), event.target.dataset];
    const isInside = this.box && containsPoint(this.box, point);
    const isDrawing = event.target === this.node && !isInside; // the box may have appeared during this event
    // The fixed corner of a new or resized box; a moved box has none.
    const anchor = corner ? [0, 1].map((axis) => this.box[axis] + (1 - corner[axis]) * this.box[axis + 2]) : isDrawing && point;
    this.#drag = { event, point, anchor, isDrawing, initialBox: this.box, hasMoved: false };
  }

  #continueDrag(event) {
    const drag = this.#drag;
    if (drag?.event.pointerId !== event.pointerId) return;
    drag.hasMoved ||= Math.hypot(event.clientX - drag.event.clientX, event.clientY - drag.event.clientY) >= MIN_DRAG_PIXELS;
    if (!drag.hasMoved) return;
    const [[x, y], [left, top, width, height]] = [this.#getPoint(event), drag.initialBox ?? []];
    if (!drag.anchor) return this.#setClampedBox(left + x - drag.point[0], top + y - drag.point[1], width, height);
    const [anchorX, anchorY] = drag.anchor;
    this.#setClampedBox(Math.min(x, anchorX), Math.min(y, anchorY), Math.abs(x - anchorX), Math.abs(y - anchorY));
  }

  #endDrag(event) {
    const drag = this.#drag;
    if (drag?.event.pointerId !== event.pointerId) return;
    this.#drag = null;
    if (event.type === "pointercancel") return this.setBox(drag.initialBox);
    if (!drag.hasMoved) return;
    this.focus();
    this.#callbacks[drag.isDrawing ? "onDraw" : "onChange"]?.(this.box);
  }

  #handleKey(event) {
    const direction = DIRECTIONS[event.key];
    if ((!direction && event.key !== "Enter") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    if (!direction) {
      this.#commitKeyChange();
      return this.#callbacks.onConfirm?.(this.box);
    }
    const step = event.altKey ? 1 : Math.ceil(KEY_STEP_FRACTION * Math.max(this.#size.width, this.#size.height));
    const [[dx, dy], [x, y, width, height]] = [direction.map((sign) => sign * step), this.box];
    if (event.shiftKey) this.#setClampedBox(x, y, width + dx, height + dy);
    else this.#setClampedBox(x + dx, y + dy, width, height);
    this.#hasKeyChange = true;
  }

  /** A key that is held down makes one change. */
  #commitKeyChange() {
    if (!this.#hasKeyChange) return;
    this.#hasKeyChange = false;
    this.#callbacks.onChange?.(this.box);
  }

  #setClampedBox(x, y, width, height) {
    const size = this.#size;
    [width, height] = [clamp(Math.round(width), MIN_SIDE, size.width), clamp(Math.round(height), MIN_SIDE, size.height)];
    this.setBox([clamp(Math.round(x), 0, size.width - width), clamp(Math.round(y), 0, size.height - height), width, height]);
  }
}
