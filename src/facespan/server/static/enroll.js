// The enrollment view. Its state outlives the view, so a request continues while others are open.

import { buildPath, createFormData, sendRequest } from "./api.js";
import { createCamera } from "./camera.js";
import { requestRefresh } from "./changes.js";
import { createAlert, createElement, createHeading, createIconButton, createProgressBar, setChildren } from "./dom.js";
import { createDropZone } from "./files.js";
import { formatCount, formatProgress, formatSentence } from "./format.js";
import { createLazyImage } from "./images.js";
import { hideNotice, showNotice, showToast } from "./notices.js";
import { createNameInput, findPersonByName, loadPeople } from "./people-store.js";

const FORCEABLE_REASON_CODES = new Set(["face_too_small", "face_blurred", "inconsistent_identity", "duplicate_sample"]);
const HINTS_BY_REASON_CODE = {
  no_face: "Choose another photo in which the face is clearly visible.",
  no_primary_face: "Drop it under Identify, and name the face there.",
};
const MAX_THUMBNAIL_UPLOAD_BYTES = 256 << 20;

const rowsByFile = new Map();
const [list, note, errorElement] = [createElement("ul.file-list"), createElement("p.muted.note"), createAlert()];
const nameInput = createNameInput({ oninput: handleNameInput });
const camera = createCamera(addFiles, errorElement);
const form = createElement("form.card.enroll", { onsubmit },
  createElement("div.sources", {}, createDropZone("Drop their photos or videos", "or choose files", addFiles), camera.node), list,
  createElement("div", {}, createElement("div.inline", {}, createElement("label", {}, "Name", nameInput), createElement("button.primary", { type: "submit" }, "Enroll")), note),
  errorElement);

export const isEnrolling = () => Boolean(form.ariaBusy);

export async function renderEnrollView(id) {
  const person = (await loadPeople()).find((candidate) => candidate.id === Number(id));
  if (person && !isEnrolling() && nameInput.value !== person.name) {
    nameInput.value = person.name;
    handleNameInput();
  }
  if (!isEnrolling()) hideNotice("enrollment");
  return {
    addFiles, close: camera.stopCamera, refresh() {},
    nodes: [createHeading("Enroll", "One photo or a short video is enough. Enroll only people who have agreed to it."), form],
  };
}

/** A refusal, and the button that overrides it, apply only to the name that was submitted. */
function handleNameInput() {
  const person = findPersonByName(nameInput.value);
  setChildren(note, person && `${person.name} has ${formatCount(person.samples, "sample")}.`);
  for (const button of list.querySelectorAll(".override")) button.remove();
}

async function createThumbnail(file) {
  if (/^image\/(jpeg|png|webp|gif)$/.test(file.type)) return file;
  if (file.size > MAX_THUMBNAIL_UPLOAD_BYTES) throw new Error("The file is too large for a thumbnail");
  return sendRequest("POST", "thumbnail", { body: createFormData([file]), type: "blob" });
}

function addFiles(files) {
  for (const file of files) {
    rowsByFile.set(file, createElement("li", {}, createLazyImage(() => createThumbnail(file)),
      createElement("div.text", {}, createElement("span.name", {}, file.name), createElement("div.refusal")),
      createIconButton("close", `Remove ${file.name}`, () => removeFile(file))));
    list.append(rowsByFile.get(file));
  }
}

function removeFile(file) {
  rowsByFile.get(file)?.remove();
  rowsByFile.delete(file);
}

function showRefusal(file, { reason, reason_code: reasonCode }) {
  const row = rowsByFile.get(file);
  if (!row) return;
  setChildren(row.querySelector(".refusal"),
    createElement("small.error-text", {}, [formatSentence(reason), HINTS_BY_REASON_CODE[reasonCode]].filter(Boolean).join(" ")),
    FORCEABLE_REASON_CODES.has(reasonCode) && createElement("button.override", { onclick: () => enrollFiles([file], true) }, "Enroll anyway"));
}

function onsubmit(event) {
  event.preventDefault();
  enrollFiles([...rowsByFile.keys()], false);
}

async function enrollFiles(files, force) {
  if (isEnrolling()) return;
  [form.ariaBusy, nameInput.readOnly] = ["true", true];
  setChildren(errorElement);
  try {
    await submitFiles(files, force);
    hideNotice("enrollment");
  } catch (error) {
    setChildren(errorElement, formatSentence(error.message));
    const action = createElement("a.button", { href: "#enroll" }, "Details");
    if (form.isConnected) hideNotice("enrollment");
    else showNotice("enrollment", `Enrolling ${nameInput.value}: ${error.message}.`, { isError: true, action });
  } finally {
    [form.ariaBusy, nameInput.readOnly] = [null, false];
  }
}

async function submitFiles(files, force) {
  if (!files.length) throw new Error("choose a file or take a photo first");
  function onProgress(fraction) {
    const action = createProgressBar(fraction < 1 && fraction);
    showNotice("enrollment", `Enrolling ${nameInput.value}: ${fraction < 1 ? formatProgress("uploading", fraction) : "reading"}`, { action });
  }
  onProgress(0);
  const body = createFormData(files, { name: nameInput.value });
  const { name, taken, refused } = await sendRequest("POST", buildPath("enroll", { force }), { body, onProgress });
  const refusalsByFile = new Map(refused.map((refusal) => [files[refusal.index], refusal]));
  for (const file of files) {
    if (refusalsByFile.has(file)) showRefusal(file, refusalsByFile.get(file));
    else removeFile(file);
  }
  await loadPeople();
  requestRefresh();
  if (refused.length) throw new Error(`${formatCount(refused.length, "file was", "files were")} refused, and ${formatCount(taken.length, "sample")} added`);
  const link = createElement("a.button", { href: `#people/${findPersonByName(name).id}/samples` }, "Show");
  showToast(taken.length ? `Added ${formatCount(taken.length, "sample")} of ${name}.` : `${name} already has these faces.`, link);
  if (rowsByFile.size) return;
  nameInput.value = "";
  handleNameInput();
}
