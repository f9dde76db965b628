// The client of the HTTP API. Paths are relative, so that a proxy may serve the page under a prefix.

import { pause } from "./dom.js";

const RECONNECT_MILLISECONDS = 1500;

export class ApiError extends Error {}

// The link that the server prints holds the token. It is removed from the address, to keep it out of bookmarks and the history.
const linked = new URLSearchParams(location.search).get("token");
if (linked) {
  sessionStorage.token = linked;
  history.replaceState(null, "", location.pathname + location.hash);
}

let tokenPrompt = null;

function askForToken(wasWrong) {
  const dialog = document.querySelector("#token");
  tokenPrompt ??= new Promise((resolve) => {
    dialog.querySelector(".problem").hidden = !wasWrong;
    dialog.onclose = () => {
      const field = dialog.querySelector("input");
      if (field.validity.valid) sessionStorage.token = field.value.trim();
      field.value = "";
      tokenPrompt = null;
      resolve();
    };
    dialog.showModal();
  });
  return tokenPrompt;
}

export async function request(path, options = {}) {
  for (;;) {
    const token = sessionStorage.token;
    const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
    const response = await fetch(`api/${path}`, { ...options, headers }).catch((error) => {
      throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const { error } = await response.json().catch(() => ({}));
      // A response without `error` came from a proxy, and the failure may be transient.
      throw error ? new ApiError(error) : new Error(`The server answered ${response.status}.`);
    }
    if (token === sessionStorage.token) await askForToken(Boolean(token));
  }
}

export const json = async (path, options) => (await request(path, options)).json();

// This uses fetch because an EventSource cannot send the token. While the server is unreachable it yields `disconnected`.
export async function* events(id, signal) {
  let lastId = "";
  while (!signal.aborted) {
    try {
      const response = await request(`runs/${id}/events`, { signal, headers: { "last-event-id": lastId } });
      yield { type: "connected" };
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let read, rest = ""; !(read = await reader.read()).done; ) {
        const blocks = (rest + read.value).split("\n\n");
        rest = blocks.pop();
        for (const lines of blocks.map((block) => block.split("\n"))) {
          const field = (name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
          if (!field("data: ")) continue;
          lastId = field("id: ");
          const event = JSON.parse(field("data: "));
          yield event;
          if (event.type === "ended") return;
        }
      }
    } catch (error) {
      if (error instanceof ApiError) throw error;
    }
    yield { type: "disconnected" };
    await pause(RECONNECT_MILLISECONDS);
  }
}
