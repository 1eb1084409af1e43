// A grid of tiles with one tab stop, arrow keys and multiple selection.

import { clamp, countGridColumns, createElement, createIcon, syncChildren } from "./dom.js";

export class TileList {
  activeTile = null;
  #options;
  #anchorTile = null;

  /** A click selects if `selectsOnClick` is true or there is a selection, and otherwise calls `onOpen` with the tile's id. */
  constructor(options) {
    this.#options = options;
    this.node = createElement("div.tiles", {
      role: "listbox", "aria-multiselectable": "true", "aria-label": options.label,
      onclick: (event) => this.#handleClick(event),
      onkeydown: (event) => this.#handleKey(event),
      onfocusin: ({ target }) => this.#activateTile(target),
    });
  }

  static createTile(id, label, image, ...captions) {
    return createElement("div.tile", { role: "option", "data-id": id, "aria-selected": "false", "aria-label": label, title: label, tabindex: -1 },
      createElement("div.tile-image", {}, image, createElement("span.select", {}, createIcon("check")), createElement("span.open", {}, createIcon("expand"))),
      ...captions);
  }

  get tiles() {
    return [...this.node.children];
  }

  get selectedTiles() {
    return this.tiles.filter((tile) => tile.ariaSelected === "true");
  }

  /** If the active tile is removed, the tile that takes its position inherits the focus. */
  setTiles(tiles) {
    const [previousTiles, remainingTiles] = [this.tiles, new Set(tiles)];
    const hadFocus = this.node.contains(document.activeElement);
    const index = previousTiles.filter((tile) => remainingTiles.has(tile) || tile === this.activeTile).indexOf(this.activeTile);
    const activeTile = remainingTiles.has(this.activeTile) ? this.activeTile : tiles[clamp(index, 0, tiles.length - 1)];
    syncChildren(this.node, tiles);
    if (this.tiles.some((tile, each) => tile !== tiles[each])) {
      // The other tiles move around the active one, which would lose its focus.
      activeTile.before(...tiles.slice(0, tiles.indexOf(activeTile)));
      activeTile.after(...tiles.slice(tiles.indexOf(activeTile) + 1));
    }
    this.node.hidden = !tiles.length;
    this.#activateTile(activeTile);
    if (hadFocus) this.activeTile?.focus({ preventScroll: true });
  }

  setSelected(tiles, isSelected) {
    for (const tile of tiles) tile.ariaSelected = String(isSelected);
    this.#options.onChange?.();
  }

  #activateTile(tile) {
    if (this.activeTile) this.activeTile.tabIndex = -1;
    this.activeTile = tile ?? null;
    if (tile) tile.tabIndex = 0;
    this.#options.onChange?.();
  }

  #toggleTile(tile) {
    this.#anchorTile = tile;
    this.setSelected([tile], tile.ariaSelected !== "true");
  }

  #selectRange(from, to) {
    const { tiles } = this;
    const [first, last] = [tiles.indexOf(from?.isConnected ? from : to), tiles.indexOf(to)].sort((a, b) => a - b);
    this.setSelected(tiles.slice(first, last + 1), true);
  }

  #handleClick({ target, shiftKey, ctrlKey, metaKey }) {
    const tile = target.closest(".tile");
    if (!tile) return;
    const selects = this.#options.selectsOnClick || ctrlKey || metaKey || target.closest(".select") || this.selectedTiles.length;
    if (shiftKey) this.#selectRange(this.#anchorTile, tile);
    else if (selects && !target.closest(".open")) this.#toggleTile(tile);
    else this.#options.onOpen(Number(tile.dataset.id));
  }

  #handleKey(event) {
    const [{ tiles }, tile, columnCount] = [this, this.activeTile, countGridColumns(this.node)];
    const offsets = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount, Home: -Infinity, End: Infinity };
    if (event.altKey) return;
    if (event.key in offsets) {
      const target = tiles[clamp(tiles.indexOf(tile) + offsets[event.key], 0, tiles.length - 1)];
      if (event.shiftKey) this.#selectRange(tile, target);
      target.focus();
    } else if (event.key === " ") this.#toggleTile(tile);
    else if (event.key === "Enter") this.#options.onOpen(Number(tile.dataset.id));
    else if (event.key === "Escape") this.setSelected(tiles, false);
    else if (event.key === "a" && (event.ctrlKey || event.metaKey)) this.setSelected(tiles, true);
    else return;
    event.preventDefault();
  }
}
