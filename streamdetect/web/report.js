// A report's search box, and links to its incidents.
"use strict";
(() => {
  const box = document.querySelector(".report input[type=search]");
  if (!box) return;
  const reveal = element => { for (let up = element; up; up = up.parentElement.closest("details")) up.open = true; };
  const entries = [...document.querySelectorAll(".entry")], status = document.getElementById("matches");
  const texts = entries.map(entry => `${entry.id} ${entry.firstElementChild.textContent}`.toLowerCase());
  const MOST_OPENED = 200;

  box.hidden = false;
  box.addEventListener("input", () => {
    const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = entries.filter((_, at) => words.every(word => texts[at].includes(word)));
    for (const each of document.querySelectorAll(".entry, .finding")) each.hidden = words.length > 0;
    for (const entry of words.length ? found.slice(0, MOST_OPENED) : []) {
      for (let up = entry; up; up = up.parentElement.closest(".entry, .finding")) up.hidden = false;
      reveal(entry.parentElement.closest("details"));
    }
    for (const more of document.querySelectorAll(".more:has(.entry)")) {
      more.firstElementChild.hidden = words.length > 0;
      more.open &&= words.length > 0;
    }
    status.hidden = !words.length;
    status.textContent = `${found.length.toLocaleString("en-US")} found${found.length > MOST_OPENED ? `, of which ${MOST_OPENED} are shown` : ""}.`;
  });

  const follow = () => {
    const entry = document.getElementById(location.hash.slice(1));
    if (entry?.matches(".entry")) reveal(entry), entry.scrollIntoView();
  };
  addEventListener("hashchange", follow);
  follow();
})();
