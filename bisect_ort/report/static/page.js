// Adds to a page that reads well without it: copying, and sorting, searching and selecting nodes.
"use strict";

const PAGE_ROWS = 100;
const byId = (id) => document.getElementById(id);
const idOf = (row) => Number(row.cells[0].textContent);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function enableCopying(button) {
  const code = button.previousElementSibling;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

async function unpackRows(packed) {
  if (!packed) return [];
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const template = element("template");
  template.innerHTML = await new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")),
  ).text();
  return [...template.content.children];
}

class NodeTable {
  constructor(table, rows) {
    this.table = table;
    this.rows = rows.sort((one, other) => idOf(one) - idOf(other));
    this.headers = [...table.tHead.rows[0].cells];
    this.titles = this.headers.map((header) => header.textContent);
    this.texts = new Map();
    this.sorted = this.rows;
    this.headers.forEach((header, column) => {
      header.replaceChildren(element("button", this.titles[column]));
      header.firstChild.addEventListener("click", () => this.sort(column));
    });
    byId("find").addEventListener("input", () => this.filter());
    byId("filter").addEventListener("change", () => this.filter());
    byId("earlier").addEventListener("click", () => this.show(this.start - PAGE_ROWS));
    byId("later").addEventListener("click", () => this.show(this.start + PAGE_ROWS));
    this.filter();
  }

  sort(column) {
    const header = this.headers[column];
    // Errors start with the largest, since those are the ones looked for.
    const isError = column >= this.headers.length - 2;
    const descending = header.ariaSort ? header.ariaSort === "ascending" : isError;
    for (const each of this.headers) each.ariaSort = null;
    header.ariaSort = descending ? "descending" : "ascending";
    const numeric = isError || column === 0;
    const compare = numeric ? (a, b) => (a > b) - (a < b) : new Intl.Collator("en", { numeric: true }).compare;
    const key = (cell) => (numeric ? Number(cell.dataset.rank ?? -1) : cell.textContent);
    this.sorted = this.rows
      .map((row) => [key(row.cells[column]), row])
      .sort(([a], [b]) => (descending ? compare(b, a) : compare(a, b)))
      .map(([, row]) => row);
    this.filter();
  }

  text(row) {
    if (!this.texts.has(row)) this.texts.set(row, [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());
    return this.texts.get(row);
  }

  filter() {
    const words = byId("find").value.toLowerCase().split(/\s+/).filter(Boolean);
    const kind = byId("filter").value;
    this.matches = this.sorted.filter(
      (row) => (!kind || row.classList.contains(kind)) && words.every((word) => this.text(row).includes(word)),
    );
    this.show(0);
  }

  show(start) {
    const total = this.matches.length;
    const end = Math.min(start + PAGE_ROWS, total);
    this.start = start;
    this.table.tBodies[0].replaceChildren(...this.matches.slice(start, end));
    this.table.parentElement.scrollTop = 0;
    byId("range").textContent = total ? `${start + 1}–${end} of ${total.toLocaleString("en")}` : "No node matches";
    byId("earlier").disabled = start === 0;
    byId("later").disabled = end === total;
  }

  select(row) {
    this.selected?.removeAttribute("aria-current");
    this.selected = row;
    row.ariaCurrent = "true";
  }

  turnTo(row) {
    if (!this.matches.includes(row)) {
      byId("find").value = byId("filter").value = "";
      this.filter();
    }
    const position = this.matches.indexOf(row);
    this.show(position - (position % PAGE_ROWS));
    const box = this.table.parentElement;
    box.scrollTop = row.offsetTop - box.clientHeight / 2;
  }
}

class Chart {
  constructor(svg, nodes, select) {
    this.nodes = nodes;
    const points = JSON.parse(svg.dataset.points);
    svg.style.cursor = "crosshair";
    svg.addEventListener("click", (event) => {
      const box = svg.parentElement.getBoundingClientRect();
      const distance = ([, x, y]) =>
        Math.hypot(box.left + (x * box.width) / 100 - event.clientX, (box.top + (y * svg.clientHeight) / 100 - event.clientY) / 4);
      const [id] = points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
      select(nodes.rows.find((row) => idOf(row) === id));
    });
    byId("picker").addEventListener("input", (event) => select(nodes.rows[event.target.value]));
  }

  select(row) {
    const position = this.nodes.rows.indexOf(row);
    const x = `${((position + 0.5) / this.nodes.rows.length) * 100}%`;
    for (const [name, value] of Object.entries({ x1: x, x2: x, visibility: "visible" })) byId("cursor").setAttribute(name, value);
    byId("picker").value = position;
    byId("picker").ariaValueText = this.nodes.text(row);
    const facts = [...row.cells].map((cell, column) => {
      const value = element("dd", ...(cell.textContent ? cell.cloneNode(true).childNodes : ["–"]));
      value.className = cell.className;
      return element("div", element("dt", this.nodes.titles[column]), value);
    });
    byId("selected").querySelector("dl").replaceChildren(...facts);
    byId("selected").querySelector("a").href = `#${row.id}`;
  }
}

async function enableNodes(table) {
  const nodes = new NodeTable(table, [...table.tBodies[0].rows, ...(await unpackRows(table.dataset.packed))]);
  const chart = byId("chart") && new Chart(byId("chart"), nodes, select);
  function select(row) {
    nodes.select(row);
    chart?.select(row);
  }
  document.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#node-"]');
    if (!link) return;
    event.preventDefault();
    const row = nodes.rows.find((each) => `#${each.id}` === link.getAttribute("href"));
    select(row);
    nodes.turnTo(row);
    byId("nodes").scrollIntoView();
    table.parentElement.focus({ preventScroll: true });
  });
  const opening = [".culprit", ".source", ".amplifier", ".noted", "*"].map((kind) => nodes.rows.find((row) => row.matches(kind))).find(Boolean);
  select(opening);
  nodes.turnTo(opening);
}

(async () => {
  document.querySelectorAll(".copy").forEach(enableCopying);
  if (byId("node-table")) await enableNodes(byId("node-table"));
  for (const each of document.querySelectorAll(".scripted")) each.hidden = false;
  document.body.dataset.ready = "";
})();
