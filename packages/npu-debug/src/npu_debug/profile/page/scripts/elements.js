// Makes elements. A string always becomes a text node, so no name or source line is ever read as HTML.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "tip") attachTooltip(element, value);
    else if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

// An attribute whose value is a function listens to the event of that name, and `tip` gives a tooltip's lines.
// Children may be nested in arrays, and those that are null or false are left out.
function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function show(parent, ...children) {
  tooltip.hidden = true;
  parent.replaceChildren();
  fill(parent, {}, children);
}

const tooltip = document.getElementById("tooltip");

function attachTooltip(element, lines) {
  element.addEventListener("pointermove", (event) => {
    show(
      tooltip,
      lines().map((line) => line && html("div", {}, line)),
    );
    tooltip.hidden = false;
    tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20))}px`;
    tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 8)}px`;
  });
  element.addEventListener("pointerleave", () => (tooltip.hidden = true));
}

// A chart is drawn in pixels, and anew when its width changes, so that its text keeps one size.
function chart(draw) {
  const frame = html("div", { class: "chart" });
  let width = 0;
  frame.redraw = () => width && show(frame, draw(width));
  new ResizeObserver(() => {
    if (width === frame.clientWidth) return;
    width = frame.clientWidth;
    frame.redraw();
  }).observe(frame);
  return frame;
}

// Each part is the class that colours it, and its share of the whole length.
function bar(parts) {
  const pieces = parts.map(([colour, share]) => html("span", { class: colour, style: `width: ${100 * share}%` }));
  return html("span", { class: "bar" }, pieces);
}

function swatch(colour, text) {
  return html("span", { class: "key" }, html("i", { class: colour }), text);
}

function card(title, explanation, ...children) {
  const heading = html("h3", {}, title);
  return html("div", { class: "card" }, heading, html("p", { class: "hint" }, explanation), children);
}
