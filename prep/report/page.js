// Ties each spectrogram to its player: a click plays from there, and a line follows the sound.
for (const picture of document.querySelectorAll(".spectrogram")) {
  const audio = picture.nextElementSibling;
  const follow = () => {
    picture.style.setProperty("--at", `${(100 * audio.currentTime) / audio.duration}%`);
    picture.classList.toggle("playing", !audio.paused);
    if (!audio.paused) requestAnimationFrame(follow);
  };
  audio.addEventListener("play", () => {
    for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
    follow();
  });
  picture.addEventListener("click", (event) => {
    const box = picture.getBoundingClientRect();
    audio.currentTime = ((event.clientX - box.left) / box.width) * (audio.duration || 0);
    audio.play();
  });
}
