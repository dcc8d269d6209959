// A kernel's source, with the modelled time of each line.

const FEW_LINES = 8;

function instructionTable({ instructions }) {
  const columns = [
    { title: "Instruction", key: (row) => row.op, cell: (row) => html("code", {}, row.op) },
    { title: "Pipe", key: (row) => row.pipe, cell: (row) => swatch(pipeClass(row.pipe), row.pipe) },
    {
      title: "Count on all cores",
      kind: "number",
      key: (row) => row.count,
      cell: (row) => row.count.toLocaleString("en"),
    },
    { title: "Modelled time", kind: "number", key: (row) => row.modelled_us, cell: (row) => time(row.modelled_us) },
  ];
  return table(columns, instructions);
}

function sourceCard(kernel) {
  const { sources } = kernel;
  const busy = (row) => total(row.times, ([, microseconds]) => microseconds);
  const everyRow = sources.flatMap((source) => source.rows);
  const longest = everyRow.reduce((most, row) => Math.max(most, busy(row)), 0) || 1;

  function line(row, number, rows) {
    const follows = number === 0 || rows[number - 1].line === row.line - 1;
    const tip = () => [
      `Line ${row.line}: ${row.ops.join(", ")}`,
      ...row.times.map(([pipe, us]) => `${time(us)} on ${pipe}`),
    ];
    const heat = { class: "busy", style: `--heat: ${busy(row) / longest}`, tip };
    return [
      !follows && html("tr", {}, html("td", { colspan: 2 }), html("td", { class: "number line" }, "⋮"), html("td")),
      html(
        "tr",
        row.times.length ? heat : {},
        html("td", { class: "number" }, row.times.length > 0 && time(busy(row))),
        html("td", {}, row.times.length > 0 && bar(row.times.map(([pipe, us]) => [pipeClass(pipe), us / longest]))),
        html("td", { class: "number line" }, String(row.line)),
        html("td", { class: "text" }, row.text || (row.times.length > 0 && `(${row.ops.join(", ")})`)),
      ),
    ];
  }

  const files = sources.map(({ file, rows }) => [
    html("tr", {}, html("th", { colspan: 4 }, html("code", {}, file || "(no file)"))),
    rows.map(line),
  ]);
  const listing = html("div", { class: "scroll" }, html("table", { class: "source" }, html("tbody", {}, files)));
  const hint = "Each line's modelled time on the pipes of an average core. Pipes work side by side.";
  // A fused kernel has hundreds of instructions on a line or two, so those say more than its source does.
  const open = everyRow.length <= FEW_LINES ? "" : undefined;
  const instructions = html(
    "details",
    { class: "instructions", open },
    html("summary", {}, "By instruction"),
    instructionTable(kernel),
  );
  return card("Source", hint, listing, instructions);
}
