// Starts the page, and draws it again when the address changes.
import { about, current, loadHistograms, loadPage, loadRow } from "./browsing.js";
import { byId, fill } from "./dom.js";
import { drawFilters, setUpFilters } from "./filters.js";
import { setUpKeys } from "./keys.js";
import { drawCorrections, stopEditing } from "./review.js";
import { notify, showError } from "./server.js";
import { view } from "./view.js";
import { count } from "./wording.js";

function draw() {
  notify(null);
  drawFilters();
  if (view().get("row") !== `${current.row?.number}`) {
    current.row = null;
    stopEditing();
  }
  loadPage().then(() => Promise.all([loadHistograms(), loadRow()])).catch(showError);
}

fill(byId("totals"), `${count(about.kept)} kept · ${count(about.rejected)} rejected`, about.eval && ` · ${about.eval}`);
setUpFilters(about);
setUpKeys();
addEventListener("hashchange", draw);
// Another tab or an editor may have changed the corrections meanwhile.
addEventListener("focus", () => {
  if (byId("editor").hidden) Promise.all([view().has("decision") || loadPage(), loadRow(), drawCorrections()]).catch(showError);
});
draw();
drawCorrections().catch(showError);
