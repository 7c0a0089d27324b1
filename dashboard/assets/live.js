// Keeps the parts of a page marked data-live up to date. Pages work without it.
"use strict";

// A bulk action's progress page asks for the next round by itself.
document.querySelector("form[data-go-on]")?.requestSubmit();

(() => {
  const everyMs = 5000;
  const toggle = document.getElementById("live");
  if (!toggle || !document.querySelector("main[data-live]")) return;

  // The reader is working here: it has the focus, or selected text.
  const inUse = (node) => {
    const selection = getSelection();
    return node.contains(document.activeElement) || (!selection.isCollapsed && selection.containsNode(node, true));
  };

  const sameTag = (a, b) => a.cloneNode(false).isEqualNode(b.cloneNode(false));

  // Makes shown look like fresh, without removing or retargeting anything in use.
  function patch(shown, fresh) {
    if (shown.isEqualNode(fresh) || shown.nodeName === "FORM") return;
    if (!sameTag(shown, fresh)) {
      if (!inUse(shown)) shown.replaceWith(fresh);
      return;
    }
    const old = [...shown.childNodes];
    const next = [...fresh.childNodes];
    if (old.length === next.length && old.every((node, i) => node.id === next[i].id)) {
      old.forEach((node, i) => patch(node, next[i]));
      return;
    }
    const kept = old.filter(inUse);
    if (kept.length === 0) {
      shown.replaceChildren(...next);
      return;
    }
    // Rows came or went: rebuild around the one in use.
    const at = next.findIndex((node) => node.id && node.id === kept[0].id);
    if (kept.length > 1 || at < 0) return;
    old.filter((node) => node !== kept[0]).forEach((node) => node.remove());
    kept[0].before(...next.slice(0, at));
    kept[0].after(...next.slice(at + 1));
    patch(kept[0], next[at]);
  }

  let paused = false;
  let busy = false;

  function show(state, label) {
    toggle.dataset.state = state;
    toggle.textContent = label;
  }

  async function refresh() {
    if (paused || busy || document.hidden) return;
    busy = true;
    try {
      // Not location.href, which fetch refuses if it holds credentials.
      const reply = await fetch(location.origin + location.pathname + location.search, {
        redirect: "error",
        signal: AbortSignal.timeout(15000),
      });
      if (!reply.ok) throw new Error(reply.statusText);
      const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
      if (paused) return;
      for (const part of document.querySelectorAll("[data-live]")) {
        const twin = fresh.getElementById(part.id);
        if (twin) patch(part, twin);
      }
      show("on", "Live");
    } catch {
      if (!paused) show("lost", "Out of date");
    } finally {
      busy = false;
    }
  }

  toggle.addEventListener("click", () => {
    paused = !paused;
    show(paused ? "off" : "on", paused ? "Updates off" : "Live");
    refresh();
  });
  toggle.hidden = false;
  document.addEventListener("visibilitychange", refresh);
  setInterval(refresh, everyMs);
})();
