// Which page and which row are on show, and moving between them.
import { byId, editorBox } from "./dom.js";
import { drawHistograms } from "./histograms.js";
import { drawPlayers } from "./player.js";
import { request, latestOnly, showError } from "./server.js";
import { drawTable } from "./table.js";
import { updateUrl, setOrDelete, view } from "./view.js";

export const about = await request("about").catch((error) => {
  showError(error);
  throw error;
});
export const current = { page: null, row: null };

const [requestPage, requestHistograms, requestRow] = [latestOnly(), latestOnly(), latestOnly()];
const openByClick = (number) => open(number).catch(showError);
const FINDINGS_POLL_MS = 700;

let drawn, polling;

/** Only if it has changed, since a click is lost when its row is replaced under the mouse. */
function redrawTable() {
  const before = drawn;
  drawn = JSON.stringify([current.page, view().get("row")]);
  if (current.page && drawn !== before) drawTable(current.page, about, openByClick);
}

export async function loadPage() {
  current.page = await requestPage(`rows?${view()}`);
  redrawTable();
}

export async function loadHistograms() {
  drawHistograms((await requestHistograms(`histograms?${view()}`)).histograms, about);
}

export async function loadRow() {
  const number = view().get("row");
  const answer = number === null ? { rows: [] } : await requestRow(`rows/${encodeURIComponent(number)}?${view()}`);
  if ((answer.rows[0]?.number.toString() ?? null) !== view().get("row")) return;
  current.row = answer.rows[0] ?? null;
  drawPlayers(answer.rows, openByClick);
  // The checks of a large version may still be running.
  clearTimeout(polling);
  if (current.row?.findings === null) polling = setTimeout(() => loadRow().catch(showError), FINDINGS_POLL_MS);
  const listed = current.page?.rows.find((row) => row.number === current.row?.number);
  if (listed) listed.decision = current.row.decision;
  redrawTable();
}

/** Opens a row by its number, or with null closes it. */
export async function open(number) {
  if (!byId("editor").hidden && editorBox.value !== editorBox.defaultValue) throw new Error("Save or cancel the new transcript first.");
  updateUrl((params) => setOrDelete(params, "row", number?.toString()));
  // No key may act on the row before, while this one is on its way.
  current.row = null;
  byId("editor").hidden = true;
  await loadRow();
  byId("rows").querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest" });
}

/** Opens the next row, or with -1 the one before. False if there is none. */
export async function step(by) {
  const { rows, page, pages } = current.page;
  const at = rows.findIndex((row) => row.number === current.row?.number);
  let next = rows[at < 0 ? 0 : at + by];
  if (!next && rows.length) {
    // Decisions take rows out of a view that filters by them, and later rows then move up to this page.
    const seen = new Set(rows.map((row) => row.number));
    if (by > 0 && view().has("decision")) await loadPage();
    next = current.page.page === page ? current.page.rows.find((row) => !seen.has(row.number)) : null;
    if (!next && page + by >= 1 && page + by <= Math.min(pages, current.page.pages)) {
      updateUrl((params) => params.set("page", page + by));
      await loadPage();
      next = current.page.rows.at(by > 0 ? 0 : -1);
    }
  }
  if (next) await open(next.number);
  return Boolean(next);
}
