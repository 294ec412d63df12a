// Runs chats of the real AI SDK for the tests. Each line of input is a command, and gets one line of output.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [modules, guide] = process.argv.slice(2);
const asModule = (source) => `data:text/javascript,${encodeURIComponent(source)}`;

// The `Chat` of @ai-sdk/react is AbstractChat with a state that React can watch. This one's state is plain.
const plainChat = (sdk) => `
  import { AbstractChat } from "${sdk}";
  export class Chat extends AbstractChat {
    constructor(options) {
      const state = {
        status: "ready",
        messages: [],
        snapshot: structuredClone,
        pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
        popMessage: () => (state.messages = state.messages.slice(0, -1)),
        replaceMessage: (index, message) => (state.messages = state.messages.with(index, structuredClone(message))),
      };
      super({ ...options, state });
    }
  }`;

async function load(version) {
  const sdk = pathToFileURL(`${modules}/ai${version}/dist/index.${version === 6 ? "mjs" : "js"}`).href;
  const react = asModule(plainChat(sdk));
  const example = readFileSync(guide, "utf8").match(/```js\n(.*?)```/s)[1];
  const linked = example.replace('"ai"', JSON.stringify(sdk)).replace('"@ai-sdk/react"', JSON.stringify(react));
  return { ai: await import(sdk), ...(await import(react)), ...(await import(asModule(linked))) };
}

const pages = [];

async function open({ version, id, token, api, stock }) {
  const { ai, Chat, openChat } = await load(version);
  const transport = new ai.DefaultChatTransport({ api, headers: { Authorization: `Bearer ${token}` } });
  const page = stock ? { chat: new Chat({ id, transport }) } : openChat(id, token, api);
  return pages.push({ ...page, ai }) - 1;
}

async function act({ page, method, argument, wait }) {
  const { chat, ai, ...helpers } = pages[page];
  const actions = { ...helpers, look() {}, disconnect: chat.stop, validate: () => ai.validateUIMessages(chat) };
  const done = (actions[method] ?? chat[method])(argument ?? undefined);
  if (wait) await done;
  await new Promise(setImmediate); // An automatic request has begun by then.
  return { status: chat.status, error: chat.error?.message ?? null, messages: chat.messages };
}

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  const answer = await ("page" in command ? act : open)(command).then(
    (value) => ({ value }),
    (error) => ({ failure: error.stack }),
  );
  console.log(JSON.stringify(answer));
}
