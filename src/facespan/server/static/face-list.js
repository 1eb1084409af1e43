// The faces of one file, each with the actions that apply to it.

import { refreshIfChanged } from "./changes.js";
import { createElement, createIcon, createIconButton, setChildren, syncChildren } from "./dom.js";
import { applyFaceAction, FACE_ACTIONS } from "./face-actions.js";
import { formatEvidence, formatFaceTime, formatTime } from "./format.js";
import { createFaceImage } from "./images.js";
import { getFaceColor } from "./people-store.js";

export const createSearchLink = (route, label) => createElement("a.button.plain", { href: `#search/${route}`, "aria-label": label, title: label }, createIcon("search"));
export const runFaceAction = (action, face) => applyFaceAction(action, [face]).then(refreshIfChanged);

/** `onShow(face)` is called for a click on a portrait, and `onHighlight(faceId)` for hover and focus. */
export function createFaceList({ onShow, onHighlight }) {
  const node = createElement("ul.faces");
  let rows = new Map(); // by face id

  /** The controls of a row are created once, so that an update does not remove the focus. */
  function createRow(faceId) {
    const row = {
      portrait: createElement("button.portrait", { onclick: () => onShow(row.face) }, createFaceImage(faceId), createElement("span.number")),
      text: createElement("div.text"),
      buttons: Object.entries({ rename: "edit", reject: "reject", ignore: "ignore", clear: "undo", restore: "undo" }).map(([name, iconName]) =>
        [FACE_ACTIONS[name], createIconButton(iconName, "", () => runFaceAction(FACE_ACTIONS[name], row.face))]),
    };
    const [highlightFace, clearHighlight] = [() => onHighlight(faceId), () => onHighlight(null)];
    row.node = createElement("li", { onpointerenter: highlightFace, onpointerleave: clearHighlight, onfocusin: highlightFace, onfocusout: clearHighlight },
      row.portrait, row.text, createElement("div.actions", {}, row.buttons.map(([, button]) => button), createSearchLink(`like/${faceId}`, "Find this person")));
    return row;
  }

  function updateRow(face) {
    const row = Object.assign(rows.get(face.face_id) ?? createRow(face.face_id), { face });
    row.node.style.setProperty("--color", getFaceColor(face));
    row.portrait.ariaLabel = `Show ${face.title}${face.time === null ? "" : ` at ${formatFaceTime(face, 1)}`}, face ${face.number}`;
    row.portrait.lastChild.textContent = face.number;
    setChildren(row.text, createElement(face.close_call ? "strong.close-call" : "strong.name", { title: face.title }, face.title),
      face.track !== null && createElement("small.muted", {}, face.is_live ? face.captured_at.replace("T", " ") : `${formatTime(face.start, 1)} to ${formatTime(face.end, 1)}`),
      createElement("small.muted", { title: face.nearest && `Nearest: ${face.nearest}` }, formatEvidence(face)));
    for (const [action, button] of row.buttons) {
      const isHidden = !action.getBody(face) || (action === FACE_ACTIONS.clear && Boolean(face.name));
      if (isHidden && button === document.activeElement) row.portrait.focus();
      Object.assign(button, { hidden: isHidden, title: action.label, ariaLabel: action.label });
    }
    return [face.face_id, row];
  }

  return {
    node,
    revealFace: (faceId) => node.scrollBy(0, rows.get(faceId).node.getBoundingClientRect().top - node.getBoundingClientRect().top),
    setFaces(faces) {
      rows = new Map(faces.map(updateRow));
      syncChildren(node, [...rows.values()].map((row) => row.node));
    },
  };
}
