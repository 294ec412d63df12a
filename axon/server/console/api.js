// The control API. The token stays in this tab, and is sent only as a header.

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

export async function request(path, { body, headers, signal } = {}) {
  const sent = { method: body ? "POST" : "GET", body: body && JSON.stringify(body), signal, cache: "no-store" };
  const response = await fetch(path, {
    ...sent,
    headers: { Authorization: `Bearer ${session.token}`, ...headers },
  }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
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

/** Ends early when something has been decided on this page, or the view is left. */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const waiting = new AbortController();
    const wake = () => (waiting.abort(), clearTimeout(timer), resolve());
    const timer = setTimeout(wake, document.hidden ? 5 * ms : ms);
    addEventListener("axon:decided", wake, { signal: waiting.signal });
    signal.addEventListener("abort", wake, { signal: waiting.signal });
  });
}

export const isUnfinished = ({ status }) => /queued|running|waiting/.test(status);

/** Calls `step` now and then, for as long as the view is open. */
export async function repeat(ms, signal, step) {
  while ((await pause(ms, signal), !signal.aborted)) await step().catch(() => {});
}

/**
 * Gives a run's entries, in batches, until it has ended: through parks, lost connections and restarts.
 * An empty batch comes first on each connection, whose deltas start over.
 */
export async function follow(id, onEntries, signal, response = undefined) {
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
    if (ended) return;
    response = undefined;
    await pause(1500, signal);
  }
}
