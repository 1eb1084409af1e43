// Dialogs that rename, merge and remove a person.

import { buildPath, getJson, sendRequest } from "./api.js";
import { clearUndoHistory, commitChange, isStaleError, refreshIfChanged, refreshIfStale } from "./changes.js";
import { showDialog, showNameDialog } from "./dialogs.js";
import { createElement } from "./dom.js";
import { formatCount, formatFaceSource } from "./format.js";
import { createLazyImage } from "./images.js";
import { showToast } from "./notices.js";
import { checkEnrolled } from "./people-store.js";

const MAX_UNCERTAIN_FACES = 18;
const describeMerge = (other) => ["Merge", `${other.name} gets these samples and labels. Undo separates them again.`];

/** `shownNames` are those that the user saw, which another browser may have changed since. */
async function patchPerson(id, shownNames, body) {
  await checkEnrolled(shownNames);
  return sendRequest("PATCH", `people/${id}`, { body });
}

async function renamePerson({ id, name }, newName, other) {
  if (!other || other.id === id) {
    return commitChange(`Renamed ${name} to ${newName}`, async () => {
      const renamed = await patchPerson(id, [name], { name: newName });
      return () => patchPerson(id, [renamed.name], { name });
    });
  }
  await commitChange(`Merged ${name} into ${other.name}`, async () => {
    await patchPerson(id, [name, other.name], { name: other.name, merge: true });
    return () => sendRequest("POST", `people/${other.id}/undo-merge`, { body: { name } }).catch((error) => {
      if (isStaleError(error)) clearUndoHistory();
      throw error;
    });
  });
  history.replaceState(null, "", location.hash.replace(new RegExp(`^#people/${id}\\b`), `#people/${other.id}`));
}

export function showRenameDialog(person) {
  return showNameDialog({
    title: `Rename ${person.name}`, value: person.name, onConfirm: (name, other) => renamePerson(person, name, other),
    describeAction: (other) => (other && other.id !== person.id ? describeMerge(other) : ["Rename", ""]),
  }).then(refreshIfChanged);
}

export function showMergeDialog(person) {
  return showNameDialog({
    title: `Merge ${person.name} into someone else`,
    describeAction: (other) => (other && other.id !== person.id ? describeMerge(other) : ["Merge", "Choose someone who is enrolled."]),
    onConfirm(name, other) {
      if (!other || other.id === person.id) throw new Error("nobody else has that name");
      return renamePerson(person, name, other);
    },
  }).then(refreshIfChanged);
}

function createUncertainList(name, faces) {
  const images = faces.slice(0, MAX_UNCERTAIN_FACES).map((face) => createLazyImage(`faces/${face.face_id}/crop`, formatFaceSource(face)));
  return createElement("div", {},
    createElement("p.muted", {}, `${formatCount(faces.length, "uncertain match", "uncertain matches")} may be someone else, and will stay as unknown.`
      + ` To erase such a face too, confirm it as ${name} first.`),
    createElement("div.uncertain-faces", {}, images));
}

export async function showRemovePersonDialog({ id, name }) {
  const [{ samples, labels, faces, files, uncertain }, days] = await Promise.all([getJson(`people/${id}/removal`), getJson("attendance", { person: id })]);
  const summary = createElement("p.muted");
  const uncertainList = uncertain.length > 0 && createUncertainList(name, uncertain);
  const keepFaces = createElement("input", { type: "checkbox", onchange: updateSummary });
  function updateSummary() {
    const [sampleCount, labelCount] = [formatCount(samples, "sample"), formatCount(labels, "label")];
    summary.textContent = keepFaces.checked
      ? `This erases ${sampleCount} and ${labelCount}. All indexed faces stay. It cannot be undone.`
      : `This erases ${sampleCount}, ${labelCount} and ${formatCount(faces, "face")} in ${formatCount(files, "file")},`
        + " and the previews of those files. Your files and other people's faces stay. It cannot be undone.";
    if (uncertainList) uncertainList.hidden = keepFaces.checked;
  }
  updateSummary();
  const content = createElement("div.choices", {}, summary,
    days.length > 0 && createElement("p.muted", {}, `It also erases ${formatCount(days.length, "day")} of attendance.`), uncertainList,
    faces > 0 && createElement("label.check", {}, keepFaces, "Keep the indexed faces as unknown"));
  const button = createElement("button.danger.solid", { type: "submit" }, "Remove");
  return showDialog(`Remove ${name}?`, content, button, async () => {
    await checkEnrolled([name]).catch(refreshIfStale);
    await sendRequest("DELETE", buildPath(`people/${id}`, { keep_faces: keepFaces.checked }));
    clearUndoHistory();
    showToast(`Removed ${name}.`);
  }).then(refreshIfChanged);
}
