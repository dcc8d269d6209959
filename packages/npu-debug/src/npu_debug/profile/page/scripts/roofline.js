// The roofline. Both axes are relative to the unit and the dtype of each operator, so one roof serves them all.

const MOST_DOTS = 300;
const MOST_DECADES = 3;

// An operator of a few bytes lies many decades from the others. It is drawn at the edge, or they would be one blot.
const powerOf = (value) => Math.max(-MOST_DECADES, Math.min(Math.log10(value), MOST_DECADES));

function drawRoofline(parent, run, selection) {
  const dots = run.operators
    .filter((operator) => operator.least_arithmetic_us > 0 && operator.least_memory_us > 0)
    .map((operator) => ({
      operator,
      intensity: operator.least_arithmetic_us / operator.least_memory_us,
      rate: operator.least_arithmetic_us / operator.modelled_us,
    }))
    .slice(0, MOST_DOTS);
  const powers = (figure, ...always) => [...dots.map((dot) => powerOf(dot[figure])), ...always];
  const [left, right] = [
    Math.floor(Math.min(...powers("intensity", -1))),
    Math.ceil(Math.max(...powers("intensity", 1))),
  ];
  const bottom = Math.floor(Math.min(...powers("rate", -2, left)));
  const decades = (first, last) => {
    const every = Math.ceil((last - first) / 5);
    return Array.from({ length: last - first + 1 }, (_, n) => first + n).filter((power) => power % every === 0);
  };
  const plain = (power) => String(Number((10 ** power).toPrecision(1)));

  function draw(width) {
    const [x0, x1, y0, y1] = [66, width - 14, 232, 26];
    const x = (power) => x0 + ((power - left) / (right - left)) * (x1 - x0);
    const y = (power) => y1 + (power / bottom) * (y0 - y1);
    const roof = `M${x0} ${y(left)} L${x(0)} ${y1} H${x1}`;
    const circle = ({ operator, intensity, rate }) =>
      svg("circle", {
        class: `dot ${estimateClass(operator.estimate)} ${operator === selection.operator ? "chosen" : ""}`,
        cx: x(powerOf(intensity)),
        cy: y(powerOf(rate)),
        r: 3 + 10 * Math.sqrt(operator.total_us / run.modelled_us),
        click: () => selection.choose(operator),
        tip: () => [
          operator.label,
          `${time(operator.modelled_us)} a call by the ${operator.estimate}`,
          `${percent(rate / Math.min(intensity, 1))} of the speed that the roof allows`,
        ],
      });
    const isChosen = (dot) => dot.operator === selection.operator;
    return svg(
      "svg",
      { width, height: y0 + 40, role: "img", "aria-label": "Roofline" },
      svg("path", { class: "under-roof", d: `${roof} V${y0} H${x0} Z` }),
      decades(left, right).map((power) => [
        svg("path", { class: "grid", d: `M${x(power)} ${y1} V${y0}` }),
        svg("text", { class: "middle", x: x(power), y: y0 + 15 }, `${plain(power)}×`),
      ]),
      decades(bottom, 0).map((power) => [
        svg("path", { class: "grid", d: `M${x0} ${y(power)} H${x1}` }),
        svg("text", { class: "end", x: x0 - 6, y: y(power) + 4 }, `${plain(power + 2)}%`),
      ]),
      svg("path", { class: "roof", d: roof }),
      svg("text", { x: x0, y: y1 - 9 }, "← memory-bound"),
      svg("text", { class: "end", x: x1, y: y1 - 9 }, "compute-bound →"),
      svg("text", { class: "middle", x: (x0 + x1) / 2, y: y0 + 34 }, "Arithmetic per byte, relative to the ridge"),
      svg(
        "text",
        { class: "middle", transform: `translate(11 ${(y0 + y1) / 2}) rotate(-90)` },
        "Modelled share of peak rate",
      ),
      dots.filter((dot) => !isChosen(dot)).map(circle),
      dots.filter(isChosen).map(circle),
    );
  }

  const picture = chart(draw);
  selection.listeners.push(picture.redraw);
  const missing = run.operators.length - dots.length;
  const hint = "A larger dot takes more time. The further it lies below the roof, the more there is to gain.";
  const why = dots.length === MOST_DOTS ? "little time" : "no arithmetic";
  const rest = missing > 0 && html("p", { class: "hint" }, `Not drawn: ${plural(missing, "operator")} with ${why}.`);
  show(parent, html("h3", {}, "Roofline"), html("p", { class: "hint" }, hint), picture, rest);
}
