// Numbers and the chip's terms, in words.

const PIPES = new Map([
  ["MTE2", "loads from GM"],
  ["MTE1", "moves L1 to L0"],
  ["M", "multiplies matrices"],
  ["FIX", "drains L0C"],
  ["V", "vector arithmetic"],
  ["MTE3", "stores to GM"],
  ["S", "scalar work"],
]);

const pipeOrScalar = (pipe) => (PIPES.has(pipe) ? pipe : "S");
const pipeClass = (pipe) => `pipe-${pipeOrScalar(pipe)}`;
const estimateClass = (estimate) => (estimate === "roofline" ? "by-roofline" : "by-cycles");
const total = (items, figure) => items.reduce((sum, item) => sum + figure(item), 0);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function inUnits(value, step, units) {
  const fitting = Math.floor(Math.log(Math.abs(value) || 1) / Math.log(step) + 1e-9);
  const power = Math.max(0, Math.min(fitting, units.length - 1));
  return `${Number((value / step ** power).toPrecision(3))} ${units[power]}`;
}

const time = (microseconds) => inUnits(microseconds * 1000, 1000, ["ns", "µs", "ms", "s"]);
const bytes = (count) => inUnits(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${(100 * (share || 0)).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
}

function bottleneck(name) {
  return name === "GM" ? "device memory" : `pipe ${name} (${PIPES.get(name)})`;
}

// A tooltip or an axis has no room for the folders of a place.
const withoutFolders = (place) => place.slice(place.lastIndexOf("/") + 1);

// As much of a label as fits a width in pixels, in the charts' monospace font. A Chinese character takes two cells.
function fitted(text, width) {
  let room = (width - 6) / 6.7;
  const kept = [...text].filter((character) => (room -= character > "\u2e7f" ? 2 : 1) >= 0).join("");
  return kept === text ? text : kept.length > 3 ? `${kept.slice(0, -1)}…` : "";
}
