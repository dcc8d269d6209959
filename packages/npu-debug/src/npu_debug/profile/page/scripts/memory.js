// Where each tile lies in the on-chip memories, and for which part of the program.

const TILE_COLOURS = 8;
const address = (offset) => `0x${offset.toString(16)}`;

function memoryCard(kernel) {
  if (!kernel.memories.length) return null;
  const hint =
    "Each tile's addresses, from the first statement that touches it to the last, in the order of the program.";
  return card(
    "Memory map",
    hint,
    html(
      "div",
      { class: "memories" },
      kernel.memories.map((memory) => memoryMap(kernel, memory)),
    ),
  );
}

function memoryMap(kernel, { space, capacity, used, steps, tiles }) {
  const placeOf = (position) => withoutFolders(kernel.places[kernel.steps[steps[position]][2]]);
  const opOf = (position) => kernel.steps[steps[position]][0];
  const names = [...new Set(tiles.map(([name]) => name))];
  const colour = (name) => `tile-${names.indexOf(name) % TILE_COLOURS}`;
  const lifetime = ([, , , first, last]) => `${opOf(first)} at ${placeOf(first)} → ${opOf(last)} at ${placeOf(last)}`;
  const range = ([, begin, end]) => `${address(begin)} – ${address(end)}`;

  const isCrowded = tiles.length > 12;
  const roundUp = (size) => 2 ** Math.ceil(Math.log2(size));
  // Small tiles would vanish in a picture of the whole memory.
  const top = Math.min(capacity, roundUp(2 * tiles.reduce((most, [, , end]) => Math.max(most, end), 16)));
  const offsets = [0, 1, 2, 3]
    .map((n) => n * roundUp(top / 4))
    .filter((offset) => offset < 0.9 * top)
    .concat(top);

  function draw(width) {
    const [x0, y0, y1] = [62, isCrowded ? 260 : 150, 8];
    const x = (position) => x0 + (position / steps.length) * (width - x0 - 1);
    const y = (offset) => y0 - (offset / top) * (y0 - y1);

    function hasRoomAbove([, begin, end]) {
      return y(end) - y1 > 12 && !tiles.some(([, other]) => other > begin && y(end) - y(other) < 14);
    }

    function box(tile) {
      const [name, begin, end, first, last] = tile;
      const [across, height] = [x(last + 1) - x(first), Math.max(y(begin) - y(end), 2)];
      const tip = () => [name, `${range(tile)}, ${bytes(end - begin)}`, lifetime(tile)];
      const label = (kind, baseline) =>
        svg("text", { class: kind, x: x(first) + 4, y: baseline }, fitted(name, across));
      return [
        svg("rect", { class: `tile ${colour(name)}`, x: x(first), y: y(begin) - height, width: across, height, tip }),
        height >= 10 && label("label", y(begin) - height / 2 + 4),
        height < 10 && hasRoomAbove(tile) && label("label outside", y(begin) - height - 3),
      ];
    }

    let [free, named] = [0, null];
    function lineTick(_, position) {
      if (x(position) < free || x(position) > width - 46 || placeOf(position) === named) return null;
      [free, named] = [x(position) + 58, placeOf(position)];
      const label = `line ${placeOf(position).split(":").at(-1)}`;
      return [
        svg("path", { class: "grid", d: `M${x(position)} ${y1} V${y0 + 16}` }),
        svg("text", { x: x(position) + 3, y: y0 + 15 }, label),
      ];
    }

    return svg(
      "svg",
      { width, height: y0 + 22, role: "img", "aria-label": `Memory map of ${space}` },
      offsets.map((offset) => [
        svg("path", { class: "grid", d: `M${x0} ${y(offset)} H${width}` }),
        svg("text", { class: "end", x: x0 - 6, y: y(offset) + 4 }, address(offset)),
      ]),
      steps.map(lineTick),
      [...tiles].sort((a, b) => b[2] - b[1] - (a[2] - a[1])).map(box), // A small tile must not lie under a large one.
    );
  }

  const columns = [
    { title: "Tile", key: ([name]) => name, cell: ([name]) => swatch(colour(name), html("code", {}, name)) },
    { title: "Addresses", key: ([, begin]) => begin, cell: (tile) => html("code", {}, range(tile)) },
    {
      title: "Size",
      kind: "number",
      key: ([, begin, end]) => end - begin,
      cell: ([, begin, end]) => bytes(end - begin),
    },
    { title: "Lifetime", key: (tile) => tile[3], cell: lifetime },
  ];
  return html(
    "div",
    { class: isCrowded ? "crowded" : undefined },
    html("h4", {}, space, " ", html("small", {}, `${bytes(used)} of ${bytes(capacity)}, ${percent(used / capacity)}`)),
    chart(draw),
    html("details", {}, html("summary", {}, `List ${plural(tiles.length, "tile")}`), table(columns, tiles)),
  );
}
