// A time axis that can be zoomed and moved.

const LEAST_CYCLES_SHOWN = 20;

// `draw` takes the width, and the first and the last cycle in view.
function zoomable(end, draw) {
  let [from, span] = [0, end];
  const picture = chart((width) => draw(width, from, from + span));
  const cyclesPerPixel = () => span / (picture.clientWidth - TRACK_LABELS);

  function move(newFrom, newSpan) {
    span = newSpan;
    from = Math.max(0, Math.min(newFrom, end - span));
    picture.redraw();
  }

  // The cycle at `anchor`, which is a share of the width, stays where it is.
  function zoom(factor, anchor = 0.5) {
    const newSpan = Math.min(Math.max(span * factor, LEAST_CYCLES_SHOWN), end);
    move(from + anchor * (span - newSpan), newSpan);
  }

  picture.classList.add("movable");
  picture.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const pixels = event.clientX - picture.getBoundingClientRect().left - TRACK_LABELS;
    zoom(Math.exp(event.deltaY / 200), (pixels * cyclesPerPixel()) / span);
  });
  picture.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1) return;
    picture.setPointerCapture(event.pointerId);
    move(from - event.movementX * cyclesPerPixel(), span);
  });
  const buttons = [
    ["Zoom in", 0.4],
    ["Zoom out", 2.5],
    ["Fit", Infinity],
  ];
  const tools = buttons.map(([title, factor]) => html("button", { click: () => zoom(factor) }, title));
  return [html("div", { class: "tools" }, tools), picture];
}

// About `count` round numbers from one value to another.
function ticks(first, last, count) {
  const rough = (last - first) / Math.max(count, 1);
  const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
  const start = Math.ceil(first / step);
  return Array.from({ length: Math.floor(last / step) - start + 1 }, (_, number) => (start + number) * step);
}
