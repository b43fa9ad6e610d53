// Ties each spectrogram to its player: a click plays from there, and a line follows the audio.
for (const spectrogram of document.querySelectorAll(".spectrogram")) {
  const audio = spectrogram.nextElementSibling;
  const follow = () => {
    spectrogram.style.setProperty("--at", `${(100 * audio.currentTime) / audio.duration}%`);
    spectrogram.classList.toggle("playing", !audio.paused);
    if (!audio.paused) requestAnimationFrame(follow);
  };
  audio.addEventListener("play", () => {
    for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
    follow();
  });
  spectrogram.addEventListener("click", (event) => {
    const box = spectrogram.getBoundingClientRect();
    audio.currentTime = ((event.clientX - box.left) / box.width) * (audio.duration || 0);
    audio.play().catch(() => {});
  });
}

// A quiet clip is stored loud, and starts at the level it was recorded at. iOS ignores `volume`, and stays loud.
for (const box of document.querySelectorAll(".gain input")) {
  const audio = box.parentElement.previousElementSibling;
  const setLevel = (isLoud) => (audio.volume = isLoud ? 1 : 10 ** (-box.value / 20));
  box.addEventListener("change", () => setLevel(box.checked));
  audio.addEventListener("volumechange", () => (box.checked = audio.volume === 1));
  setLevel(false);
  box.checked = audio.volume === 1;
}

for (const button of document.querySelectorAll(".lines button")) {
  button.addEventListener("click", async () => {
    const lines = button.previousElementSibling;
    try {
      await navigator.clipboard.writeText(lines.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(lines);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

// Searches the rows that the findings show or list. Each match links to its finding.
const MAX_MATCHES = 50;
const fold = (text) => text.normalize("NFKC").toLowerCase();
const make = (name, properties) => Object.assign(document.createElement(name), properties);
document.querySelector(".lookup input")?.addEventListener("input", ({ target }) => {
  const wanted = fold(target.value.trim());
  const matches = [];
  for (const row of wanted ? document.querySelectorAll(".finding :is(.example, .rows li)") : []) {
    const [id, text] = [row.querySelector("code"), row.querySelector(".transcript, bdi")];
    if (![id, text].some((part) => part && fold(part.textContent).includes(wanted))) continue;
    const finding = row.closest(".finding").id;
    const link = make("a", { href: `#${finding}`, textContent: finding });
    link.addEventListener("click", (event) => {
      event.preventDefault();
      row.closest("details")?.setAttribute("open", "");
      row.scrollIntoView({ block: "center" });
    });
    matches.push(make("li"));
    matches.at(-1).append(id.cloneNode(true), link, text ? make("bdi", { textContent: text.textContent, lang: text.lang }) : "");
  }
  document.querySelector(".lookup ul").replaceChildren(...matches.slice(0, MAX_MATCHES));
  const count = matches.length > MAX_MATCHES ? `The first ${MAX_MATCHES} of ${matches.length}` : matches.length || "None";
  document.querySelector(".lookup [role=status]").textContent =
    wanted && `${count} among the flagged rows that this page lists. prep explore searches every row.`;
});

new IntersectionObserver(([header]) => document.body.classList.toggle("at-top", header.isIntersecting)).observe(
  document.querySelector("header"),
);
