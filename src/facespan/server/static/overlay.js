// Boxes and their labels. A label never covers a face or another label, or leaves the stage.

import { clamp, createElement, syncChildren } from "./dom.js";
import { getFaceColor } from "./people-store.js";

const [LABEL_HEIGHT, LABEL_PADDING, MAX_LABEL_WIDTH, GAP] = [20, 12, 200, 3];
const MIN_LABELED_SIDE = 10;
const MAX_FACES_WITH_FULL_LABELS = 6; // among more faces, an unknown face shows only its number
const textContext = Object.assign(document.createElement("canvas").getContext("2d"), { font: `700 13px ${getComputedStyle(document.body).fontFamily}` });

const intersects = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

function setRectangle(node, { x, y, width, height }) {
  Object.assign(node.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
}

/** Returns the first free rectangle beside `box`: below, above, right or left. */
function placeLabel(box, width, bounds, obstacles) {
  const x = clamp(box.x + (box.width - width) / 2, 0, bounds.width - width);
  const positions = [[x, box.y + box.height + GAP], [x, box.y - LABEL_HEIGHT - GAP], [box.x + box.width + GAP, box.y], [box.x - width - GAP, box.y]];
  return positions.map(([left, top]) => ({ x: left, y: top, width, height: LABEL_HEIGHT })).find((label) =>
    label.x >= 0 && label.y >= 0 && label.x + width <= bounds.width && label.y + LABEL_HEIGHT <= bounds.height
    && !obstacles.some((other) => intersects(label, other)));
}

/** Returns `[text, width]` pairs in order of preference: the name, a truncated name, the number. */
function listLabelVariants(face, useShortLabels) {
  const measureWidth = (text) => Math.ceil(textContext.measureText(text).width) + LABEL_PADDING;
  const widths = useShortLabels && !face.name && !face.close_call ? [] : [MAX_LABEL_WIDTH, MAX_LABEL_WIDTH / 2];
  return [...widths.map((maxWidth) => [face.title, Math.min(measureWidth(face.title), maxWidth)]), [String(face.number), measureWidth(face.number)]];
}

export class Overlay {
  node = createElement("div.boxes", { "aria-hidden": "true" });
  #nodes = new Map(); // the box and the label, by face id
  #onSelect;

  constructor(onSelect) {
    this.#onSelect = onSelect;
  }

  setHighlight(faceId) {
    this.highlightedId = faceId;
    for (const [id, [box]] of this.#nodes) box.classList.toggle("highlighted", id === faceId);
  }

  /** `transform` maps the coordinates of the original to those of the stage, whose size is `bounds`. */
  render(items, { scale, left, top }, bounds) {
    const visibleItems = items
      .map(({ face, box: [x, y, width, height] }) => ({ face, box: { x: left + scale * x, y: top + scale * y, width: scale * width, height: scale * height } }))
      .filter(({ box }) => intersects(box, bounds))
      .sort((a, b) => Boolean(b.face.name) - Boolean(a.face.name));
    const obstacles = visibleItems.map(({ box }) => box);
    const useShortLabels = visibleItems.length > MAX_FACES_WITH_FULL_LABELS;
    this.#nodes = new Map(visibleItems.map(({ face, box }) => {
      const nodes = this.#nodes.get(face.face_id) ?? this.#createNodes(face.face_id);
      const [boxNode, labelNode] = nodes;
      for (const node of nodes) node.style.setProperty("--color", getFaceColor(face));
      setRectangle(boxNode, box);
      boxNode.title = face.title;
      labelNode.hidden = true;
      for (const [text, width] of box.width < MIN_LABELED_SIDE ? [] : listLabelVariants(face, useShortLabels)) {
        const rectangle = placeLabel(box, width, bounds, obstacles);
        if (!rectangle) continue;
        obstacles.push(rectangle);
        setRectangle(Object.assign(labelNode, { textContent: text, hidden: false }), rectangle);
        break;
      }
      return [face.face_id, nodes];
    }));
    syncChildren(this.node, [...this.#nodes.values()].flat());
    this.setHighlight(this.highlightedId);
  }

  #createNodes(faceId) {
    return [createElement("div.box", { "data-id": faceId, onclick: () => this.#onSelect(faceId) }), createElement("span.label.name")];
  }
}
