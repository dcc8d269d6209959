// A table that sorts by any column, and whose rows can be chosen or unfolded.

const ROWS_AT_ONCE = 300;

// A column has a `title`, a `cell` for each row, and may have a `key` to sort by and a `kind`, which is its class.
// `children` gives the rows below a row, and `choose` gives what a click on a row without any does.
function table(columns, rows, { children = () => [], choose = () => null, isChosen = () => false, open = [] } = {}) {
  const body = html("tbody");
  const unfolded = new Set(open);
  let sorting = null;
  let limit = ROWS_AT_ONCE;

  function sorted(some) {
    if (!sorting) return some;
    const { key, sign } = sorting;
    return [...some].sort((a, b) => sign * (key(a) > key(b) ? 1 : key(a) < key(b) ? -1 : 0));
  }

  function flatten(some, depth) {
    return sorted(some).flatMap((row) => [
      { row, depth },
      ...(unfolded.has(row) ? flatten(children(row), depth + 1) : []),
    ]);
  }

  function line({ row, depth }, number) {
    const isParent = children(row).length > 0;
    const act = isParent ? () => unfolded.delete(row) || unfolded.add(row) : choose(row);
    const cells = columns.map((column) => html("td", { class: column.kind }, column.cell(row)));
    cells[0].style.setProperty("--depth", depth);
    if (!act) return html("tr", {}, cells);
    const click = () => {
      act();
      draw();
      body.rows[number]?.focus({ preventScroll: true });
    };
    const state = isParent ? { "aria-expanded": unfolded.has(row) } : { "aria-selected": isChosen(row) };
    return html("tr", { tabindex: 0, click, keydown: (event) => event.key === "Enter" && click(), ...state }, cells);
  }

  function draw() {
    const lines = flatten(rows, 0);
    const more = html("button", { click: () => ((limit += ROWS_AT_ONCE), draw()) }, `Show more of ${lines.length}`);
    const last = lines.length > limit && html("tr", {}, html("td", { colspan: columns.length }, more));
    show(body, lines.slice(0, limit).map(line), last);
  }

  function heading({ title, key, kind }) {
    const cell = html("th", { class: kind, scope: "col" });
    const click = () => {
      sorting = { key, sign: sorting?.key === key ? -sorting.sign : kind === "number" ? -1 : 1 };
      for (const other of cell.parentNode.cells) other.removeAttribute("aria-sort");
      cell.setAttribute("aria-sort", sorting.sign > 0 ? "ascending" : "descending");
      draw();
    };
    show(cell, key ? html("button", { click }, title) : title);
    return cell;
  }

  draw();
  const head = html("thead", {}, html("tr", {}, columns.map(heading)));
  return Object.assign(html("div", { class: "scroll" }, html("table", {}, head, body)), { redraw: draw });
}
