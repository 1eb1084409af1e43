// Modal dialogs. Each resolves to true if its action completed.

import { createAlert, createElement, setChildren } from "./dom.js";
import { formatSentence } from "./format.js";
import { createNameInput, findPersonByName, normalizeName } from "./people-store.js";

let pendingAction = Promise.resolve();

/** A request cannot be recalled, so the dialog stays open until `onConfirm` has finished. */
export function showDialog(title, content, button, onConfirm) {
  const errorElement = createAlert();
  const cancelButton = createElement("button", { onclick: () => dialog.close() }, "Cancel");
  const dialog = createElement("dialog", { "aria-labelledby": "question", oncancel: (event) => dialog.ariaBusy && event.preventDefault() },
    createElement("form", { onsubmit },
      createElement("h2", { id: "question" }, title), content, errorElement,
      createElement("div.actions", {}, cancelButton, button)));
  let isDone = false;

  function setBusy(isBusy) {
    dialog.ariaBusy = isBusy ? "true" : null;
    dialog.setAttribute("closedby", isBusy ? "none" : "closerequest");
    cancelButton.disabled = isBusy;
  }

  async function runAction() {
    setBusy(true);
    setChildren(errorElement);
    try {
      await onConfirm();
      isDone = true;
      dialog.close();
    } catch (error) {
      setChildren(errorElement, formatSentence(error.message));
    }
    setBusy(false);
  }

  function onsubmit(event) {
    event.preventDefault();
    if (!dialog.ariaBusy) pendingAction = runAction();
  }

  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(pendingAction.then(() => isDone));
  }));
}

export async function closeDialogs() {
  await pendingAction;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

export function showConfirmDialog(title, text, buttonLabel, onConfirm) {
  return showDialog(title, createElement("p.muted", {}, text), createElement("button.danger.solid", { type: "submit" }, buttonLabel), onConfirm);
}

/**
 * `describeAction(person)` returns the button label and a note for the person with the typed name.
 * Each of `suggestions` is a button that submits that name.
 */
export function showNameDialog({ title, image, value = "", suggestions = [], describeAction, onConfirm }) {
  const [note, button] = [createElement("p.muted.note"), createElement("button.primary", { type: "submit" })];
  const input = createNameInput({ value, oninput: updateLabels, onfocus: () => input.select() });
  let person; // as the button describes it, even if the list of people is loaded again meanwhile
  function updateLabels() {
    person = findPersonByName(input.value);
    [button.textContent, note.textContent] = describeAction(person);
  }
  function submitSuggestion(name) {
    input.value = name;
    updateLabels();
    input.form.requestSubmit();
  }
  updateLabels();
  const suggestionButtons = suggestions.map((name) => createElement("button.suggestion", { onclick: () => submitSuggestion(name) }, createElement("span.name", {}, name)));
  const fields = createElement("div.name-fields", {}, image, createElement("div", {}, createElement("label", {}, "Name", input), note,
    createElement("div.actions", { role: "group", "aria-label": "Likely people" }, suggestionButtons)));
  return showDialog(title, fields, button, () => onConfirm(normalizeName(input.value), person));
}

/** `options` maps each value to its label. */
export function showChoiceDialog(title, options, buttonLabel, onConfirm) {
  const fields = createElement("div.choices", { role: "radiogroup", "aria-labelledby": "question" }, Object.entries(options).map(([value, label], index) =>
    createElement("label.check", {}, createElement("input", { type: "radio", name: "choice", value, checked: !index }), label)));
  return showDialog(title, fields, createElement("button.primary", { type: "submit" }, buttonLabel), () => onConfirm(fields.querySelector(":checked").value));
}
