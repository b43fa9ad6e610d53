// The keyboard, and the buttons that do the same.
import { current, open, step } from "./browsing.js";
import { byId } from "./dom.js";
import { togglePlay } from "./player.js";
import { decide, finishEditing, startEditing, stopEditing, undo } from "./review.js";
import { notify, showError } from "./server.js";

let autoplay = false;

/** Once a row has been played, each next one plays by itself, until one is paused. */
async function move(by) {
  if ((await step(by)) && autoplay) togglePlay();
}

const onRow = (action) => () => current.row && action();
const ACTIONS = {
  play: async () => {
    if (!current.row) await step(1);
    autoplay = byId("players").querySelector("audio, video")?.paused ?? true;
    togglePlay();
  },
  partner: () => togglePlay(1),
  next: () => move(1),
  previous: () => move(-1),
  keep: onRow(() => decide("keep").then(() => move(1))),
  drop: onRow(() => decide("drop").then(() => move(1))),
  edit: onRow(startEditing),
  save: onRow(finishEditing),
  undo,
  close: () => open(null),
  search: () => byId("search").select(),
};
const KEYS = {
  " ": "play", p: "partner", ArrowDown: "next", n: "next", ArrowUp: "previous", b: "previous",
  k: "keep", d: "drop", e: "edit", u: "undo", Escape: "close", "/": "search",
};

// One at a time, so that quick keys act on the rows that they were meant for. A failure cancels those behind it.
const waiting = [];
async function run(name) {
  if (waiting.push(name) > 1) return;
  notify(null);
  try {
    for (; waiting.length; waiting.shift()) await ACTIONS[waiting[0]]();
  } catch (error) {
    waiting.length = 0;
    showError(error);
  }
}

function inField(event) {
  const { key, target } = event;
  if (target.matches("textarea") && (key === "Escape" || (key === "Enter" && !event.shiftKey))) {
    event.preventDefault();
    if (key === "Enter") run("save");
    else stopEditing();
  } else if (key === "Escape" || (target.id === "search" && ["Enter", "ArrowDown"].includes(key))) {
    event.preventDefault();
    target.blur();
  }
}

function onKey(event) {
  if (event.key === "Enter" && event.ctrlKey) return togglePlay();
  // Enter also ends a word in the input methods of Chinese and Japanese.
  if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea, select")) return inField(event);
  if (!current.page) return;
  // With an Arabic or Thai layout, the key's place stands in for its letter.
  const key = /^[^\0-\x7f]+$/.test(event.key) ? event.code.replace("Key", "").toLowerCase() : event.key;
  const name = KEYS[key];
  // What is typed ahead of the editor is text, and no command.
  if (!name || waiting.includes("edit") || (key === " " && event.target.matches("audio, video, summary"))) return;
  event.preventDefault();
  if (key === " ") event.target.blur();
  if (!event.repeat || (["next", "previous"].includes(name) && !waiting.length)) run(name);
}

export function setUpKeys() {
  addEventListener("keydown", onKey);
  for (const button of byId("actions").children) button.addEventListener("click", () => run(button.dataset.action));
  byId("editor").addEventListener("reset", stopEditing);
  byId("editor").addEventListener("submit", (event) => {
    event.preventDefault();
    run("save");
  });
}
