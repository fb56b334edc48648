// Tooltips, zoom and line toggles. The data is parsed from the paths that plots.py encoded.
const MS_PER_DAY = 864e5;
const Y_MARGIN = 0.05;
const formatDate = (day) => new Date(day * MS_PER_DAY).toISOString().slice(0, 10);
const formatSignificant = (value, digits) => String(Number(value.toPrecision(digits)));

function chooseTickValues(low, high, maxCount) {
  const minStep = (high - low) / maxCount;
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((digit) => power * digit >= minStep);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => (first + n) * step);
}

// `low` and `high` are natural logarithms.
function chooseLogTickValues(low, high, maxCount) {
  if (high - low < Math.log(8)) return chooseTickValues(Math.exp(low), Math.exp(high), maxCount);
  const exponents = chooseTickValues(low / Math.LN10 - 1, high / Math.LN10, maxCount).filter(Number.isInteger);
  const digits = high - low < Math.log(200) ? [1, 2, 5] : [1];
  return exponents.flatMap((exponent) => digits.map((digit) => digit * 10 ** exponent));
}

// Returns [day, label] at evenly spaced month starts, or at evenly spaced days in a short range.
function chooseDateTicks(low, high, maxCount) {
  if (high - low < 70) {
    return chooseTickValues(low, high, maxCount).filter(Number.isInteger).map((day) => [day, formatDate(day)]);
  }
  const step = [1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200].find((n) => (high - low) / 30.4 / n <= maxCount);
  const ticks = [];
  const year = new Date(low * MS_PER_DAY).getUTCFullYear();
  for (let month = Math.floor((12 * year) / step) * step; ; month += step) {
    const day = Date.UTC(Math.floor(month / 12), month % 12) / MS_PER_DAY;
    if (day > high) return ticks;
    if (day >= low) ticks.push([day, formatDate(day).slice(0, step < 12 ? 7 : 4)]);
  }
}

// Returns a Map from x to y, given subpaths of the form "M x y l dx dy ...".
function parsePath(data) {
  const points = new Map();
  for (const subpath of data.split("M").slice(1)) {
    const numbers = subpath.split(/[ l]/).map(Number);
    for (let n = 0, x = 0, y = 0; n < numbers.length; n += 2) {
      points.set((x += numbers[n]), -(y += numbers[n + 1]));
    }
  }
  return points;
}

// The readout of a chart's `area`. After a touch it lies below the chart, and `onClose` is called on
// a tap on it or outside the figure; with a mouse, on leaving the chart.
class Tooltip {
  constructor(area, onClose) {
    this.node = createElement("div", { className: "tooltip", hidden: true });
    area.append(this.node);
    const trackPointerType = ({ pointerType }) => this.node.classList.toggle("below", pointerType !== "mouse");
    for (const type of ["pointerdown", "pointermove"]) area.addEventListener(type, trackPointerType, true);
    area.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && onClose());
    for (const type of ["pointerdown", "pointermove", "pointerup"]) {
      this.node.addEventListener(type, (event) => event.stopPropagation());
    }
    this.node.onclick = onClose;
    addEventListener("pointerdown", ({ target }) => area.closest("figure").contains(target) || onClose());
  }

  // `fraction` is the pointer's horizontal position, which the tooltip avoids.
  show(fraction, heading, rows) {
    this.node.style = fraction < 0.5 ? "right:0" : "left:0";
    this.node.replaceChildren(createElement("b", {}, heading), ...rows);
    this.node.hidden = false;
  }

  hide() {
    this.node.hidden = true;
  }
}

class Plot {
  constructor(figure) {
    this.figure = figure;
    this.area = figure.querySelector(".panes");
    this.legend = [...figure.querySelectorAll(".legend button")];
    this.panes = [...figure.querySelectorAll(".pane")].map((node) => ({
      node,
      svg: node.querySelector("svg"),
      ...JSON.parse(node.dataset.scale),
      lines: [...node.querySelectorAll("g")].reverse().map((group) => ({ group })),
    }));
    const { x, width } = this.panes[0].svg.viewBox.baseVal;
    this.range = this.fullRange = [x, x + width];
    this.legend.forEach((button, index) => button.addEventListener("click", () => this.toggleLine(index)));
    this.xScale = figure.dataset.x && JSON.parse(figure.dataset.x);
    if (figure.matches(".dated, [data-x]")) this.trackPointer();
    if (figure.matches(".zoomable")) this.addToolbar();
  }

  getVisibleLines(pane) {
    const lines = pane.lines.filter(({ group }) => !group.matches(".off"));
    for (const line of lines) line.points ??= parsePath(line.group.lastElementChild.getAttribute("d"));
    return lines;
  }

