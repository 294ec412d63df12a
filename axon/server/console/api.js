// The control API. The token stays in this tab, and is sent only as a header.

import { reportProblem } from "./banner.js";

const PATIENCE_MS = 10_000;
const SILENT = "The server does not answer.";
const UNREACHABLE = "The server cannot be reached.";

export const session = {
  get token() {
    return sessionStorage.getItem("axon.token");
  },
  set token(value) {
    if (value) sessionStorage.setItem("axon.token", value);
    else sessionStorage.removeItem("axon.token");
  },
};

/** An integer past 2^53 keeps its digits, or a person would approve another number than the tool gets. */
export function parse(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  const exact = (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value;
  return JSON.parse(text, exact);
}

/** Fetches from the server, and keeps the banner up to date with whether it answers. */
async function reach(path, options) {
  // Only a read is sure to be quick.
  const silence = options.method === "GET" && setTimeout(reportProblem, PATIENCE_MS, "connection", SILENT);
  try {
    const response = await fetch(path, options);
    const isFromProxy = response.status > 501 && !response.headers.get("content-type")?.includes("json");
    if (isFromProxy) throw new Error(response.statusText);
    reportProblem("connection", null);
    return response;
  } catch (error) {
    if (error.name === "AbortError") throw error;
    reportProblem("connection", UNREACHABLE);
    throw Object.assign(new Error(UNREACHABLE), { isUnreachable: true });
  } finally {
    clearTimeout(silence);
  }
}

/** Gives the response, or throws an error that has the server's words and its `status`. */
export async function request(path, { body, method = body ? "POST" : "GET", headers, signal } = {}) {
  const response = await reach(path, {
    method,
    headers: { Authorization: `Bearer ${session.token}`, ...headers },
    body: body && JSON.stringify(body),
    signal,
    cache: "no-store",
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  if (response.status === 401) dispatchEvent(new Event("axon:unauthorized"));
  throw Object.assign(new Error(failure.error), { status: response.status });
}

export async function get(path, query = {}, signal = undefined) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  return parse(await (await request(`${path}?${given}`, { signal })).text());
}

export const post = async (path, body = {}) => parse(await (await request(path, { body })).text());

async function* entries(response) {
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    const found = lines.filter((line) => line.startsWith("data: "));
    if (found.length) yield found.map((line) => parse(line.slice(6)));
  }
}

/** Says that this page has changed something on the server, so that all which waits to look again does so now. */
export function announceChange() {
  dispatchEvent(new Event("axon:changed"));
}

/** Ends early when a change is announced, the tab is shown again, or the view is left. */
function pause(ms, signal) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const waiting = new AbortController();
    const wake = () => {
      waiting.abort();
      clearTimeout(timer);
      resolve();
    };
    const timer = setTimeout(wake, document.hidden ? 5 * ms : ms);
    addEventListener("axon:changed", wake, { signal: waiting.signal });
    document.addEventListener("visibilitychange", wake, { signal: waiting.signal });
    signal.addEventListener("abort", wake, { signal: waiting.signal });
  });
}

export const isUnfinished = ({ status }) => /queued|running|waiting/.test(status);

/** Calls `step` now and then, for as long as the view is open. While it fails, the banner says why. */
export async function repeat(ms, signal, step) {
  await pause(ms, signal);
  while (!signal.aborted) {
    try {
      await step();
      reportProblem(step, null);
    } catch (error) {
      if (!signal.aborted && !error.isUnreachable) reportProblem(step, error.message);
    }
    await pause(ms, signal);
  }
  reportProblem(step, null);
}

/**
 * Gives a run's entries, in batches, until it has ended: through parks, lost connections and restarts.
 * An empty batch comes first on each connection, whose deltas start over.
 * A `response` is the stream of a run that has just been started. With `pastEnd`, it waits for a resume too.
 */
export async function follow(id, onEntries, signal, { response, pastEnd = false } = {}) {
  let last, ended;
  while (!signal.aborted) {
    try {
      response ??= await request(`runs/${id}/entries?so_far`, {
        signal,
        headers: last ? { "Last-Event-ID": last } : {},
      });
      onEntries([]);
      for await (const batch of entries(response)) {
        for (const { id: entryId, type, run_id } of batch) {
          if (entryId && !type.endsWith(":delta")) last = entryId;
          if (run_id === id && type.startsWith("pathway:")) ended = !/queued|start|paused/.test(type);
        }
        onEntries(batch);
      }
    } catch (error) {
      if (error.status < 429) throw error;
    }
    if (ended && !pastEnd) return;
    response = undefined;
    await pause(1500, signal);
  }
}
