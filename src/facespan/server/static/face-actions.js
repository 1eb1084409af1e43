// The decisions that can be made about faces, wherever they are shown.

import { commitLabels } from "./changes.js";
import { showNameDialog } from "./dialogs.js";
import { formatCount } from "./format.js";
import { createFaceImage } from "./images.js";
import { CHOICE_KEYS, listCloseCallNames, listLikelyNames } from "./likely-people.js";

/**
 * `getBody` returns the labeling request for one face, or null if the action does not apply to it.
 * A face's `candidate` is the person whom the page shows or proposes for it.
 */
export const FACE_ACTIONS = {
  confirm: {
    label: "Confirm", key: "y", verb: "Confirmed",
    getBody: (face) => (face.candidate && !(face.name && face.source === "label") ? { name: face.candidate } : null),
  },
  reject: { label: "Not this person", key: "n", verb: "Rejected", getBody: (face) => (face.candidate ? { reject: face.candidate } : null) },
  rename: { label: "Name", key: "r", verb: "Named", asksForName: true, getBody: (_, name) => ({ name }) },
  ignore: { label: "Ignore", key: "i", verb: "Ignored", getBody: (face) => (face.ignored ? null : { ignore: true }) },
  clear: { label: "Clear labels", key: "c", verb: "Cleared the labels of", getBody: (face) => (face.source === "label" && !face.ignored ? { clear: true } : null) },
  restore: { label: "Restore", key: "c", verb: "Restored", getBody: (face) => (face.ignored ? { clear: true } : null) },
};

/** Each names a face as the person at its own index in `listLikelyNames`. */
export const CHOICE_ACTIONS = CHOICE_KEYS.map((key, index) => ({
  key, verb: "Named",
  getBody(face) {
    const name = listLikelyNames(face)[index];
    return name ? { name } : null;
  },
}));

/** Returns the face as the server will report it after `body`, so that a view need not wait. */
function predictFace(face, { name = null, reject, ignore = false, clear = false }) {
  const rejected = clear && !face.ignored ? [] : face.labels.rejected.concat(reject ?? []);
  const labels = { ...face.labels, name, rejected, ignored: ignore };
  return { ...face, name, labels, candidate: name, ignored: ignore, source: clear ? null : "label" };
}

/** Resolves to whether `onConfirm(name)` succeeded. After a failure, the dialog stays open with its text. */
export function askForName({ title = "Who is this?", onConfirm, ...options }) {
  return showNameDialog({
    ...options, title, onConfirm: (name, person) => onConfirm(person?.name ?? name),
    describeAction: (person) => ["Name", person ? `${person.name} is already enrolled.` : "A new name adds a person."],
  });
}

/** Rejecting only one person of a close call would give the face the name of the other. */
const listRivalRejections = (face) => listCloseCallNames(face).slice(1).map((reject) => ["labels", { reject, faces: [face.face_id] }]);

/** A tag in a file can propose a person who is not enrolled yet. */
const listEnrolledProposals = (face) => listLikelyNames(face).filter((name) => face.source !== "xmp" || name !== face.nearest);

/** Resolves to whether labels changed. `onPredict` receives the faces with their new labels, without waiting for a reload. */
export async function applyFaceAction(action, selectedFaces, onPredict) {
  const faces = selectedFaces.filter((face) => action.getBody(face));
  if (!faces.length) return false;
  const showPrediction = (name) => onPredict?.(faces.map((face) => predictFace(face, action.getBody(face, name))));
  if (!action.asksForName) {
    showPrediction();
    await commitAction(action, faces);
    return true;
  }
  let enteredName;
  const isDone = await askForName({
    title: faces.length > 1 ? `Who is in these ${faces.length.toLocaleString()} faces?` : undefined,
    image: createFaceImage(faces[0].face_id),
    value: (faces.every((face) => face.name === faces[0].name) && faces[0].name) || "",
    suggestions: listLikelyNames(faces[0]).filter((name) => faces.every((face) => listLikelyNames(face).includes(name))),
    onConfirm: (name) => commitAction(action, faces, (enteredName = name)),
  });
  if (isDone) showPrediction(enteredName);
  return isDone;
}

function commitAction(action, faces, name) {
  const requests = [...Map.groupBy(faces, (face) => JSON.stringify(action.getBody(face, name)))]
    .map(([body, group]) => ["labels", { ...JSON.parse(body), faces: group.map((face) => face.face_id), expected: group.map((face) => face.labels) }]);
  if (action === FACE_ACTIONS.reject) requests.push(...faces.flatMap(listRivalRejections));
  const targets = [...new Set(requests.map(([, body]) => body.name ?? body.reject))];
  const target = (targets.length === 1 || faces.length === 1) && targets.join(" and ");
  const proposedNames = faces.flatMap((face) => listEnrolledProposals(face).filter((each) => each === action.getBody(face, name).name));
  return commitLabels(() => `${action.verb} ${formatCount(faces.length, "face")}${target ? ` as ${target}` : ""}`, requests, { proposedNames });
}