  toggleLine(index) {
    const isVisible = this.legend[index].getAttribute("aria-pressed") !== "true";
    this.legend[index].setAttribute("aria-pressed", isVisible);
    for (const group of this.area.querySelectorAll(`[data-line="${index}"]`)) {
      group.classList.toggle("off", !isVisible);
    }
    if (this.figure.matches(".dated")) this.setRange(...this.range);
    else this.tooltip?.hide();
  }

  // Shows the days from `left` to `right`, clamped to the data, and rescales each pane to fit.
  setRange(left, right) {
    const [first, last] = this.fullRange;
    const width = Math.min(Math.max(right - left, 7), last - first);
    left = Math.max(first, Math.min((left + right - width) / 2, last - width));
    this.range = [left, left + width];
    this.panes.forEach((pane) => this.rescalePane(pane));
    const ticks = chooseDateTicks(...this.range, Math.max(2, Math.floor(this.area.clientWidth / 90)))
      .filter(([day]) => (1 - (day - left) / width) * this.area.clientWidth > 24)
      .map(([day, label]) => createElement("span", { style: `left:${(100 * (day - left)) / width}%` }, label));
    this.area.querySelector(".x-axis").replaceChildren(...ticks);
    this.selectX(this.selectedX);
  }

  rescalePane(pane) {
    const [left, right] = this.range;
    let low = Math.min(...pane.guides) / pane.step;
    let high = Math.max(...pane.guides) / pane.step;
    for (const { points } of this.getVisibleLines(pane)) {
      let previous; // the points just outside the range count, since their segments are in view
      for (const [x, y] of points) {
        if (x >= left) {
          low = Math.min(low, y, previous ?? y);
          high = Math.max(high, y, previous ?? y);
        }
        if (x >= right) break;
        previous = x < left ? y : undefined;
      }
    }
    if (!(low <= high)) low = high = 0;
    const margin = Y_MARGIN * Math.max(high - low, 200);
    [low, high] = [low - margin, high + margin];
    pane.svg.setAttribute("viewBox", `${left} ${-high} ${right - left} ${high - low}`);
    const maxCount = Math.max(4, Math.floor(pane.node.clientHeight / 24));
    const values = (pane.log ? chooseLogTickValues : chooseTickValues)(low * pane.step, high * pane.step, maxCount);
    const ticks = values.flatMap((value) => {
      const position = (100 * ((pane.log ? Math.log(value) : value) / pane.step - low)) / (high - low);
      const label = pane.percent ? `${formatSignificant(100 * value, 5)}%` : formatSignificant(value, 5);
      return position < 0 || position > 100 ? [] : [createElement("span", { style: `bottom:${position}%` }, label)];
    });
    pane.node.querySelector(".y-axis").replaceChildren(...ticks);
  }

  addToolbar() {
    // Each button moves the two ends of the range by these fractions of its width.
    const buttons = [
      ["+", "Zoom in", 0.25, -0.25],
      ["−", "Zoom out", -0.5, 0.5],
      ["‹", "Earlier", -0.5, -0.5],
      ["›", "Later", 0.5, 0.5],
      ["All", "Show all dates", -1e6, 1e6],
    ].map(([text, ariaLabel, ...shifts]) => {
      const onclick = () => this.setRange(...this.range.map((x, n) => x + shifts[n] * (this.range[1] - this.range[0])));
      return createElement("button", { ariaLabel, title: ariaLabel, onclick }, text);
    });
    const hint = createElement("span", {}, "Drag to zoom");
    this.figure.querySelector("figcaption").prepend(createElement("div", { className: "toolbar" }, hint, ...buttons));
  }

