// A portfolio's positions on any date, and any target's weight over time. See holdings.pack_weights.
async function unpackWeights({ targets, itemSize, weightDeltas }) {
  const bytes = Uint8Array.from(atob(weightDeltas), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const IntArray = { 1: Int8Array, 2: Int16Array, 4: Int32Array }[itemSize];
  const weights = Int32Array.from(new IntArray(await new Response(stream).arrayBuffer()));
  for (let n = targets.length; n < weights.length; n++) weights[n] += weights[n - targets.length];
  return weights;
}

function initializePortfolio(portfolio) {
  const data = JSON.parse(portfolio.querySelector("script").textContent);
  const { targets, unit } = data;
  let day = 0;
  const days = data.dayDeltas.map((delta) => (day += delta));
  let weightsPromise;
  const getWeights = () => (weightsPromise ??= unpackWeights(data));
  const formatWeight = (units) => `${units > 0 ? "+" : ""}${(100 * units * unit).toFixed(unit < 1e-4 ? 3 : 2)}%`;
  const list = portfolio.querySelector(".positions");
  const caption = list.previousElementSibling;
  const [min, max] = [formatDate(days[0]), formatDate(days.at(-1))];
  const input = createElement("input", { type: "date", min, max, value: max, ariaLabel: "Date of the positions" });

  async function showPositions(selectedDay) {
    const row = Math.max(0, days.findLastIndex((day) => day <= selectedDay));
    const weights = (await getWeights()).subarray(row * targets.length, (row + 1) * targets.length);
    const positions = targets.map((name, n) => [name, weights[n]]).filter(([, weight]) => weight);
    positions.sort((a, b) => b[1] - a[1]);
    const formatLeg = (clip) => formatWeight(positions.reduce((sum, [, weight]) => sum + clip(weight, 0), 0));
    portfolio.querySelector(".date").textContent = formatDate(days[row]);
    caption.textContent =
      `${positions.length} position${positions.length === 1 ? "" : "s"}: ` +
      `long ${formatLeg(Math.max)}, short ${formatLeg(Math.min)}.` +
      (data.stride > 1 ? ` This page holds one date in ${data.stride}; daily.parquet has them all.` : "");
    const largest = Math.max(...positions.map(([, weight]) => Math.abs(weight)));
    const createRow = ([name, weight]) => {
      const bar = { className: weight > 0 ? "long" : "short", style: `width:${(100 * Math.abs(weight)) / largest}%` };
      const cells = [createElement("span", {}, name), " ", createElement("b", {}, formatWeight(weight))];
      return createElement("li", {}, ...cells, createElement("i", bar));
    };
    list.replaceChildren(...positions.map(createRow));
  }

  async function showTarget(name) {
    const weights = await getWeights();
    const { plot } = portfolio.querySelector(".plot");
    const pane = plot.panes.at(-1);
    const [line] = pane.lines;
    const column = targets.indexOf(name);
    pane.step = unit / 100;
    line.points = new Map(days.map((day, row) => [day, 100 * weights[row * targets.length + column]]));
    line.group.lastElementChild.setAttribute("d", `M${[...line.points].map(([x, y]) => `${x} ${-y}`).join("L")}`);
    plot.legend[line.group.dataset.line].lastChild.textContent = name;
    plot.setRange(...plot.range);
  }

  function selectDay(selectedDay) {
    input.value = formatDate(selectedDay);
    showPositions(selectedDay);
  }

  input.oninput = () => input.value && showPositions(input.valueAsNumber / MS_PER_DAY);
  portfolio.addEventListener("dateselect", ({ detail }) => detail !== undefined && selectDay(detail));
  portfolio.querySelector(".map img")?.addEventListener("click", ({ offsetX, target }) => {
    selectDay(Math.round(days[0] + ((days.at(-1) - days[0]) * offsetX) / target.width));
  });
  // The static HTML lists only the largest positions; the rest are unpacked when scrolled into view.
  new IntersectionObserver(([{ isIntersecting }]) => {
    if (isIntersecting && !weightsPromise) showPositions(days.at(-1));
  }).observe(list);
  const hint = createElement("span", {}, "Click a chart above, or choose a date");
  list.parentNode.prepend(createElement("div", { className: "toolbar" }, hint, input));
  if (data.selected !== null) {
    const options = targets.toSorted().map((name) => new Option(name, name, false, name === data.selected));
    const select = createElement("select", { ariaLabel: "Target" }, ...options);
    select.onchange = () => showTarget(select.value);
    portfolio.querySelector(".legend").append(select);
  }
}

document.querySelectorAll(".portfolio").forEach(initializePortfolio);
