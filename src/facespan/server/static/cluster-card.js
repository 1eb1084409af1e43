// The card of one cluster: its faces, and the form that names or ignores them.

import { buildPath } from "./api.js";
import { commitLabels, isStaleError } from "./changes.js";
import { createAlert, createElement, setChildren } from "./dom.js";
import { createSearchLink } from "./face-list.js";
import { formatCount, formatFaceSource, formatSentence } from "./format.js";
import { createFaceImage, createVideoBadge } from "./images.js";
import { hideNotice, showError } from "./notices.js";
import { createNameInput, resolveName } from "./people-store.js";
import { TileList } from "./tile-list.js";
import { openViewer } from "./viewer.js";

const INITIAL_FACE_COUNT = 8;
const FACES_PER_PAGE = 48;

export class ClusterCard {
  #callbacks;
  #cluster;
  #shownCount = INITIAL_FACE_COUNT;
  #tiles = new Map(); // by face id
  #list = new TileList({
    label: "Faces to exclude", selectsOnClick: true, onChange: () => this.#updateTabStops(),
    onOpen: (faceId) => openViewer(this.#cluster.faces.map(({ id, file }) => ({ face_id: id, file })), faceId),
  });
  #title = createElement("h2");
  #summary = createElement("span.muted");
  #errorElement = createAlert();
  #input = createNameInput({ placeholder: "Who is this?", oninput: () => this.#showRefusal(null) });
  #moreButton = createElement("button.quiet", { onclick: () => this.#showMoreFaces() });
  #suggestionButton = createElement("button.suggestion", { onclick: () => this.#acceptSuggestion() });
  #searchLink = createSearchLink("", "Find these photos");
  #ignoreButton = createElement("button.quiet", { onclick: () => this.#submit({ ignore: true }) }, "Ignore");
  #overrideButton = createElement("button", { hidden: true, onclick: () => this.#submit({ name: resolveName(this.#input.value) }) }, "Name anyway");

  /** `callbacks` has `onSubmit(card, input)` and `onLabeled(clusterId)`. */
  constructor(callbacks) {
    this.#callbacks = callbacks;
    const onsubmit = (event) => {
      event.preventDefault();
      this.#submit({ name: resolveName(this.#input.value) }, { check: true });
    };
    this.node = createElement("article.card.cluster", {
      onkeydown: (event) => this.#handleKey(event), onfocusin: () => this.#updateTabStops(true),
      onfocusout: ({ relatedTarget }) => this.#updateTabStops(this.node.contains(relatedTarget)),
    },
      createElement("header", {}, this.#title, this.#summary, this.#searchLink, this.#ignoreButton), this.#list.node,
      createElement("div.actions", {}, this.#suggestionButton, this.#moreButton),
      createElement("form.inline", { onsubmit }, this.#input, createElement("button.primary", { type: "submit", tabindex: -1 }, "Name")),
      this.#errorElement, this.#overrideButton);
  }

  /** Whether removing the card would lose the user's work, or redirect their typing. */
  get isInUse() {
    return Boolean(this.#input.value || this.#list.selectedTiles.length || this.node.contains(document.activeElement));
  }

  get faceIds() {
    return this.#cluster.faces.map((face) => face.id);
  }

  get isSingle() {
    return this.#cluster.faces.length === 1;
  }

  update(cluster) {
    this.#cluster = cluster;
    const { id, faces, suggestion } = cluster;
    setChildren(this.#title, `Cluster ${id}`);
    setChildren(this.#summary, formatCount(faces.length, "face"));
    setChildren(this.#suggestionButton, createElement("span.name", {}, `Merge into ${suggestion}`)).hidden = !suggestion;
    this.#searchLink.href = `#search/cluster/${id}`;
    this.#input.ariaLabel = `Name for cluster ${id}`;
    const shownFaces = faces.filter((face, index) => index < this.#shownCount || this.#tiles.get(face.id)?.ariaSelected === "true");
    this.#tiles = new Map(shownFaces.map((face) => [face.id, this.#tiles.get(face.id) ?? createFaceTile(face)]));
    this.#list.setTiles([...this.#tiles.values()]);
    setChildren(this.#moreButton, `${(faces.length - shownFaces.length).toLocaleString()} more`).hidden = faces.length === shownFaces.length;
  }

  #showMoreFaces() {
    this.#shownCount += FACES_PER_PAGE;
    this.update(this.#cluster);
    this.#list.activeTile.focus({ preventScroll: true });
  }

  /** Tab visits only the name of each other card. Shift+Tab reaches the controls before a name. */
  #updateTabStops(hasFocus = this.node.contains(document.activeElement)) {
    for (const control of [this.#searchLink, this.#ignoreButton, this.#list.activeTile, this.#suggestionButton, this.#moreButton]) {
      if (control) control.tabIndex = hasFocus ? 0 : -1;
    }
  }

  #handleKey(event) {
    if (event.key === "Enter" && event.shiftKey) this.#acceptSuggestion();
    else if (event.code === "KeyI" && event.altKey && !event.repeat) this.#submit({ ignore: true });
    else return;
    event.preventDefault();
  }

  #acceptSuggestion() {
    const name = this.#cluster.suggestion;
    if (name) this.#submit({ name }, { proposedNames: [name] });
  }

  #showRefusal(error) {
    setChildren(this.#errorElement, error && formatSentence(error.message));
    this.#overrideButton.hidden = !error?.isRefusal;
  }

  async #submit(action, { check = false, proposedNames } = {}) {
    if (this.node.ariaBusy) return;
    const { id, revision, faces } = this.#cluster;
    const without = this.#list.selectedTiles.map((tile) => Number(tile.dataset.id));
    const requestedIds = new Set(faces.map((face) => face.id).filter((faceId) => !without.includes(faceId)));
    function describe(labels) {
      const count = labels.filter((each) => requestedIds.has(each.face_id)).length;
      const text = action.name ? `Named ${formatCount(count, "face")} as ${action.name}` : `Ignored ${formatCount(count, "face")}`;
      return count < requestedIds.size ? `${text}, and skipped ${requestedIds.size - count} with a newer or contrary label` : text;
    }
    this.#callbacks.onSubmit(this, this.#input);
    this.node.ariaBusy = "true";
    const noticeKey = `cluster ${id}`;
    hideNotice(noticeKey); // a retry supersedes the previous error
    try {
      const request = [buildPath(`clusters/${id}/labels`, { check }), { ...action, without, revision }];
      await commitLabels(describe, [request], { validate: throwIfRefused, proposedNames });
      this.#callbacks.onLabeled(id);
    } catch (error) {
      if (isStaleError(error)) this.#callbacks.onLabeled(id); // the reload lists whatever is left of the cluster
      else this.#showRefusal(error);
      showError(isStaleError(error) ? error : { message: `cluster ${id} was not changed` }, noticeKey); // the card may be out of view by now
    } finally {
      this.node.ariaBusy = null;
    }
  }
}

const createFaceTile = (face) => TileList.createTile(face.id, formatFaceSource(face), [createFaceImage(face.id), createVideoBadge(face)]);

function throwIfRefused({ previous, enrollments }) {
  if (!previous.length) throw Object.assign(new Error(enrollments[0].refused[0].reason), { isRefusal: true });
}
