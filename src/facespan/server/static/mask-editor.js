// The mask editor: the preview with its masks, the people, the moments to check and the downloads.

import { fetchBlob, fetchResponse, getJson, sendRequest, waitForJob } from "./api.js";
import { BoxEditor, containsPoint, positionBox } from "./box-editor.js";
import { createElement, createHeading, createIcon, createIconButton, setChildren, syncChildren } from "./dom.js";
import { saveBlob } from "./downloads.js";
import { formatJobProgress, formatSentence, formatTime } from "./format.js";
import { FramePlayer } from "./frame-player.js";
import { createLazyImage } from "./images.js";
import { getMaskBox, openMaskDocument, splitKeyframes } from "./mask-document.js";
import { hideNotice, showNotice, showToast } from "./notices.js";
import { Stage } from "./stage.js";

const STYLES = { blur: "Blur", pixelate: "Pixelate", solid: "Solid black" };
const HINT = "Drag on the picture to add a mask. Arrow keys move the selected mask, and with Shift they resize it. Delete removes it. Comma and period step through the frames.";

export async function createMaskEditor(redaction) {
  const masks = await openMaskDocument(redaction.id);
  const player = new FramePlayer(redaction, () => isReady && renderEditor());
  const stage = new Stage({ isZoomable: true, onSelect: () => {} });
  const boxEditor = new BoxEditor("Selected mask", { onDraw: addMask, onChange: moveMask, onConfirm: () => isAdding && addMask(boxEditor.box) });
  const followTasks = new Map(); // `{ mask, controller, promise }` by key
  const nodesByKey = new Map();
  let { people, moments } = redaction;
  let [isReady, isAdding, selectedKey, momentIndex, download] = [false, false, null, -1, null];

  const createButton = (label, onclick, selector = "button") => createElement(selector, { onclick }, label);
  const getPersonName = (person) => person.name ?? `Person ${people.indexOf(person) + 1}`;
  const listPersonMasks = (person) => [...masks.masks].filter(([, mask]) => person.mask_ids.includes(mask.id));
  const listCurrentMasks = () => [...masks.masks].map(([key, mask]) => ({ key, mask, box: getMaskBox(mask, player.frame) })).filter(({ box }) => box);
  const findFrameIndex = ({ start, page }) => (player.isVideo ? player.findIndex(start ?? 0) : (page ?? 1) - 1);
  const [maskLayer, momentLayer, maskList, peopleList] = ["div", "div", "ul.mask-list", "ul.mask-people"].map((selector) => createElement(selector));
  const canvas = createElement("div.mask-canvas", {}, player.element, maskLayer, momentLayer, boxEditor.node);
  const momentText = createElement("p.text", { "aria-live": "polite" });
  const addButton = createButton("Add mask", () => (isAdding ? addMask(boxEditor.box) : startMask()));
  const hideButton = createButton("Disable", () => editMask("Changed a mask", ({ hidden }) => ({ hidden: !hidden })));
  const editButtons = [createButton("Delete mask", deleteMask, "button.danger"), hideButton, ...player.isVideo ? [
    createButton("Start here", () => editKeyframes("Shortened a mask", boxEditor.box, { keepsBefore: false })),
    createButton("End here", () => editKeyframes("Shortened a mask", boxEditor.box, { keepsAfter: false })),
    createButton("Follow from here", () => followMask(selectedKey, boxEditor.box, false))] : []];
  const styleSelect = createElement("select", { "aria-label": "Style", onchange: () => (canvas.dataset.style = sessionStorage.maskStyle = styleSelect.value) },
    Object.entries(STYLES).map(([value, label]) => createElement("option", { value, selected: value === sessionStorage.maskStyle }, label)));
  const fileInput = createElement("input", { type: "file", accept: ".json", hidden: true, onchange: loadMasks });

  function selectMask(key) {
    [selectedKey, isAdding] = [key, false];
    player.pause();
    renderEditor();
  }

  function startMask() {
    selectMask(null);
    isAdding = true;
    stage.zoomBy(0); // the new box is in the middle of the whole picture
    boxEditor.setBox(stage.getCenterBox());
    boxEditor.focus();
    renderEditor();
  }

  /** Until its subject is followed, a mask lasts for the whole video, so that no failure can uncover a frame. */
  function addMask(box, key = masks.createKey()) {
    const ids = [...masks.masks.values(), ...people.flatMap((person) => person.mask_ids.map((id) => ({ id })))].map(({ id }) => id ?? 0);
    const keyframes = player.isVideo ? [player.times[0], player.times.at(-1)].map((time) => ({ time, box })) : [{ box }];
    [selectedKey, isAdding] = [key, false];
    masks.commitChanges("Added a mask", [[key, { id: masks.masks.get(key)?.id ?? ids.reduce((a, b) => Math.max(a, b), 0) + 1, hidden: true, page: player.frame.page, keyframes }]]);
    if (player.isVideo) followMask(key, box, true);
  }

  function followMask(key, box, isNew) {
    const [mask, frame, controller] = [masks.masks.get(key), player.frame, new AbortController()];
    followTasks.get(key)?.controller.abort();
    const promise = runTask(masks.path, "following", { body: { time: frame.start, box, backward: isNew }, label: "Following the subject", controller }).then((task) => {
      if (!task || masks.masks.get(key) !== mask) return;
      const changes = [[key, { ...mask, keyframes: [...isNew ? [] : splitKeyframes(mask.keyframes, frame).before, ...task.keyframes] }]];
      if (isNew) masks.applyChanges(changes);
      else masks.commitChanges("Followed a mask", changes);
      if (!task.moments.length) return;
      [moments, momentIndex] = [[...task.moments, ...moments], -1];
      showToast("The mask lost its subject, and stays enlarged there. See the first moment to check.");
      renderEditor();
    }).finally(() => followTasks.get(key)?.controller === controller && followTasks.delete(key));
    followTasks.set(key, { mask, isNew, controller, promise });
  }

  function editMask(description, getFields) {
    const mask = masks.masks.get(selectedKey);
    masks.commitChanges(description, [[selectedKey, { ...mask, ...getFields(mask) }]]);
  }

  function editKeyframes(description, box, { keepsBefore = true, keepsAfter = true } = {}) {
    editMask(description, ({ keyframes }) => {
      const { before, after } = player.isVideo ? splitKeyframes(keyframes, player.frame) : { before: [], after: [] };
      return { keyframes: [...keepsBefore ? before : [], { time: player.frame.start, box }, ...keepsAfter ? after : []] };
    });
  }

  function moveMask(box) {
    if (followTasks.get(selectedKey)?.isNew) addMask(box, selectedKey);
    else if (masks.masks.has(selectedKey)) editKeyframes("Moved a mask", box);
  }

  function deleteMask() {
    addButton.focus({ preventScroll: true });
    masks.commitChanges("Deleted a mask", [[selectedKey, null]]);
  }

  /** The server writes one keyframe on each line, but the masks can be saved without it. */
  async function saveMasks() {
    const blob = await masks.save().then(() => fetchBlob(`${masks.path}/masks`)).catch(() => new Blob([JSON.stringify(masks)]));
    saveBlob(blob, `${redaction.file}.masks.json`);
  }

  async function loadMasks() {
    const [file] = fileInput.files;
    await masks.importFile(file).finally(() => (fileInput.value = ""));
    ({ people } = await getJson(masks.path));
    renderEditor();
  }

  function showMoment(step) {
    momentIndex = (Math.max(momentIndex, -step) + step + moments.length) % moments.length;
    const moment = moments[momentIndex];
    selectMask(null);
    stage.setTarget(moment.boxes[0] ?? null);
    player.seek(findFrameIndex(moment));
  }

  async function renderAndDownload() {
    await Promise.all([...followTasks.values()].map(({ promise }) => promise));
    const items = await downloadCopy(masks, () => styleSelect.value);
    if (items.length) showToast(items.map(({ reason }) => formatSentence(reason)).join(" "));
  }

  /** A pointer selects the smallest mask under it before the box editor handles the same event. */
  function selectAtPointer({ clientX, clientY, target }) {
    player.pause();
    if (isAdding || target.dataset.corner) return;
    const { left, top, width } = canvas.getBoundingClientRect();
    const point = [clientX - left, clientY - top].map((value) => (value * player.size.width) / width);
    const hits = listCurrentMasks().filter(({ box }) => containsPoint(box, point));
    if (!hits.some(({ key }) => key === selectedKey)) selectMask(hits.sort((a, b) => a.box[2] - b.box[2])[0]?.key);
  }

  function handleKey(event) {
    if (event.ctrlKey || event.metaKey) return;
    if (event.key === "," || event.key === ".") player.step(event.key === "," ? -1 : 1);
    else if (["Delete", "Backspace"].includes(event.key) && boxEditor.box && !isAdding) deleteMask();
    else if (event.key === "Escape" && boxEditor.box) {
      addButton.focus({ preventScroll: true });
      selectMask(null);
    }
  }

  function renderMask({ key, mask, box }) {
    if (!nodesByKey.has(key)) {
      const button = createButton(null, () => (selectMask(key), boxEditor.focus()));
      nodesByKey.set(key, { boxNode: createElement("div"), button, item: createElement("li", {}, button) });
    }
    const [nodes, person] = [nodesByKey.get(key), people.find((each) => each.mask_ids.includes(mask.id))];
    const label = `Mask ${mask.id ?? ""}`.trim() + (person || mask.name ? `: ${person ? getPersonName(person) : mask.name}` : "") + (mask.hidden ? "" : " (visible)");
    if (nodes.button.textContent !== label) setChildren(nodes.button, createElement("span.name", {}, label));
    nodes.button.ariaPressed = String(key === selectedKey);
    nodes.boxNode.className = `mask${mask.hidden && key !== selectedKey ? " filled" : ""}`;
    positionBox(nodes.boxNode, box, player.size);
    return nodes;
  }

  function renderMoment() {
    const moment = moments[momentIndex];
    const span = moment?.start == null ? "" : ` at ${formatTime(moment.start, 1)}`;
    const text = moment ? `${momentIndex + 1} of ${moments.length}${span}: ${moment.reason}.` : `${moments.length || "None"} found.`;
    if (momentText.textContent !== text) momentText.textContent = text;
    for (const button of momentButtons) button.disabled = !moments.length;
    const isCurrent = moment && player.index === findFrameIndex(moment);
    setChildren(momentLayer, isCurrent && moment.boxes.map((box) => positionBox(createElement("div.mask.moment"), box, player.size)));
  }

  function renderEditor() {
    for (const [key, { mask, controller }] of followTasks) if (masks.masks.get(key) !== mask) controller.abort();
    const current = listCurrentMasks();
    const [nodes, selected] = [current.map(renderMask), current.find(({ key }) => key === selectedKey)];
    syncChildren(maskLayer, nodes.map(({ boxNode }) => boxNode));
    syncChildren(maskList, nodes.map(({ item }) => item));
    if (!isAdding && !selected && canvas.contains(document.activeElement)) addButton.focus({ preventScroll: true });
    if (!isAdding && !boxEditor.isEditing) boxEditor.setBox(selected?.box ?? null, player.size);
    stage.setMedia(canvas, player.size);
    canvas.classList.toggle("adding", isAdding);
    addButton.textContent = isAdding ? "Confirm mask" : "Add mask";
    hideButton.textContent = selected?.mask.hidden === false ? "Enable" : "Disable";
    for (const button of editButtons) button.disabled = !selected;
    personInputs.forEach((input, index) => {
      const states = new Set(listPersonMasks(people[index]).map(([, mask]) => mask.hidden));
      Object.assign(input, { checked: states.has(false), indeterminate: states.size > 1, disabled: !states.size });
    });
    renderMoment();
  }

  const personInputs = people.map((person, index) => {
    const name = getPersonName(person);
    const onchange = () => masks.commitChanges(`${name} is ${input.checked ? "visible" : "hidden"}`, listPersonMasks(people[index]).map(([key, mask]) => [key, { ...mask, hidden: !input.checked }]));
    const input = createElement("input", { type: "checkbox", onchange });
    peopleList.append(createElement("li", {}, createElement("label", {}, createLazyImage(`${masks.path}/people/${index}/portrait`), input, createElement("span.name", {}, name))));
    return input;
  });
  const momentButtons = [createIconButton("back", "Previous moment", () => showMoment(-1)), createIconButton("forward", "Next moment", () => showMoment(1))];
  const createSection = (title, ...children) => createElement("section", { "aria-label": title }, createElement("h2", {}, title), children);
  const heading = createHeading(redaction.file, null,
    createButton("Load masks", () => fileInput.click()), fileInput,
    createButton("Save masks", saveMasks), styleSelect,
    createButton([createIcon("download"), "Download copy"], () => (download ??= renderAndDownload().finally(() => (download = null))), "button.primary"));
  const body = createElement("div.mask-editor", { onkeydown: handleKey },
    createElement("div", {},
      createElement("div.screen", {}, stage.node, createElement("div.controls", {}, player.controls,
        createIconButton("minus", "Zoom out", () => stage.zoomBy(0.5)), createIconButton("plus", "Zoom in", () => (boxEditor.box && stage.setTarget(boxEditor.box), stage.zoomBy(2))))),
      createElement("div.actions", {}, addButton, editButtons), createElement("p.muted.note.hint", {}, HINT)),
    createElement("div.card", {},
      createSection("Who stays visible", people.length ? peopleList : createElement("p.muted", {}, "No face is clear enough for a portrait.")),
      createSection("Moments to check", createElement("div.inline", {}, momentText, momentButtons)), createSection("Masks in this frame", maskList)));

  canvas.addEventListener("pointerdown", selectAtPointer, { capture: true });
  canvas.dataset.style = styleSelect.value;
  await player.load();
  return {
    nodes: [heading, body],
    refresh: renderEditor,
    focus() {
      isReady = true;
      masks.setListener(renderEditor);
      renderEditor();
    },
    close() {
      masks.setListener(null);
      player.close();
    },
  };
}

