// The chart of errors: choosing a node in it, and showing the chosen one.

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
      const content = this.nodes.contentOf(cell).map((child) => child.cloneNode(true));
      const value = element("dd", ...(content.length ? content : ["–"]));
      value.className = cell.className;
      return element("div", element("dt", this.nodes.titles[column]), value);
    });
    byId("selected").querySelector("dl").replaceChildren(...facts);
    byId("to-table").href = `#${row.id}`;
  }
}
