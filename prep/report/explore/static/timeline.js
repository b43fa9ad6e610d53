// A row's media in time: video, waveform, spectrogram and words, all tied to one player.
import { tag } from "./dom.js";

const LOW_SCORE = 0.5;

function waveform({ lows, highs, seconds }, spans) {
  const points = (values) => values.map((value, at) => `${(((at + 0.5) * seconds) / values.length).toFixed(4)},${-value}`);
  const outline = tag("path", { d: `M${[...points(highs), ...points(lows).reverse()].join("L")}Z` });
  return tag("svg", { viewBox: `0 -1.05 ${seconds} 2.1`, preserveAspectRatio: "none", role: "img", "aria-label": "Waveform" }, spans, outline);
}

export function timeline(number, media, words) {
  const kind = media.has_video ? "video" : "audio";
  const player = tag(kind, { src: `media/${number}/${kind}`, controls: "", playsinline: "", preload: "auto" });
  const playFrom = (seconds) => {
    player.currentTime = seconds;
    player.play().catch(() => {});
  };
  const spans = words.map(({ start, end }) => tag("rect", { x: start, width: Math.max(0, end - start), y: -2, height: 4 }));
  const buttons = words.map(({ word, start, end, score }) => {
    const title = `${start.toFixed(2)} to ${end.toFixed(2)} s${score == null ? "" : `, score ${score.toFixed(2)}`}`;
    return tag(`button.${(score ?? 1) < LOW_SCORE ? "low-score" : ""}`, { title, click: () => playFrom(start) }, word);
  });
  const seek = ({ clientX }) => {
    const box = strip.getBoundingClientRect();
    playFrom(((clientX - box.left) / box.width) * media.seconds);
  };
  const strip =
    media.highs &&
    tag(
      "div.timeline",
      { click: seek },
      waveform(media, spans),
      tag("img", { src: `media/${number}/spectrogram`, alt: "Spectrogram" }),
      tag("small", {}, `0 to ${media.rate / 2000} kHz`),
      tag("i"),
    );
  const follow = () => {
    const time = player.currentTime;
    strip?.style.setProperty("--at", `${(100 * time) / media.seconds}%`);
    words.forEach(({ start, end }, at) => {
      for (const element of [spans[at], buttons[at]]) element.classList.toggle("now", start <= time && time < end);
    });
    if (!player.paused) requestAnimationFrame(follow);
  };
  player.addEventListener("seeked", () => player.paused && follow());
  player.addEventListener("play", () => {
    for (const other of document.querySelectorAll("audio, video")) if (other !== player) other.pause();
    follow();
  });
  return [
    media.has_video ? [player, strip] : [strip, player],
    words.length > 0 && tag("p.words", { dir: "auto" }, buttons),
  ];
}
