// The selected node, which the table and the chart share, and what Back and Forward bring back of it.

async function rowsOf(table) {
  const packed = element("template");
  if (table.dataset.packed) packed.innerHTML = await unpack(table.dataset.packed).text();
  return [...table.tBodies[0].rows, ...packed.content.children];
}

// An element as the history can keep it: its place within the nearest one that has an id.
function placeOf(focused) {
  const within = focused.closest("[id]") ?? document.body;
  return { id: within.id, at: [within, ...within.querySelectorAll("*")].indexOf(focused) };
}

function elementAt({ id, at }) {
  const within = id ? byId(id) : document.body;
  return within && [within, ...within.querySelectorAll("*")][at];
}

async function enableSelection(table) {
  const nodes = new NodeTable(table, await rowsOf(table), select);
  const chart = byId("chart") && new Chart(byId("chart"), nodes, select);
  const rowAt = (hash) => nodes.rows.find((row) => `#${row.id}` === hash);

  function select(row) {
    nodes.select(row);
    chart?.select(row);
  }

  function reveal(row) {
    select(row);
    nodes.turnTo(row);
    byId("nodes").scrollIntoView();
    row.scrollIntoView({ block: "nearest" });
    row.focus({ preventScroll: true });
  }

  // Each entry of the history keeps its own view.
  function remember() {
    const state = { selected: nodes.selected?.id, view: nodes.view(), scrollY, focus: placeOf(document.activeElement) };
    history.replaceState({ report: table.dataset.report, ...state }, "");
  }

  function arrive() {
    // A new run may have written another report to the same file.
    const kept = history.state?.report === table.dataset.report && history.state;
    const row = rowAt(kept ? `#${kept.selected}` : location.hash);
    if (kept) {
      if (row) select(row);
      nodes.restore(kept.view);
      // Chromium goes to the section that the address names, however far the reader had scrolled from it.
      requestAnimationFrame(() => {
        scrollTo(0, kept.scrollY);
        if (kept.focus) elementAt(kept.focus)?.focus({ preventScroll: true });
      });
      return;
    }
    if (row) reveal(row);
    remember();
  }

  function follow(event) {
    const hash = event.target.closest('a[href^="#"]')?.getAttribute("href");
    if (!hash || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
    // A link to the present address keeps its entry, whose view would lead right back here.
    if (hash === location.hash) history.replaceState(null, "");
    // A node's row may be filtered out or on another page, where the browser would not find it.
    if (rowAt(hash)) {
      event.preventDefault();
      if (hash !== location.hash) history.pushState(null, "", hash);
      arrive();
    }
  }

  const opening = rowAt(table.dataset.opening);
  if (opening) {
    select(opening);
    nodes.turnTo(opening);
  }
  arrive();
  addEventListener("popstate", arrive);
  for (const kind of ["click", "change", "keyup", "scrollend"]) document.addEventListener(kind, remember);
  byId("find").addEventListener("input", remember);
  document.addEventListener("click", follow);
}
