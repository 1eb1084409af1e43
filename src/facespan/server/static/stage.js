// An image or video with boxes, fitted to its container, and optionally zoomed and panned.

import { clamp, createElement, setChildren } from "./dom.js";
import { Overlay } from "./overlay.js";

const MAX_ZOOM = 32;

export class Stage {
  size = { width: 4, height: 3 };
  #zoom = 1;
  #center = [0.5, 0.5]; // the point in the middle of the stage, as a fraction of the media
  #targetBox = null;
  #frame = createElement("div.frame");
  #pointers = new Map();
  #hasDragged = false;
  #items = [];
  #layer = null;
  #transform = { scale: 1, left: 0, top: 0 };
  #bounds = { width: 0, height: 0 };

  constructor({ isZoomable, onSelect }) {
    this.overlay = new Overlay((faceId) => this.#hasDragged || onSelect(faceId));
    this.node = createElement("div.stage", isZoomable ? this.#createZoomHandlers() : {}, this.#frame, this.overlay.node);
    new ResizeObserver(([{ contentRect }]) => {
      this.#bounds = contentRect;
      this.#render();
    }).observe(this.node);
  }

  /** `size` is that of the original, to which the boxes refer. */
  setMedia(element, size) {
    this.size = size;
    if (element.parentNode !== this.#frame) setChildren(this.#frame, element, this.#layer);
    this.node.style.setProperty("--aspect", size.width / size.height);
    this.#render();
  }

  get hasMedia() {
    return this.#frame.hasChildNodes();
  }

  /** Puts `node`, or with null nothing, over the media. */
  setLayer(node) {
    this.#layer?.remove();
    this.#layer = node;
    if (node) this.#frame.append(node);
  }

  /** Returns a square in the middle of the visible part of the original. */
  getCenterBox() {
    const [{ width, height }, { scale }] = [this.size, this.#transform];
    const side = Math.min(width, height, this.#bounds.width / scale, this.#bounds.height / scale) / 4;
    return [this.#center[0] * width - side / 2, this.#center[1] * height - side / 2, side, side].map(Math.ceil);
  }

  /** Each item is `{ face, box }`. */
  setBoxes(items) {
    this.#items = items;
    this.overlay.render(items, this.#transform, this.#bounds);
  }

  /** Centers on `box` as far as the zoom allows, until the user pans or zooms at a point. */
  setTarget(box) {
    this.#targetBox = box;
    this.#render();
  }

  /** Multiplies the zoom by `factor`, and keeps the point at `offset` from the middle in place. */
  zoomBy(factor, offset) {
    const zoom = clamp(this.#zoom * factor, 1, MAX_ZOOM);
    if (offset) this.#moveCenter(offset.map((value) => value * (1 - this.#zoom / zoom)));
    this.#zoom = zoom;
    this.#render();
  }

  panBy(x, y) {
    this.#moveCenter([x, y]);
    this.#render();
  }

  get isZoomed() {
    return this.#zoom > 1;
  }

  #moveCenter([x, y]) {
    const { scale } = this.#transform;
    this.#targetBox = null;
    this.#center = [this.#center[0] + x / (scale * this.size.width), this.#center[1] + y / (scale * this.size.height)];
  }

  #render() {
    const [bounds, size] = [this.#bounds, this.size];
    if (!bounds.width || !bounds.height) return;
    const scale = this.#zoom * Math.min(bounds.width / size.width, bounds.height / size.height);
    const [left, top] = ["width", "height"].map((side, axis) => {
      const margin = Math.min(bounds[side] / (2 * scale * size[side]), 0.5);
      const center = this.#targetBox ? (this.#targetBox[axis] + this.#targetBox[axis + 2] / 2) / size[side] : this.#center[axis];
      this.#center[axis] = clamp(center, margin, 1 - margin);
      return bounds[side] / 2 - this.#center[axis] * scale * size[side];
    });
    this.#transform = { scale, left, top };
    Object.assign(this.#frame.style, { left: `${left}px`, top: `${top}px`, width: `${scale * size.width}px`, height: `${scale * size.height}px` });
    this.node.classList.toggle("zoomed", this.isZoomed);
    this.setBoxes(this.#items);
  }

  #createZoomHandlers() {
    const getOffset = ({ clientX, clientY }) => {
      const { left, top, width, height } = this.node.getBoundingClientRect();
      return [clientX - left - width / 2, clientY - top - height / 2];
    };
    const measureDistance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    const releasePointer = ({ pointerId }) => this.#pointers.delete(pointerId);
    return {
      onwheel: (event) => {
        event.preventDefault();
        this.zoomBy(2 ** (-event.deltaY / 300), getOffset(event));
      },
      ondblclick: (event) => this.zoomBy(this.isZoomed ? 0 : 3, getOffset(event)),
      onpointerdown: (event) => {
        this.#pointers.set(event.pointerId, event);
        this.#hasDragged = false;
      },
      onpointermove: (event) => {
        const previous = this.#pointers.get(event.pointerId);
        if (!previous || (!this.#hasDragged && measureDistance(previous, event) < 4)) return;
        const other = [...this.#pointers.values()].find((pointer) => pointer !== previous);
        this.#pointers.set(event.pointerId, event);
        this.#hasDragged = true;
        if (other) this.zoomBy(measureDistance(event, other) / measureDistance(previous, other), getOffset(other));
        else this.panBy(previous.clientX - event.clientX, previous.clientY - event.clientY);
      },
      onpointerup: releasePointer, onpointercancel: releasePointer, onpointerleave: releasePointer,
    };
  }
}