  trackPointer() {
    this.cursor = createElement("div", { className: "cursor", hidden: true });
    this.area.append(this.cursor);
    this.tooltip = new Tooltip(this.area, () => this.selectX(undefined));
    const getFraction = (event) => {
      const box = this.area.getBoundingClientRect();
      return Math.max(0, Math.min(1, (event.clientX - box.left) / box.width));
    };
    const toX = (fraction) => this.range[0] + fraction * (this.range[1] - this.range[0]);
    let dragStart;
    const isDragging = (fraction) =>
      this.figure.matches(".zoomable") && Math.abs(fraction - dragStart) * this.area.clientWidth > 8;
    const updateCursor = (event) => {
      const fraction = getFraction(event);
      this.selectX(isDragging(fraction) ? undefined : this.findNearestX(toX(fraction)));
      if (!isDragging(fraction)) return;
      this.cursor.style = `left:${100 * Math.min(dragStart, fraction)}%;width:${100 * Math.abs(fraction - dragStart)}%`;
      this.cursor.hidden = false;
    };
    this.area.onpointermove = updateCursor;
    this.area.onpointerdown = (event) => {
      dragStart = getFraction(event);
      this.area.setPointerCapture(event.pointerId);
      updateCursor(event);
    };
    this.area.onpointerup = (event) => {
      const fraction = getFraction(event);
      if (isDragging(fraction)) this.setRange(toX(Math.min(dragStart, fraction)), toX(Math.max(dragStart, fraction)));
      else this.figure.dispatchEvent(new CustomEvent("dateselect", { detail: this.selectedX, bubbles: true }));
      dragStart = undefined;
    };
    this.area.onpointercancel = () => {
      dragStart = undefined;
      this.selectX(undefined);
    };
    if (this.figure.matches(".zoomable")) this.area.ondblclick = () => this.setRange(...this.fullRange);
  }

  // Moves the cursor and the tooltip to `x`, or hides them if `x` is undefined or out of range.
  selectX(x) {
    const fraction = (x - this.range[0]) / (this.range[1] - this.range[0]);
    this.selectedX = fraction >= 0 && fraction <= 1 ? x : undefined;
    this.cursor.hidden = this.selectedX === undefined;
    if (this.cursor.hidden) return this.tooltip.hide();
    this.cursor.style = `left:${100 * fraction}%`;
    this.tooltip.show(fraction, this.formatX(x), this.buildTooltipRows(x));
  }

  formatX(x) {
    if (!this.xScale) return formatDate(x);
    const { step, label } = this.xScale;
    return `${label.split(",")[0]} ${this.findCategory(x)?.[1] ?? formatSignificant(x * step, 4)}`;
  }

  // Returns the [value, name] nearest to `x` on a named axis, where lines are drawn with an offset.
  findCategory(x) {
    const getDistance = ([value]) => Math.abs(value - x * this.xScale.step);
    return this.xScale?.names.toSorted((a, b) => getDistance(a) - getDistance(b))[0];
  }

  findNearestX(target) {
    let nearest;
    for (const { points } of this.panes.flatMap((pane) => this.getVisibleLines(pane))) {
      for (const x of points.keys()) {
        const isInRange = x >= this.range[0] && x <= this.range[1];
        if (isInRange && !(Math.abs(nearest - target) <= Math.abs(x - target))) nearest = x;
      }
    }
    return nearest;
  }

  // Returns a row for each line name, with its value in each pane that has a point at `x`.
  buildTooltipRows(x) {
    const rows = new Map();
    const category = this.findCategory(x);
    for (const pane of this.panes) {
      const formatY = (y) => {
        const value = y * pane.step;
        if (pane.percent) return `${(100 * value).toFixed(pane.step < 1e-6 ? 2 : 1)}%`;
        return pane.log ? formatSignificant(Math.exp(value), 4) : value.toFixed(3);
      };
      for (const { group, points } of this.getVisibleLines(pane)) {
        const key = category ? [...points.keys()].find((other) => this.findCategory(other) === category) : x;
        if (!points.has(key)) continue;
        const button = this.legend[group.dataset.line];
        if (!rows.has(button)) {
          const swatch = button.firstElementChild.cloneNode();
          rows.set(button, createElement("p", {}, swatch, createElement("span", {}, button.textContent)));
        }
        const bounds = group.querySelector(".range")?.getAttribute("d").match(`M${key} (-?\\d+)V(-?\\d+)`);
        const interval = bounds ? ` [${formatY(-bounds[1])}, ${formatY(-bounds[2])}]` : "";
        rows.get(button).append(createElement("b", {}, formatY(points.get(key)) + interval));
      }
    }
    return rows.values();
  }
}

for (const figure of document.querySelectorAll(".plot")) figure.plot = new Plot(figure);

for (const area of document.querySelectorAll("[data-cells]")) {
  const { rows, columns, cells } = JSON.parse(area.dataset.cells);
  const tooltip = new Tooltip(area, () => tooltip.hide());
  area.onpointermove = area.onpointerdown = ({ clientX, clientY }) => {
    const box = area.getBoundingClientRect();
    const toIndex = (fraction, labels) => Math.max(0, Math.min(Math.floor(fraction * labels.length), labels.length - 1));
    const fraction = (clientX - box.left) / box.width;
    const [row, column] = [toIndex((clientY - box.top) / box.height, rows), toIndex(fraction, columns)];
    tooltip.show(fraction, cells[row][column], [createElement("p", {}, `${rows[row]}, ${columns[column]}`)]);
  };
}
