// Sending a message, to a thread or to a new version of it.

import { follow, post, request } from "./api.js";
import { encode } from "./attachments.js";

/** The last request that got no answer. It may have arrived, so the same message goes again under the same key. */
let unanswered = null;

async function startTurn(body, signal) {
  const text = JSON.stringify(body);
  if (unanswered?.text !== text) unanswered = { text, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const headers = { Accept: "text/event-stream", "Idempotency-Key": unanswered.key };
  const response = await request("runs", { body, headers, signal });
  unanswered = null;
  return response;
}

/** Gives the thread's id once the log has the message. It throws if the message was refused. */
export async function send({ text, files }, { threadId, agent }) {
  const attachments = await Promise.all(files.map(encode));
  const body = { prompt: text, attachments, agent, thread: threadId, on_busy: "steer", attended: true };
  const reading = new AbortController();
  const response = await startTurn(body, reading.signal);
  const runId = response.headers.get("X-Axon-Run");
  let accepted;
  let last;
  const receive = (batch) => {
    const own = batch.filter((entry) => entry.run_id === runId);
    accepted ??= own.find(({ type }) => type === "user:message" || type === "user:waiting");
    last = own.at(-1) ?? last;
    if (accepted) reading.abort();
  };
  await follow(runId, receive, reading.signal, { response });
  if (!accepted) throw new Error(last?.payload.error ?? last?.payload.reason ?? "The message was not sent.");
  return accepted.thread_id;
}

/** Starts the chat's next version, with the history before a message or with all of it, and gives its id. */
export async function newVersion({ thread }, before = null) {
  return (await post(`threads/${thread.id}/fork`, { before, version: true })).id;
}

/** A run that has just ended by itself is as good as cancelled. */
export async function cancel(runId) {
  try {
    await post(`runs/${runId}/cancel`);
  } catch (error) {
    if (error.status !== 409) throw error;
  }
}
