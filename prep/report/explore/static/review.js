// Decisions on rows. Each is shown only once the server has it in the corrections file.
import { current, loadRow, open } from "./browsing.js";
import { byId, editorBox, fill, tag } from "./dom.js";
import { request } from "./server.js";
import { plural } from "./wording.js";

const undoable = [];

export async function drawCorrections() {
  const { file, counts, line, place, faults, missing } = await request("corrections");
  const total = counts.keep + counts.edit + counts.drop;
  const figures = [["edit", "edited"], ["drop", "to drop"], ["keep", "to keep"]].map(([kind, words]) => tag("p", {}, tag("b", {}, counts[kind]), words));
  fill(
    byId("corrections"),
    tag("h3", {}, total ? `Decisions on ${plural(total, "row")}` : "No decisions yet"),
    total > 0 && tag("div.figures", {}, figures),
    tag("p.caption", {}, "Each goes at once to ", tag("code", {}, file), `. ${place}`),
    tag("pre", { id: "line" }, line),
    faults.map((fault) => tag("p.detail.error", {}, fault)),
    missing.length > 0 && [
      tag("p.detail.warning", {}, `The file has lost ${plural(missing.length, "decision")}, as when an editor saves an older copy. To have them back, add:`),
      tag("pre", { id: "missing" }, missing.join("\n")),
    ],
    tag("p.caption", {}, "Click a row or press ", tag("kbd", {}, "↓"), " to listen. ", tag("kbd", {}, "p"), " plays its partner, and ", tag("kbd", {}, "/"), " searches."),
  );
}

/** `seen` is what this tab takes the file to say of the row. The server refuses if it says something else. */
async function send(number, seen, decision, message) {
  try {
    const answer = await request(`rows/${number}/decision`, { seen, ...decision });
    fill(byId("saved"), message);
    return answer;
  } catch (error) {
    fill(byId("saved"));
    throw new Error(`Not saved. ${error.message}`);
  } finally {
    await Promise.allSettled([loadRow(), drawCorrections()]);
  }
}

const VERBS = { keep: "keep", drop: "drop", edit: "new text for" };

export async function decide(action, text) {
  const { number, decision, values, reason } = current.row;
  const stage = values["row.stage"];
  const caution = reason && action === "keep" && stage !== "correct" ? ` It stays rejected while ${stage} rejects it.` : "";
  const { state } = await send(number, decision.state, { action, text }, `Saved: ${VERBS[action]} ${values.id}.${caution}`);
  undoable.push({ number, id: values.id, state });
}

/** Takes back this tab's last decision, or where it has none left, the last one on the open row. */
export async function undo() {
  const { number, decision, values } = current.row ?? {};
  const last = undoable.at(-1) ?? (decision && decision.kind !== "none" && { number, id: values.id, state: decision.state });
  if (!last) return fill(byId("saved"), "Nothing to undo.");
  await open(last.number);
  undoable.pop();
  await send(last.number, last.state, { action: "undo" }, `Undone: ${last.id}.`);
}

// A textarea turns every line end into \n, which must not count as an edit.
const transcript = () => (current.row.decision.text ?? current.row.values.text ?? "").replace(/\r\n?/g, "\n");

export function startEditing() {
  byId("editor").hidden = false;
  editorBox.value = editorBox.defaultValue = transcript();
  editorBox.focus();
}

export async function finishEditing() {
  if (editorBox.value !== transcript()) await decide("edit", editorBox.value);
  stopEditing();
}

export function stopEditing() {
  editorBox.blur();
  byId("editor").hidden = true;
}
