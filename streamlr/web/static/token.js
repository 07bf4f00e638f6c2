// The token lives in this browser's storage, and is removed from the URL, which people copy.
// A cookie would also be sent to every other port of the same host.

import { getElement, updateChildren } from "./dom.js";

const STORAGE_KEY = `streamlr token for ${location.pathname}`;

// A token from a link or from the form stays in sessionStorage until the server has accepted it.
export const getToken = () => sessionStorage.getItem(STORAGE_KEY) ?? localStorage.getItem(STORAGE_KEY);

/** Record whether the server accepted `token`. A rejected one never replaces the stored one. */
export function recordTokenResult(token, isAccepted) {
  if (!token || token !== sessionStorage.getItem(STORAGE_KEY)) return;
  if (isAccepted) localStorage.setItem(STORAGE_KEY, token);
  if (localStorage.getItem(STORAGE_KEY)) sessionStorage.removeItem(STORAGE_KEY);
}

const tokenInUrl = location.search.match(/[?&]token=([^&]*)/);
if (tokenInUrl) {
  // Unescaped, a + would be decoded as a space.
  sessionStorage.setItem(
    STORAGE_KEY,
    new URLSearchParams(`t=${tokenInUrl[1].replaceAll("+", "%2B")}`).get("t"),
  );
  history.replaceState(null, "", location.pathname + location.hash);
}

/** Show the login form in place of the dashboard, or hide it. */
export function toggleLogin(isVisible) {
  const isOpening = isVisible && getElement("login").hidden;
  getElement("login").hidden = !isVisible;
  document.body.classList.toggle("locked", isVisible);
  updateChildren(
    getElement("login-title"),
    getToken() ? "That token is wrong" : "This server needs its token",
  );
  if (isOpening) getElement("token").focus();
}

getElement("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(STORAGE_KEY, getElement("token").value.trim());
  getElement("token").value = "";
  updateChildren(getElement("login-title"), "Checking");
  dispatchEvent(new Event("hashchange"));
});
