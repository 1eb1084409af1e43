// Dialogs that rename, merge and remove a person.

import { getJson, sendRequest } from "./api.js";
import { clearUndoHistory, commitChange, requestRefresh } from "./changes.js";
import { showConfirmDialog, showNameDialog } from "./dialogs.js";
import { formatCount } from "./format.js";
import { showToast } from "./notices.js";

const describeMerge = (other) => ["Merge", `${other.name} gets these samples and labels. It cannot be undone.`];
const patchPerson = (id, body) => sendRequest("PATCH", `people/${id}`, { body });

async function renamePerson({ id, name }, newName, other) {
  if (!other || other.id === id) {
    return commitChange(`Renamed ${name} to ${newName}`, async () => {
      await patchPerson(id, { name: newName });
      return () => patchPerson(id, { name });
    });
  }
  const merged = await patchPerson(id, { name: newName, merge: true });
  clearUndoHistory();
  showToast(`Merged ${name} into ${merged.name}.`);
  if (location.hash.split("/")[1] === String(id)) history.replaceState(null, "", `#people/${merged.id}`);
}

export async function showRenameDialog(person) {
  const isDone = await showNameDialog({
    title: `Rename ${person.name}`, value: person.name, onConfirm: (name, other) => renamePerson(person, name, other),
    describeAction: (other) => (other && other.id !== person.id ? describeMerge(other) : ["Rename", ""]),
  });
  if (isDone) requestRefresh();
}

export async function showMergeDialog(person) {
  const isDone = await showNameDialog({
    title: `Merge ${person.name} into someone else`,
    describeAction: (other) => (other && other.id !== person.id ? describeMerge(other) : ["Merge", "Choose someone who is enrolled."]),
    onConfirm(name, other) {
      if (!other || other.id === person.id) throw new Error("nobody else has that name");
      return renamePerson(person, name, other);
    },
  });
  if (isDone) requestRefresh();
}

export async function showRemovePersonDialog({ id, name }) {
  const { samples, labels, faces, files } = await getJson(`people/${id}/removal`);
  const text = `This erases ${formatCount(samples, "sample")}, ${formatCount(labels, "label")} and ${formatCount(faces, "face")} in ${formatCount(files, "file")},`
    + " and the previews of those files. Your files and other people's faces stay. It cannot be undone.";
  const isDone = await showConfirmDialog(`Remove ${name}?`, text, "Remove", async () => {
    await sendRequest("DELETE", `people/${id}`);
    clearUndoHistory();
    showToast(`Removed ${name}.`);
  });
  if (isDone) requestRefresh();
}
