// A thread's entries as they come, in order and once each, whichever window or process adds them.

import { follow, get } from "./api.js";
import { isDelta, isForCard, isRoot } from "./transcript.js";

const FIRST_PAGE = 400;
const EARLIER_PAGE = 800;
const LARGEST_PAGE = 1000;
const ENDINGS = /complete|error|abort/;

const changesRuns = ({ type, run_id }) => type.startsWith("pathway:") && isRoot(run_id);

/**
 * Fills a transcript from the log, and follows the thread's unfinished runs for their deltas.
 * The transcript has every entry whose `seq` is above `first`, up to `last`.
 */
export class Feed {
  runs = [];
  isDeleted = false;
  #followed = new Set();
  #queue = Promise.resolve();

  constructor(thread, { transcript, signal, onChange }) {
    Object.assign(this, { thread, versions: [thread.id], transcript, signal, onChange });
    this.first = Math.max(thread.seq - FIRST_PAGE, 0);
    this.last = this.first;
  }

  /** Reads what is new in the log. */
  refresh() {
    return this.#inOrder(async () => {
      try {
        if (!this.isDeleted) await this.#readNew();
      } catch (error) {
        if (error.status !== 404) throw error;
        Object.assign(this, { isDeleted: true, runs: [] });
      }
    });
  }

  showEarlier() {
    return this.#inOrder(async () => {
      const from = Math.max(this.first - EARLIER_PAGE, 0);
      const { entries } = await this.#read(from, this.first);
      this.first = from;
      this.transcript.prepend(entries);
    });
  }

  /** Runs one task at a time, so that a stream's entries cannot overtake those that are being read. */
  #inOrder(task) {
    const done = this.#queue.then(task).finally(this.onChange);
    this.#queue = done.catch(() => {});
    return done;
  }

  /** The last page that it took, with the entries of all of them. */
  async #read(from, to) {
    const entries = [];
    let page;
    let cursor = from;
    do {
      const limit = Math.min(to - cursor, LARGEST_PAGE);
      page = await get(`threads/${this.thread.id}`, { cursor, limit }, this.signal);
      entries.push(...page.entries);
      cursor = page.next_cursor;
    } while (cursor !== null && cursor < to);
    return { ...page, entries };
  }

  async #readNew() {
    const { thread, versions, unfinished_runs, entries } = await this.#read(this.last, Infinity);
    Object.assign(this, { thread, versions, runs: unfinished_runs });
    for (const entry of entries) this.#append(entry);
    // A browser has few connections for all its windows. Later turns only wait for the oldest, or have joined it.
    const turn = this.runs.find(({ kind }) => kind === "turn");
    const other = this.runs.find(({ kind }) => kind !== "turn");
    for (const run of [turn, other]) if (run && !this.#followed.has(run.id)) this.#follow(run.id);
  }

  #append(entry) {
    this.last = entry.time.seq;
    this.transcript.add(entry);
  }

  /** If this fails, the next refresh reads what was missed, and follows the run again. */
  async #follow(runId) {
    const receive = (batch) => this.#inOrder(() => this.#receive(runId, batch)).catch(() => {});
    this.#followed.add(runId);
    await follow(runId, receive, this.signal).catch(() => {});
    this.#followed.delete(runId);
  }

  async #receive(runId, batch) {
    if (!batch.length) this.transcript.restart(runId);
    const runsHaveChanged = batch.some((entry) => changesRuns(entry) && this.#isNew(entry));
    for (const entry of batch) {
      if (this.#isNew(entry) && entry.time.seq > this.last + 1) await this.#readNew(); // Another run wrote in between.
      if (this.#isNew(entry)) this.#append(entry);
      else if (!this.#isEarlier(entry) || isForCard(entry)) this.transcript.add(entry);
    }
    if (!runsHaveChanged) return;
    const latest = batch.findLast(changesRuns);
    // The server may have gone, and then cannot say so.
    if (ENDINGS.test(latest.type)) this.runs = this.runs.filter(({ id }) => id !== latest.run_id);
    await this.#readNew();
  }

  #isNew(entry) {
    return entry.thread_id === this.thread.id && !isDelta(entry) && entry.time.seq > this.last;
  }

  #isEarlier(entry) {
    return entry.thread_id === this.thread.id && !isDelta(entry) && entry.time.seq <= this.first;
  }
}
