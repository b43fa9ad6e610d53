// Requests to `prep explore`, and the notice that says when one failed.
import { byId, fill } from "./dom.js";

export function notify(message) {
  fill(byId("notice"), message).hidden = !message;
}
export const showError = (error) => notify(error.message);
byId("notice").addEventListener("click", () => notify(null));

/** The response as JSON. With a `body` it is a POST. A failure is thrown with the server's message. */
export async function request(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, body && post).catch(() => {
    throw new Error("prep explore does not answer. Start it again, and open the address that it prints.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** A `request` whose calls all give the answer to the latest of them, so that an old one is never drawn over it. */
export function latestOnly() {
  let latest;
  return async (path) => {
    latest = request(path);
    for (let awaited; awaited !== latest; ) await (awaited = latest).catch(() => {});
    return latest;
  };
}
