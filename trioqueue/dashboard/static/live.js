// Keeps the page fresh, adds keys and ignores double clicks. Every page works without it.
"use strict";

const SHORTEST_PAUSE_MS = 2000;
// However slow the database is, a page keeps it busy for a fortieth of the time at most.
const PAUSE_PER_MS_OF_WORK = 40;
const LONGEST_PAUSE_MS = 30000;

const toggle = document.getElementById("live");
const region = document.querySelector("[data-live]");
let isLive = true;

function showState(text) {
  toggle.textContent = text;
  toggle.dataset.state = text;
  toggle.setAttribute("aria-pressed", isLive);
}

// The same link or button in the fresh copy, so that the keyboard keeps its place.
function twinOf(element, fresh) {
  const identity = (each) => [each.href, each.form?.action, each.closest("details")?.id].join();
  const alike = (root) =>
    [...root.querySelectorAll(element.tagName)].filter((each) => identity(each) === identity(element));
  return alike(fresh)[alike(region).indexOf(element)];
}

function replaceRegion(fresh) {
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const twin = focused && twinOf(focused, fresh);
  const isScrolled = [...region.querySelectorAll("pre")].some((pre) => pre.scrollTop || pre.scrollLeft);
  // Nothing may move under someone who is reading, or is about to click.
  const isAimedAt = region.querySelector("tbody :is(button, .button):hover, .jobs tbody a:hover");
  if ((focused && !twin) || isScrolled || isAimedAt || !getSelection().isCollapsed) return;
  for (const details of region.querySelectorAll("details")) {
    fresh.ownerDocument.getElementById(details.id)?.toggleAttribute("open", details.open);
  }
  region.replaceChildren(...fresh.childNodes);
  twin?.focus({ preventScroll: true });
}

async function refresh() {
  let took = 0;
  if (isLive && !document.hidden) {
    const began = performance.now();
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(LONGEST_PAUSE_MS) });
      const html = await response.text();
      took = performance.now() - began;
      const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("[data-live]");
      if (fresh && isLive) replaceRegion(fresh);
      showState(!isLive ? "Paused" : fresh ? "Live" : "Stale");
    } catch {
      showState("Stale");
    }
  }
  setTimeout(refresh, Math.min(Math.max(SHORTEST_PAUSE_MS, took * PAUSE_PER_MS_OF_WORK), LONGEST_PAUSE_MS));
}

if (region) {
  toggle.hidden = false;
  showState("Live");
  toggle.addEventListener("click", () => {
    isLive = !isLive;
    showState(isLive ? "Live" : "Paused");
  });
  setTimeout(refresh, SHORTEST_PAUSE_MS);
}

// The system counts clicks, so `detail` is 2 even if the first one was on the page before.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("main :is(a, button):not(.pager a)")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const step = { j: 1, k: -1 }[event.key];
  const target = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key);
  if (step) {
    const rows = [...document.querySelectorAll("tbody th a")];
    rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
  } else if (target) {
    event.preventDefault();
    target.focus();
    target.click();
  }
});
