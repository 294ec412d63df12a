// A message's files: on their way to the server, and back from it.

import { request } from "./api.js";
import { button, h, icon } from "./dom.js";

const LARGEST_MIB = 20;

function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${Math.round(bytes / 1024)} KB` : `${(bytes / 2 ** 20).toFixed(1)} MB`;
}

export const fileLabel = (file) => [icon("attach"), h("span.name", file.name), h("span.dim", size(file.size))];

/** A file as `POST runs` takes it. */
export async function encode(file) {
  if (file.size > LARGEST_MIB * 2 ** 20) throw new Error(`Cannot attach ${file.name}: it is over ${LARGEST_MIB} MiB.`);
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`Cannot read ${file.name}. Attach it again.`));
    reader.readAsDataURL(file);
  });
  return { name: file.name, data: url.split(";base64,")[1] ?? "" };
}

/** Its type is one that no browser runs. */
async function fetchFile(entry, index) {
  const response = await request(`entries/${entry.id}/attachments/${index}`);
  const { name } = entry.payload.attachments[index];
  return new File([await response.blob()], name, { type: "application/octet-stream" });
}

export const filesOf = (entry) => Promise.all(entry.payload.attachments.map((_, index) => fetchFile(entry, index)));

/** A plain link would not carry the token. */
async function download(entry, index) {
  const file = await fetchFile(entry, index);
  const href = URL.createObjectURL(file);
  h("a", { href, download: file.name }).click();
  URL.revokeObjectURL(href);
}

export const downloadButtons = (entry) =>
  entry.payload.attachments.map((file, index) =>
    button(".file", [h("span.unseen", "Download "), fileLabel(file)], () => download(entry, index)),
  );
