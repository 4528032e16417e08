// The table of nodes: sorting, searching, paging, and choosing a row.

const PAGE_ROWS = 100;
const idOf = (row) => Number(row.cells[0].textContent);

class NodeTable {
  constructor(table, rows, select) {
    this.table = table;
    this.box = table.parentElement;
    this.rows = rows.sort((one, other) => idOf(one) - idOf(other));
    this.headers = [...table.tHead.rows[0].cells];
    this.titles = this.headers.map((header) => header.textContent);
    this.texts = new Map();
    // The selected row holds this link, if there is a chart.
    this.toChart = Object.assign(element("a", "Show in the chart"), { href: "#error", id: "to-chart" });
    this.headers.forEach((header, column) => {
      header.replaceChildren(element("button", this.titles[column]));
      header.firstChild.addEventListener("click", () => this.sortBy(column));
    });
    byId("find").addEventListener("input", () => this.filter());
    byId("filter").addEventListener("change", () => this.filter());
    byId("earlier").addEventListener("click", () => this.show(this.start - PAGE_ROWS));
    byId("later").addEventListener("click", () => this.show(this.start + PAGE_ROWS));
    table.tBodies[0].addEventListener("click", (event) => {
      // The first click has put the link to the chart, or another row, under the pointer.
      if (event.detail > 1) return event.preventDefault();
      const row = event.target.closest("tr");
      if (row && row !== this.selected) select(row);
    });
    table.tBodies[0].addEventListener("keydown", (event) => this.press(event, select));
    this.sort(null);
  }

  press(event, select) {
    const row = event.target;
    if (!row.matches("tr")) return;
    if (event.key === "Enter" || event.key === " ") select(row);
    else if (event.key === "ArrowDown") row.nextElementSibling?.focus();
    else if (event.key === "ArrowUp") row.previousElementSibling?.focus();
    else return;
    event.preventDefault();
  }

  sortBy(column) {
    // Errors start with the largest, since those are the ones looked for.
    const descending = this.order?.column === column ? !this.order.descending : this.headers[column].matches(".error");
    this.sort({ column, descending });
  }

  // With no order, the rows stand as in the graph.
  sort(order) {
    this.order = order;
    for (const each of this.headers) each.ariaSort = null;
    if (order) this.headers[order.column].ariaSort = order.descending ? "descending" : "ascending";
    this.sorted = order ? this.inOrder(order) : this.rows;
    this.filter();
  }

  inOrder({ column, descending }) {
    const numeric = column === 0 || this.headers[column].matches(".error");
    const compare = numeric ? (a, b) => (a > b) - (a < b) : new Intl.Collator("en", { numeric: true }).compare;
    const key = (cell) => (numeric ? Number(cell.dataset.rank ?? -1) : this.textOf(cell));
    const culpritFirst = (one, other) => other.matches(".culprit") - one.matches(".culprit");
    return this.rows
      .map((row) => [key(row.cells[column]), row])
      .sort(([a, one], [b, other]) => (descending ? compare(b, a) : compare(a, b)) || culpritFirst(one, other))
      .map(([, row]) => row);
  }

  contentOf(cell) {
    return [...cell.childNodes].filter((child) => child !== this.toChart);
  }

  textOf(cell) {
    return this.contentOf(cell).map((child) => child.textContent).join("");
  }

  text(row) {
    if (!this.texts.has(row)) {
      const texts = [...row.cells].map((cell) => `${this.textOf(cell)} ${cell.title}`);
      this.texts.set(row, texts.join(" ").toLowerCase());
    }
    return this.texts.get(row);
  }

  // With the headlines that speak of this node.
  textAndHeadlines(row) {
    if (!row.matches(".culprit, .source, .amplifier")) return "";
    const finding = row.querySelector("b a")?.getAttribute("href");
    const headlines = [byId("headline"), finding && document.querySelector(`${finding}-title`)];
    return [this.text(row), ...headlines.map((each) => each?.textContent)].join(" ").toLowerCase();
  }

  filter() {
    const words = byId("find").value.toLowerCase().split(/\s+/).filter(Boolean);
    const kind = byId("filter").value;
    const rows = this.sorted.filter((row) => !kind || row.classList.contains(kind));
    const matchedBy = (textOf) => rows.filter((row) => words.every((word) => textOf(row).includes(word)));
    this.matches = matchedBy((row) => this.text(row));
    if (!this.matches.length) this.matches = matchedBy((row) => this.textAndHeadlines(row));
    this.show(0);
  }

  show(start) {
    const total = this.matches.length;
    const end = Math.min(start + PAGE_ROWS, total);
    this.start = start;
    this.table.tBodies[0].replaceChildren(...this.matches.slice(start, end));
    this.box.scrollTop = 0;
    byId("range").textContent = total ? `${start + 1}–${end} of ${total.toLocaleString("en")}` : "No node matches";
    byId("earlier").disabled = start === 0;
    byId("later").disabled = end === total;
    this.placeTabStop();
  }

  // Tab stops at one row, and the arrow keys reach the others.
  placeTabStop() {
    const shown = [...this.table.tBodies[0].rows];
    const stop = shown.includes(this.selected) ? this.selected : shown[0];
    for (const row of shown) row.tabIndex = row === stop ? 0 : -1;
  }

  select(row) {
    this.selected?.removeAttribute("aria-current");
    this.selected = row;
    row.ariaCurrent = "true";
    if (byId("chart")) row.cells[1].append(this.toChart);
    this.placeTabStop();
  }

  turnTo(row) {
    if (!this.matches.includes(row)) {
      byId("find").value = byId("filter").value = "";
      this.filter();
    }
    const position = this.matches.indexOf(row);
    this.show(position - (position % PAGE_ROWS));
    this.box.scrollTop = row.offsetTop - this.box.clientHeight / 3;
  }

  view() {
    const { order, start } = this;
    return { find: byId("find").value, filter: byId("filter").value, order, start, scroll: this.box.scrollTop };
  }

  restore(view) {
    byId("find").value = view.find;
    byId("filter").value = view.filter;
    this.sort(view.order);
    this.show(view.start);
    this.box.scrollTop = view.scroll;
  }
}