/** Resolves to the finished task, or to null once `controller` is aborted, as the notice's button does. */
async function runTask(redactionPath, route, { body, label, controller }) {
  const queued = await sendRequest("POST", `${redactionPath}/${route}`, { body });
  const [path, status] = [`${redactionPath}/tasks/${queued.id}`, createElement("span", { "aria-hidden": "true" })];
  showNotice(queued.id, label, { action: [status, createElement("button", { onclick: () => controller.abort() }, "Cancel")] });
  const onProgress = (job) => (status.textContent = formatJobProgress("Running", job));
  const task = await waitForJob(queued, path, { signal: controller.signal, onProgress, retries: true }).finally(() => hideNotice(queued.id));
  if (controller.signal.aborted) return sendRequest("DELETE", path).then(() => null);
  if (task.error) throw new Error(task.error);
  return { ...task, path };
}

/** Renders again whenever the masks or the style change meanwhile, so that the copy is never stale. Resolves to its moments. */
async function downloadCopy(masks, getStyle) {
  const [controller, getState] = [new AbortController(), () => JSON.stringify([masks, getStyle()])];
  for (;;) {
    const state = getState();
    await masks.save();
    const task = await runTask(masks.path, `rendering?style=${getStyle()}`, { label: "Rendering the copy", controller });
    if (!task) return [];
    if (state !== getState()) continue;
    const { body, getHeader } = await fetchResponse("GET", `${task.path}/copy`, { type: "blob" });
    if (state !== getState()) continue;
    saveBlob(body, decodeURIComponent(getHeader("Content-Disposition").match(/filename(?:="|\*=utf-8'')([^"]*)/)[1]));
    return task.moments;
  }
}
