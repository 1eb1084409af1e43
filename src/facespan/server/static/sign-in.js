// The token and the sign-in form.

import { createAlert, createElement, setChildren } from "./dom.js";

export const INVALID_TOKEN_MESSAGE = "That token is not this server's. A new one is printed at each start.";

/** Stores the token in `text`, which may be the token, a printed line or a link. Returns its validity. */
export function storeToken(text) {
  let token = text.trim().replace(/^Token:\s+(\S+)[^]*/, "$1");
  const encodedToken = token.match(/#token=(\S*)/)?.[1];
  if (encodedToken !== undefined) {
    try {
      token = decodeURIComponent(encodedToken);
    } catch {
      token = encodedToken; // a token may contain a literal "%"
    }
  }
  const isValid = /^[!-~]+$/.test(token); // other characters cannot be sent in a header
  if (isValid) sessionStorage.token = token;
  else delete sessionStorage.token;
  return isValid;
}

export function renderSignInView(message, onSignIn) {
  const input = createElement("input", { type: "password", required: true, autocomplete: "off" });
  const errorElement = createAlert(message);
  function onsubmit(event) {
    event.preventDefault();
    if (storeToken(input.value)) onSignIn();
    else setChildren(errorElement, INVALID_TOKEN_MESSAGE);
  }
  return {
    focus: () => input.focus(),
    nodes: [createElement("form.card.sign-in", { onsubmit },
      createElement("h1", {}, "Sign in"),
      createElement("p.muted", {}, "Paste the token or the link that ", createElement("code", {}, "facespan serve"), " printed, or the value of ", createElement("code", {}, "FACESPAN_TOKEN"), "."),
      createElement("label", {}, "Token", input), errorElement,
      createElement("button.primary", { type: "submit" }, "Sign in"))],
  };
}
