function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Sorts by the column of `heading`, or reverses its order. Numbers come first and "n/a" last.
function sortTable(heading) {
  const body = heading.closest("table").tBodies[0];
  const getKey = (row) => {
    const cell = row.cells[heading.cellIndex];
    return "value" in cell.dataset ? Number(cell.dataset.value) : cell.textContent.trim();
  };
  const getGroup = (key) => (typeof key === "number" ? 0 : key === "n/a" ? 2 : 1);
  const rows = [...body.rows].map((row) => [getKey(row), row]);
  const previous = heading.getAttribute("aria-sort");
  const isDescending = previous ? previous === "ascending" : rows.some(([key]) => getGroup(key) === 0);
  const compareKeys = (a, b) => (getGroup(a) ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  rows.sort(([a], [b]) => getGroup(a) - getGroup(b) || (isDescending ? compareKeys(b, a) : compareKeys(a, b)));
  body.append(...rows.map(([, row]) => row));
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
}

for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.append(createElement("button", {}, ...heading.childNodes)); // for keyboard access
  heading.addEventListener("click", () => sortTable(heading));
}

// For printing, panels are expanded and tables are reflowed for the width of A4.
addEventListener("beforeprint", () => {
  const collapsed = document.querySelectorAll("details:not([open])");
  const setPrinting = (isPrinting) => {
    collapsed.forEach((details) => (details.open = isPrinting));
    document.body.classList.toggle("printing", isPrinting);
    reflowTables();
  };
  setPrinting(true);
  addEventListener("afterprint", () => setPrinting(false), { once: true });
});

// Reflows each table that overflows its container, with the classes of page.css.
function reflowTables() {
  const tables = [...document.querySelectorAll("table")];
  const isOverflowing = ({ parentNode }) => parentNode.scrollWidth > parentNode.clientWidth + 1;
  for (const table of tables) table.classList.remove("two-line", "stacked");
  for (const table of tables.filter(isOverflowing)) table.classList.toggle("two-line", !table.querySelector(".text"));
  for (const table of tables.filter(isOverflowing)) {
    table.classList.remove("two-line");
    const labels = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
    let maxLength = 0;
    for (const cell of table.querySelectorAll("td")) {
      cell.dataset.label = labels[cell.cellIndex];
      const words = [...cell.dataset.label.split(/[ -]/), cell.textContent];
      if (!cell.matches(".text")) maxLength = Math.max(maxLength, ...words.map((word) => word.length));
    }
    table.style.setProperty("--cell", `${Math.min(0.62 * maxLength + 1, 8)}em`);
    table.classList.add("stacked");
  }
}
reflowTables();
addEventListener("resize", reflowTables);
addEventListener("toggle", reflowTables, true);
