// The enrolled samples of one person.

import { getJson, sendRequest } from "./api.js";
import { clearUndoHistory, commitChange, requestRefresh } from "./changes.js";
import { showConfirmDialog, showNameDialog } from "./dialogs.js";
import { createElement, createIcon, createIconButton, paginateList } from "./dom.js";
import { formatFaceSource, formatFileName } from "./format.js";
import { createLazyImage, createVideoBadge } from "./images.js";
import { loadPeople } from "./people-store.js";

export async function createSampleList(person) {
  const samples = await getJson(`people/${person.id}/samples`);
  const list = createElement("div.people");
  const moreButton = paginateList(list, samples, 60, (sample) => createSampleTile(person, sample, samples.length === 1));
  return createElement("section", {}, createElement("p.caption.muted", {}, "Other faces are matched against these samples."), list, moreButton);
}

function createSampleTile(person, sample, isOnlySample) {
  const getPath = (personId) => `people/${personId}/samples/${sample.id}`;
  const moveSample = (personId, name) => sendRequest("PATCH", getPath(personId), { body: { name } });
  const cropPath = sample.has_crop && `samples/${sample.id}/crop`;
  const source = formatFaceSource(sample) || `Sample ${sample.id}`;

  async function showMoveDialog() {
    const isDone = await showNameDialog({
      title: "Who is this?", image: cropPath && createLazyImage(cropPath), value: person.name,
      describeAction: (other) => ["Move", other ? `${other.name} is already enrolled.` : "A new name adds a person."],
      onConfirm: (name, other) => other?.id !== person.id && commitChange(`Moved a sample to ${other?.name ?? name}`, async () => {
        const owner = await moveSample(person.id, name);
        // A person whom a later move left empty returns from its undo with another ID.
        return async () => moveSample((await loadPeople()).find((other) => other.name === owner.name)?.id ?? owner.id, person.name);
      }),
    });
    if (isDone) requestRefresh();
  }

  async function showRemoveDialog() {
    const note = isOnlySample ? `It is the last one, so ${person.name} is removed too, unless other faces are labeled with that name. Indexed faces stay. ` : "";
    const isDone = await showConfirmDialog("Remove this sample?", `${note}It cannot be undone.`, "Remove", async () => {
      await sendRequest("DELETE", getPath(person.id));
      if (isOnlySample) clearUndoHistory();
    });
    if (isDone) requestRefresh();
  }

  return createElement("div.card.sample", {},
    cropPath ? createLazyImage(cropPath, `Sample from ${source}`) : createElement("div.blank", {}, createIcon("people")),
    createVideoBadge(sample),
    createElement("small.muted.name", { title: sample.file }, formatFileName(sample) || source),
    createElement("div.actions", {}, createElement("button.quiet", { onclick: showMoveDialog }, "Someone else"), createIconButton("close", "Remove this sample", showRemoveDialog)));
}
