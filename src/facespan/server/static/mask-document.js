// The masks of one redaction: their edits, which can be undone, and their storage on the server.

import { getJson, sendRequest } from "./api.js";
import { commitChange } from "./changes.js";
import { hideNotice, showNotice } from "./notices.js";
import { createTaskQueue } from "./tasks.js";

export const ROUNDING_SECONDS = 0.001; // a time this far before a frame still means that frame
const SYNC_MILLISECONDS = 5000;
const documents = new Map(); // by redaction id; an undo still works after its view has closed

addEventListener("beforeunload", (event) => [...documents.values()].some((each) => each.isUnsaved) && event.preventDefault());

/** Returns the box of a mask in a frame `{ start, end }` of a video or on a `{ page }`, as the server computes it. */
export function getMaskBox({ keyframes, page = null }, frame) {
  if (frame.page) return (page ?? 1) === frame.page ? encloseBoxes(keyframes) : null;
  if (keyframes[0].time >= frame.end || keyframes.at(-1).time < frame.start - ROUNDING_SECONDS) return null; // for speed
  const { before, within, after } = splitKeyframes(keyframes, frame);
  if (within.length) return encloseBoxes(within);
  const [a, b] = [before.at(-1), after[0]];
  return a && b ? a.box.map((value, index) => Math.round(value + ((b.box[index] - value) * (frame.start - a.time)) / (b.time - a.time))) : null;
}

export function splitKeyframes(keyframes, { start, end }) {
  const getSide = ({ time }) => (time < start - ROUNDING_SECONDS ? "before" : time < end - ROUNDING_SECONDS ? "within" : "after");
  return { before: [], within: [], after: [], ...Object.groupBy(keyframes, getSide) };
}

function encloseBoxes(keyframes) {
  const [x, y] = [0, 1].map((axis) => Math.min(...keyframes.map(({ box }) => box[axis])));
  const [right, bottom] = [0, 1].map((axis) => Math.max(...keyframes.map(({ box }) => box[axis] + box[axis + 2])));
  return [x, y, right - x, bottom - y];
}

export async function openMaskDocument(id) {
  if (!documents.has(id)) documents.set(id, new MaskDocument(id));
  await documents.get(id).load();
  return documents.get(id);
}

class MaskDocument {
  masks = new Map(); // by a key of this page, because a mask needs no id; a mask is never mutated
  isUnsaved = false;
  onChange = null;
  #entry;
  #keyCount = 0;
  #timer;
  #enqueueRequest = createTaskQueue();

  constructor(id) {
    this.path = `redactions/${id}`;
  }

  createKey() {
    return ++this.#keyCount;
  }

  /** A draft, which holds edits that no server has received, applies to any upload of the same file. */
  async load() {
    const [entry] = (await this.#enqueueRequest(() => getJson(`${this.path}/masks`))).files;
    this.#entry = entry;
    if (this.isUnsaved) return;
    const draft = JSON.parse(sessionStorage.getItem(entry.sha256));
    if (draft) this.applyChanges(this.#listReplacements(draft));
    else if (JSON.stringify(entry.masks) !== JSON.stringify([...this.masks.values()])) this.masks = new Map(entry.masks.map((mask) => [this.createKey(), mask]));
  }

  /** `changes` lists `[key, mask]` pairs, in which null deletes a mask. Returns the changes that revert them. */
  applyChanges(changes) {
    const previous = changes.map(([key]) => [key, this.masks.get(key)]);
    for (const [key, mask] of changes) {
      if (mask) this.masks.set(key, mask);
      else this.masks.delete(key);
    }
    this.#storeDraft();
    this.onChange?.();
    this.#synchronize();
    return previous;
  }

  commitChanges(description, changes) {
    const previous = this.applyChanges(changes);
    commitChange(description, () => () => this.applyChanges(previous));
  }

  /** The server validates the file, and selects the entry of this upload. */
  async importFile(file) {
    const { files } = await this.#enqueueRequest(async () => {
      await sendRequest("PUT", `${this.path}/masks`, { body: file });
      return getJson(`${this.path}/masks`);
    });
    this.commitChanges(`Loaded ${file.name}`, this.#listReplacements(files[0].masks));
  }

  toJSON() {
    return { format: 1, files: [{ ...this.#entry, masks: [...this.masks.values()] }] };
  }

  /** Resolves when the server has the current masks, even if another client had replaced them. */
  save({ onlyIfUnsaved = false } = {}) {
    return this.#enqueueRequest(async () => {
      if (onlyIfUnsaved && !this.isUnsaved) return;
      const text = JSON.stringify(this);
      await sendRequest("PUT", `${this.path}/masks`, { body: new Blob([text], { type: "application/json" }) });
      if (text !== JSON.stringify(this)) return;
      this.isUnsaved = false;
      sessionStorage.removeItem(this.#entry.sha256);
    });
  }

  /** `onChange` marks an open editor, whose requests keep the upload from expiring. */
  setListener(onChange) {
    this.onChange = onChange;
    this.#scheduleSync();
  }

  #listReplacements(masks) {
    return [...[...this.masks.keys()].map((key) => [key, null]), ...masks.map((mask) => [this.createKey(), mask])];
  }

  #storeDraft() {
    this.isUnsaved = true;
    try {
      sessionStorage.setItem(this.#entry.sha256, JSON.stringify([...this.masks.values()]));
    } catch { // over the quota; the warning before an unload remains
      sessionStorage.removeItem(this.#entry.sha256);
    }
  }

  #scheduleSync() {
    clearTimeout(this.#timer);
    if (this.onChange || this.isUnsaved) this.#timer = setTimeout(() => this.#synchronize(), SYNC_MILLISECONDS);
  }

  async #synchronize() {
    try {
      await (this.isUnsaved ? this.save({ onlyIfUnsaved: true }) : getJson(this.path));
      hideNotice("masks");
    } catch (error) {
      if (error.status === 404) {
        this.#storeDraft();
        this.isUnsaved = false;
        return showNotice("masks", "The server no longer has this upload. Upload the same file in this tab to continue with your edits.", { isError: true, timeout: 60_000 });
      }
      if (this.isUnsaved) showNotice("masks", `Your edits are not saved yet, because ${error.message}. The page keeps trying.`, { isError: true });
    }
    this.#scheduleSync();
  }
}
