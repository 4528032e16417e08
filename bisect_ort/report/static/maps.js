// Tells the index and the values of the heat maps' cell that is pointed at, or reached by the arrow keys.

// A cell's byte, as tensors/planes.py writes it.
const LEVELS = 125, INF = 126, NAN = 127;
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

function rounded(value, digits) {
  const isPlain = value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e5);
  const near = Number(value.toPrecision(digits));
  return isPlain ? String(near) : near.toExponential();
}

class HeatMap {
  constructor(frame, facts, levels) {
    Object.assign(this, facts, { frame, levels });
    this.cursor = frame.appendChild(element("b"));
    this.cursor.hidden = true;
    frame.tabIndex = 0;
    frame.setAttribute("role", "application");
    frame.ariaLabel = `${this.title}: the arrow keys move from cell to cell`;
  }

  cellUnder(event) {
    const box = this.frame.getBoundingClientRect();
    return this.within(((event.clientY - box.top) / box.height) * this.rows, ((event.clientX - box.left) / box.width) * this.columns);
  }

  within(row, column) {
    return [clamp(Math.floor(row), 0, this.rows - 1), clamp(Math.floor(column), 0, this.columns - 1)];
  }

  indexOf(cell) {
    const index = [...this.index];
    this.axes.forEach((axis, side) => {
      if (!axis) return;
      const start = axis.first + cell[side] * axis.block;
      index[axis.number] = axis.block > 1 ? `${start}:${start + axis.block}` : start;
    });
    return `[${index.join(", ")}]`;
  }

  valueAt([row, column]) {
    const level = this.levels[row * this.columns + column];
    if (level === NAN) return "NaN";
    if (Math.abs(level) === INF) return level > 0 ? "Inf" : "-Inf";
    // The reference always fits the scale. The others may be cut off at its ends.
    const mayBeBeyond = Math.abs(level) === LEVELS && this.title !== "Reference";
    const step = this.scale / LEVELS;
    if (mayBeBeyond) return `${rounded(level * step, 3)} or beyond`;
    return `${rounded(level * step, 3)} ± ${rounded(step / 2, 1)}`;
  }

  mark([row, column]) {
    const [height, width] = [100 / this.rows, 100 / this.columns];
    this.cursor.style.cssText = `top: ${row * height}%; left: ${column * width}%; height: ${height}%; width: ${width}%`;
    this.cursor.hidden = false;
  }
}

async function readMap(frame) {
  const facts = JSON.parse(frame.dataset.map);
  return new HeatMap(frame, facts, new Int8Array(await unpack(facts.cells).arrayBuffer()));
}

function exactValues([reference, suspect]) {
  const gap = Number(suspect) - Number(reference);
  const sides = [`reference ${reference}`, `suspect ${suspect}`];
  // Two large integers can differ and still be the same number here.
  return Number.isFinite(gap) && gap !== 0 ? [...sides, `difference ${rounded(gap, 3)}`] : sides;
}

async function enableMaps(group) {
  const maps = await Promise.all([...group.querySelectorAll(".map")].map(readMap));
  const { worst, exact, aligned } = JSON.parse(group.dataset.plane);
  let cell = worst ?? [0, 0];

  function show(map, place) {
    cell = map.within(...place);
    // Tensors of different shapes have no cells in common.
    const shown = aligned ? maps : [map];
    for (const each of maps) each.cursor.hidden = true;
    for (const each of shown) each.mark(cell);
    const index = map.indexOf(cell);
    const values = exact[index] ? exactValues(exact[index]) : shown.map((each) => `${each.title.toLowerCase()} ${each.valueAt(cell)}`);
    group.querySelector("output").textContent = `${index}: ${values.join(", ")}`;
  }

  for (const map of maps) {
    for (const kind of ["pointermove", "pointerdown"]) map.frame.addEventListener(kind, (event) => show(map, map.cellUnder(event)));
    map.frame.addEventListener("focus", () => show(map, cell));
    map.frame.addEventListener("keydown", (event) => {
      const step = ARROWS[event.key];
      if (!step || event.altKey || event.metaKey) return;
      event.preventDefault();
      show(map, [cell[0] + step[0], cell[1] + step[1]]);
    });
  }
}
