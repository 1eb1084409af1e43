// A paginated grid of faces, with a toolbar and shortcuts that label the selected ones.

import { getJson } from "./api.js";
import { waitForChanges } from "./changes.js";
import { createElement, setChildren } from "./dom.js";
import { applyFaceAction, FACE_ACTIONS } from "./face-actions.js";
import { formatCount, formatEvidence, formatFaceSource } from "./format.js";
import { createFaceImage } from "./images.js";
import { TileList } from "./tile-list.js";
import { openViewer } from "./viewer.js";

const PAGE_SIZE = 60;

/** Returns the `fetchPage` of a search with the parameters `query`. */
export function createFaceSearch(query) {
  return async (cursor, limit) => {
    const page = await getJson("faces", { ...query, uploads: true, limit, cursor });
    return { faces: page.faces.map((face) => ({ ...face, candidate: face.name, ignored: Boolean(query.ignored) })), cursor: page.next_cursor };
  };
}

export class FaceGrid {
  #options;
  #list;
  #faces = new Map(); // by face id
  #tiles = new Map(); // by face id
  #cursor = null;
  #version = 0;
  #actionButtons;
  #status = createElement("span.muted");
  #moreButton = createElement("button.more", { onclick: () => this.#loadNextPage() }, "Show more");
  #toolbar;

  /**
   * `fetchPage(cursor, limit)` resolves to `{ faces, cursor }`. After an action, a face stays if
   * `includesFace` accepts it. `actionNames` are keys of FACE_ACTIONS.
   */
  constructor(options) {
    this.#options = { getTitle: (face) => face.name ?? "Unknown", createImage: (face) => createFaceImage(face.face_id), ...options };
    this.#list = new TileList({
      label: "Faces", selectsOnClick: options.selectsOnClick, onChange: () => this.#updateToolbar(),
      onOpen: (tile) => openViewer([...this.#faces.keys()], Number(tile.dataset.id)),
    });
    this.#actionButtons = new Map(options.actionNames.map((name) => FACE_ACTIONS[name]).map((action) => [
      action,
      createElement("button", { "aria-keyshortcuts": action.key, onclick: () => this.#applyAction(action) }, action.label, createElement("kbd", { "aria-hidden": "true" }, action.key)),
    ]));
    const selectButton = createElement("button.quiet", { onclick: () => this.#list.setSelected(this.#list.tiles, !this.#list.selectedTiles.length) }, "Select all");
    this.#toolbar = createElement("div.toolbar", {}, selectButton, this.#status, createElement("div.actions", {}, [...this.#actionButtons.values()]));
    this.#list.node.classList.add(options.isLarge ? "large" : "medium");
    this.node = createElement("section.face-grid", { onkeydown: (event) => this.#handleKey(event) }, this.#toolbar, this.#list.node, this.#moreButton, options.emptyState);
  }

  focus() {
    this.#list.activeTile?.focus({ preventScroll: true });
  }

  /** Loads as many faces as are shown. The selection and the focus stay. */
  async refresh() {
    const [version, faces] = [++this.#version, []];
    await waitForChanges();
    let cursor = null;
    do {
      const page = await this.#options.fetchPage(cursor, Math.min(Math.max(this.#faces.size, PAGE_SIZE), 1000));
      faces.push(...page.faces);
      ({ cursor } = page);
    } while (cursor && faces.length < this.#faces.size);
    if (version !== this.#version) return;
    this.#faces.clear();
    this.#addPage({ faces, cursor });
  }

  async #loadNextPage() {
    const version = ++this.#version;
    const page = await this.#options.fetchPage(this.#cursor, PAGE_SIZE);
    if (version === this.#version) this.#addPage(page);
  }

  #addPage({ faces, cursor }) {
    for (const face of faces) this.#faces.set(face.face_id, face); // copies of a file share their faces
    this.#cursor = cursor;
    this.#render();
  }

  #render() {
    this.#tiles = new Map([...this.#faces].map(([id, face]) => [id, this.#updateTile(face)]));
    this.#list.setTiles([...this.#tiles.values()]);
    this.#moreButton.hidden = !this.#cursor;
    this.#toolbar.hidden = !this.#faces.size || !this.#actionButtons.size;
    this.#options.emptyState.hidden = this.#faces.size > 0;
  }

  #updateTile(face) {
    // The image can include the candidate's portrait, so another candidate needs a new tile.
    const previousTile = this.#tiles.get(face.face_id);
    const tile = previousTile?.dataset.candidate === String(face.candidate) ? previousTile : TileList.createTile("", this.#options.createImage(face), createElement("strong.name"), createElement("small.muted.name"));
    const [title, detail] = [this.#options.getTitle(face), (this.#options.getDetail ?? formatFaceSource)(face)];
    [tile.children[1].textContent, tile.children[2].textContent] = [title, detail];
    tile.ariaLabel = tile.title = [...new Set([title, detail, formatFaceSource(face), formatEvidence(face)])].filter(Boolean).join(", ");
    Object.assign(tile.dataset, { id: face.face_id, candidate: face.candidate });
    return tile;
  }

  /** Without a selection, a shortcut applies to the focused face. */
  #listTargets(includeFocused) {
    const { selectedTiles, activeTile } = this.#list;
    const tiles = selectedTiles.length || !includeFocused ? selectedTiles : [activeTile].filter((tile) => tile === document.activeElement);
    return tiles.map((tile) => this.#faces.get(Number(tile.dataset.id)));
  }

  #updateToolbar() {
    const faces = this.#listTargets(false);
    for (const [action, button] of this.#actionButtons) button.disabled = !faces.some((face) => action.getBody(face));
    setChildren(this.#status, faces.length ? `${faces.length.toLocaleString()} selected` : `${formatCount(this.#faces.size, "face")}${this.#cursor ? " shown" : ""}`);
    this.#toolbar.firstChild.textContent = faces.length ? "Select none" : "Select all";
  }

  #handleKey(event) {
    const action = [...this.#actionButtons.keys()].find(({ key }) => key === event.key.toLowerCase());
    if (!action || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    event.preventDefault();
    this.#applyAction(action);
  }

  async #applyAction(action) {
    const showPredictions = (faces) => {
      this.#version += 1;
      for (const face of faces) {
        if (this.#options.includesFace(face)) this.#faces.set(face.face_id, face);
        else this.#faces.delete(face.face_id);
      }
      this.focus();
      this.#list.setSelected(this.#list.tiles, false);
      this.#render();
    };
    try {
      await applyFaceAction(action, this.#listTargets(true), showPredictions);
    } catch (error) {
      this.refresh();
      throw error;
    }
    // Cleared labels leave the name to the scores, which the server computes.
    if (this.#faces.size && action !== FACE_ACTIONS.clear && action !== FACE_ACTIONS.restore) return;
    await this.refresh();
    if (document.activeElement === document.body) this.focus();
  }
}
