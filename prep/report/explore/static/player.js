// The open row, beside the row that it duplicates or leaks into.
import { byId, fill, tag } from "./dom.js";
import { request } from "./server.js";
import { timeline } from "./timeline.js";
import { decisionPill, label, formatValue } from "./wording.js";

const DIFF_TAGS = { equal: "span", missing: "del", added: "ins" };
const sentence = (words) => `${words.charAt(0).toUpperCase()}${words.slice(1).replace(/\.$/, "")}.`;

function diff({ title, runs }) {
  const legend = tag("small", { dir: "ltr" }, `${title}: `, tag("del", {}, "only in the transcript"), " ", tag("ins", {}, "only in the hypothesis"));
  return tag("p.transcript.diff", { dir: "auto" }, legend, runs.map(([kind, words]) => [tag(DIFF_TAGS[kind], {}, words), " "]));
}

function heading({ values, decision, reason }) {
  const facts = [values["row.split"], values.duration && `${values.duration.toFixed(2)} s`, values.speaker, values.lang];
  const parts = facts.filter(Boolean).map((fact, at) => [at > 0 && " · ", tag("bdi", {}, fact)]);
  return [tag("code", {}, values.id), tag("span", {}, parts), reason && tag("b.pill.note", {}, "rejected"), decisionPill(decision)];
}

function remarks(row, open) {
  const { text } = row.values;
  const edited = row.decision.text;
  const link = (partner) => tag("button", { click: () => open(partner) }, "Open it");
  return [
    edited != null && edited !== text && text && tag("p.transcript.was", { dir: "auto" }, text),
    (edited ?? text) && tag("p.transcript", { dir: "auto" }, edited ?? text),
    row.diffs.map(diff),
    row.reason && tag("p.detail.error", {}, tag("b.pill", {}, row.reason), ` Rejected by ${row.values["row.stage"]}`, row.detail ? `: ${row.detail}` : "."),
    row.findings === null && tag("p.caption", {}, "The checks are still running."),
    row.findings?.map(({ check, severity, detail, partner }) =>
      tag(`p.detail.${severity}`, {}, tag("b.pill", {}, check), ` ${sentence(detail)} `, partner != null && link(partner)),
    ),
  ];
}

async function drawMedia(holder, row) {
  try {
    const media = await request(`rows/${row.number}/media`);
    fill(holder, timeline(row.number, media, row.words), media.note && tag("p.caption", {}, media.note));
  } catch (error) {
    fill(holder, tag("p.caption", {}, error.message));
  }
}

/** A row that is on show already keeps its player, and so plays on. */
function card(row, open) {
  let element = byId("players").querySelector(`.player[data-row="${row.number}"]`);
  if (!element) {
    const values = Object.entries(row.values).map(([name, value]) => value != null && [tag("dt", {}, label(name)), tag("dd", {}, tag("bdi", {}, formatValue(value)))]);
    const details = tag("details", {}, tag("summary", {}, "All columns"), tag("dl.values", {}, values));
    element = tag("div.player", { "data-row": row.number }, tag("p.who"), tag("div"), tag("div"), details);
    element.ready = drawMedia(element.children[1], row);
  }
  fill(element.children[0], heading(row));
  fill(element.children[2], remarks(row, open));
  return element;
}

export function drawPlayers(rows, open) {
  const holder = byId("players");
  const cards = rows.map((row) => card(row, open));
  for (const old of [...holder.children]) if (!cards.includes(old)) old.remove();
  cards.forEach((element, at) => holder.children[at] === element || holder.insertBefore(element, holder.children[at] ?? null));
  byId("review").hidden = !rows.length;
}

/** Plays or pauses the open row, or with 1 its partner. */
export async function togglePlay(side = 0) {
  const element = byId("players").children[side];
  await element?.ready;
  const player = element?.isConnected && element.querySelector("audio, video");
  if (player?.paused) player.play().catch(() => {});
  else if (player) player.pause();
}
