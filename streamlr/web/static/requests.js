// Request and poll the dashboard's routes.

import { getToken, recordTokenResult } from "./token.js";

const REQUEST_TIMEOUT = 15_000; // ms, after which a silent connection counts as lost

/** Fetch the JSON at `path`. If the server responded with an error, that has its message and `status`. */
export async function fetchJson(path, parameters) {
  const entries = Object.entries(parameters).filter(([, value]) => value);
  const token = getToken();
  const response = await fetch(`dashboard/${path}?${new URLSearchParams(entries)}`, {
    // Not `Authorization`, which a proxy in front may need for a login of its own.
    headers: token ? { "X-Streamlr-Token": encodeURIComponent(token) } : {},
    signal: AbortSignal.timeout(REQUEST_TIMEOUT),
  });
  if (response.ok || response.status === 401) recordTokenResult(token, response.ok);
  if (response.status === 401 && token !== getToken()) return fetchJson(path, parameters);
  const body = await response.json();
  if (response.ok) return body;
  throw Object.assign(new Error(body.detail), { status: response.status });
}

/**
 * Pass each outcome of `request` to `onSuccess` or `onError`, every `interval` ms while the tab is
 * visible. Return a function that polls at once and discards the response in progress.
 */
export function startPolling(request, onSuccess, onError, interval) {
  let latestPollId, timer;
  async function pollOnce() {
    clearTimeout(timer);
    const pollId = (latestPollId = Symbol());
    if (document.hidden) return;
    const [outcome] = await Promise.allSettled([request()]);
    if (pollId !== latestPollId) return;
    timer = setTimeout(pollOnce, interval);
    if (outcome.status === "fulfilled") onSuccess(outcome.value);
    else onError(outcome.reason);
  }
  document.addEventListener("visibilitychange", pollOnce);
  addEventListener("hashchange", pollOnce);
  pollOnce();
  return pollOnce;
}
