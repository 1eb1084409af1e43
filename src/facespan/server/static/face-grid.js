// A paginated grid of faces, with a toolbar and shortcuts that label the selected ones.

import { getJson } from "./api.js";
import { waitForChanges } from "./changes.js";
import { createElement, setChildren } from "./dom.js";
import { applyFaceAction, CHOICE_ACTIONS, FACE_ACTIONS } from "./face-actions.js";
import { formatCount, formatEvidence, formatFaceSource, formatFileName } from "./format.js";
import { createFaceImage, createVideoBadge } from "./images.js";
import { formatCloseCall, listLikelyNames } from "./likely-people.js";
import { createTaskQueue } from "./tasks.js";
import { TileList } from "./tile-list.js";
import { openViewer } from "./viewer.js";

const PAGE_SIZE = 60;
const REACTION_MILLISECONDS = 400; // earlier input was meant for the tile that a refresh replaced

/** Returns the `fetchPage` of a search with the parameters `query`. */
export function createFaceSearch(query) {
  return async (cursor, limit) => {
    const page = await getJson("faces", { ...query, limit, cursor });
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
  #enqueueRefresh = createTaskQueue();
  #labelsBeforeAnswer = new Map(); // as JSON, by face id
  #replacement = null;
  #actionButtons;
  #status = createElement("span.muted");
  #moreButton = createElement("button.more", { onclick: () => this.#loadNextPage() }, "Show more");
  #toolbar;

  /**
   * `fetchPage(cursor, limit)` resolves to `{ faces, cursor }`. After an action, a face stays if
   * `includesFace` accepts it. `actionNames` are keys of FACE_ACTIONS. With `isQueue`, each tile offers
   * its likely people, with images from `createPortrait(name)`, and each action is followed by a refresh.
   * With `isGrouped`, each run of faces with the same `group` starts a row, and can be selected as a whole.
   */
  constructor(options) {
    this.#options = { getTitle: (face) => face.name ?? formatCloseCall(face) ?? "Unknown", createImage: (face) => createFaceImage(face.face_id), ...options };
    this.#list = new TileList({
      label: "Faces", selectsOnClick: options.selectsOnClick, onChange: () => this.#updateToolbar(),
      onOpen: (faceId) => openViewer([...this.#faces.values()], faceId),
    });
    this.#actionButtons = new Map(options.actionNames.map((name) => FACE_ACTIONS[name]).map((action) => [
      action,
      createElement("button", { "aria-keyshortcuts": action.key, onclick: () => this.#applyAction(action) }, action.label, createElement("kbd", { "aria-hidden": "true" }, action.key)),
    ]));
    const selectButton = createElement("button.quiet", { onclick: () => this.#list.setSelected(this.#list.tiles, !this.#list.selectedTiles.length) }, "Select all");
    const groupButton = options.isGrouped && createElement("button.quiet", { onclick: () => this.#selectGroups() }, "Select cluster");
    this.#toolbar = createElement("div.toolbar", {}, selectButton, groupButton, this.#status, createElement("div.actions", {}, [...this.#actionButtons.values()]));
    this.#list.node.classList.add(options.isLarge ? "large" : "medium");
    this.#list.node.classList.toggle("queue", Boolean(options.isQueue));
    this.node = createElement("section.face-grid", { onkeydown: (event) => this.#handleKey(event) }, this.#toolbar, this.#list.node, this.#moreButton, options.emptyState);
  }

  focus() {
    this.#list.activeTile?.focus({ preventScroll: true });
  }

  /** Loads as many faces as are shown. The selection and the focus stay. */
  refresh() {
    const version = ++this.#version;
    return this.#enqueueRefresh(() => version === this.#version && this.#reloadFaces(version));
  }

  async #reloadFaces(version) {
    await waitForChanges();
    const faces = [];
    let cursor = null;
    do {
      const page = await this.#options.fetchPage(cursor, Math.min(Math.max(this.#faces.size, PAGE_SIZE), 1000));
      faces.push(...page.faces);
      ({ cursor } = page);
    } while (cursor && faces.length < this.#faces.size);
    if (version !== this.#version) return;
    if (this.#options.isQueue) return this.#replaceQueue(faces);
    this.#faces.clear();
    this.#addPage({ faces, cursor });
  }

  /** The faces up to the active one keep their order, and a face whose answer was undone gets the focus. */
  #replaceQueue(faces) {
    const { tiles, activeTile } = this.#list;
    const [shownIds, index] = [[...this.#faces.keys()], Math.max(tiles.indexOf(activeTile), 0)];
    const facesById = new Map(faces.map((face) => [face.face_id, face]));
    const undoneIds = faces.filter((face) => this.#labelsBeforeAnswer.get(face.face_id) === JSON.stringify(face.labels)).map((face) => face.face_id);
    for (const id of undoneIds) this.#labelsBeforeAnswer.delete(id);
    const order = [...shownIds.slice(0, index), ...undoneIds, shownIds[index], ...facesById.keys()];
    const hasFocus = this.node.contains(document.activeElement) || document.activeElement === document.body;
    this.#faces = new Map(order.filter((id) => facesById.has(id)).map((id) => [id, facesById.get(id)]));
    this.#render();
    if (undoneIds.length && hasFocus) this.#tiles.get(undoneIds[0]).focus();
    else if (hasFocus && !this.#toolbar.contains(document.activeElement)) this.focus();
    const movedTiles = new Set(this.#list.tiles.filter((tile, each) => tile !== tiles[each]));
    const isExpected = !tiles.length || undoneIds.length > 0; // the user waits for the first load and for an undo
    this.#replacement = isExpected ? null : { time: performance.now(), movedTiles, hasNewFocus: this.#list.activeTile !== activeTile };
  }

  get #recentReplacement() {
    return this.#replacement && performance.now() - this.#replacement.time < REACTION_MILLISECONDS ? this.#replacement : null;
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
    [...this.#faces.values()].forEach((face, index, faces) => this.#tiles.get(face.face_id).classList.toggle("group-start", face.group !== faces[index - 1]?.group));
    this.#moreButton.hidden = !this.#cursor;
    this.#toolbar.hidden = !this.#faces.size || !this.#actionButtons.size;
    this.#options.emptyState.hidden = this.#faces.size > 0;
  }

  #updateTile(face) {
    const names = this.#options.isQueue ? listLikelyNames(face) : [];
    const previousTile = this.#tiles.get(face.face_id);
    const tile = previousTile?.dataset.choices === JSON.stringify(names) ? previousTile : this.#createTile(face, names);
    const [title, detail] = [this.#options.getTitle(face), (this.#options.getDetail ?? formatFileName)(face)];
    [tile.children[1].textContent, tile.children[2].textContent] = [title, detail];
    const choices = names.map((name, index) => `press ${CHOICE_ACTIONS[index].key} for ${name}`);
    const extraTexts = [formatFaceSource(face), formatEvidence(face)].filter((text) => text !== title && !detail.endsWith(text));
    tile.ariaLabel = tile.title = [title, ...choices, detail, ...extraTexts].filter(Boolean).join(", ");
    return tile;
  }

  /** An option cannot contain a tab stop, so the keyboard reaches the choices by their shortcuts. */
  #createTile(face, names) {
    const choices = names.map((name, index) => {
      const action = CHOICE_ACTIONS[index];
      const onclick = (event) => {
        event.stopPropagation();
        if (!this.#recentReplacement?.movedTiles.has(tile)) this.#applyAction(action, [this.#faces.get(face.face_id)]);
      };
      return createElement("div.choice", { role: "button", title: name, "aria-keyshortcuts": action.key, onclick },
        this.#options.createPortrait(name), createElement("span.name", {}, name), createElement("kbd", { "aria-hidden": "true" }, action.key));
    });
    const tile = TileList.createTile(face.face_id, "", [this.#options.createImage(face), createVideoBadge(face)], createElement("strong.name"), createElement("small.muted.name"), ...choices);
    tile.dataset.choices = JSON.stringify(names);
    return tile;
  }

  /** Without a selection, a shortcut applies to the focused face. */
  #listTargets(includeFocused) {
    const { selectedTiles, activeTile } = this.#list;
    const tiles = selectedTiles.length || !includeFocused ? selectedTiles : [activeTile].filter((tile) => tile === document.activeElement);
    return tiles.map((tile) => this.#faces.get(Number(tile.dataset.id)));
  }

  /** Selects the groups of the selected faces, or that of the active one. */
  #selectGroups() {
    const { tiles, selectedTiles, activeTile } = this.#list;
    const getGroup = (tile) => this.#faces.get(Number(tile.dataset.id)).group ?? tile;
    const groups = new Set((selectedTiles.length ? selectedTiles : [activeTile]).map(getGroup));
    this.#list.setSelected(tiles.filter((tile) => groups.has(getGroup(tile))), true);
  }

  #updateToolbar() {
    const faces = this.#listTargets(false);
    for (const [action, button] of this.#actionButtons) button.disabled = !faces.some((face) => action.getBody(face));
    setChildren(this.#status, faces.length ? `${faces.length.toLocaleString()} selected` : `${formatCount(this.#faces.size, "face")}${this.#cursor ? " shown" : ""}`);
    this.#toolbar.firstChild.textContent = faces.length ? "Select none" : "Select all";
  }

  #handleKey(event) {
    const actions = [...this.#actionButtons.keys(), ...(this.#options.isQueue ? CHOICE_ACTIONS : [])];
    const action = actions.find(({ key }) => key === event.key.toLowerCase());
    if (!action || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    event.preventDefault();
    if (!this.#recentReplacement?.hasNewFocus) this.#applyAction(action);
  }

  async #applyAction(action, targets = this.#listTargets(true)) {
    const showPredictions = (faces) => {
      this.#version += 1;
      this.#list.setSelected(this.#list.tiles, false); // while each selected tile has its face
      for (const face of faces) {
        if (this.#options.includesFace(face)) this.#faces.set(face.face_id, face);
        else this.#faces.delete(face.face_id);
      }
      this.focus();
      this.#render();
    };
    let hasChanged;
    try {
      hasChanged = await applyFaceAction(action, targets, showPredictions);
      if (hasChanged) for (const face of targets.filter((each) => action.getBody(each))) this.#labelsBeforeAnswer.set(face.face_id, JSON.stringify(face.labels));
    } catch (error) {
      this.refresh();
      throw error;
    }
    // An answer settles other faces of a queue, and cleared labels leave the name to the scores.
    const isStale = !this.#faces.size || this.#options.isQueue || action === FACE_ACTIONS.clear || action === FACE_ACTIONS.restore;
    if (hasChanged && isStale) await this.refresh();
    if (document.activeElement === document.body) this.focus();
  }
}
