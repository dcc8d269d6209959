// The pipes of a few cores over time, with each wait and the instruction that it waits for.

const [TRACK_HEIGHT, TRACK_LABELS, AXIS_HEIGHT, MOST_ARROWS] = [24, 150, 24, 80];

function timelineCard(kernel) {
  const { cores, core_count, cycle_us, end, whole_end } = kernel.timeline;
  const statement = (step) => `${kernel.steps[step][0]} at ${withoutFolders(kernel.places[kernel.steps[step][2]])}`;
  const pipeOf = (step) => pipeOrScalar(kernel.steps[step][1]);
  const track = (lane, pipe) => `${cores[lane]} ${pipe}`;
  const events = kernel.timeline.events.map(([lane, step, start, length]) => ({
    lane,
    pipe: pipeOf(step),
    step,
    start,
    length,
  }));
  const waits = kernel.timeline.waits.map(([lane, pipe, step, start, length, causeLane, cause]) => ({
    lane,
    pipe,
    step,
    start,
    length,
    causeLane,
    cause,
  }));
  if (!events.length) return card("Timeline", "The kernel ran no instruction.");

  const used = new Set([...events, ...waits].map(({ lane, pipe }) => track(lane, pipe)));
  const tracks = Object.keys(cores).flatMap((lane) => [...PIPES.keys()].map((pipe) => ({ lane, pipe })));
  const rows = tracks.filter(({ lane, pipe }) => used.has(track(lane, pipe)));
  const tops = new Map(rows.map(({ lane, pipe }, number) => [track(lane, pipe), AXIS_HEIGHT + number * TRACK_HEIGHT]));
  const view = zoomable(end, draw);

  // From the longest to the shortest.
  function waitLabels({ lane, causeLane, cause }) {
    const pipe = pipeOf(cause);
    return [`waits for ${pipe}${causeLane === lane ? "" : ` of ${cores[causeLane]}`}`, `for ${pipe}`];
  }

  function draw(width, from, to) {
    const x = (cycle) =>
      TRACK_LABELS + ((Math.max(from, Math.min(cycle, to)) - from) / (to - from)) * (width - TRACK_LABELS);
    const height = AXIS_HEIGHT + rows.length * TRACK_HEIGHT;
    const isVisible = ({ start, length }) => start < to && start + length > from;
    const pointed = svg("g");

    function slice({ lane, pipe, start, length }, labels, attributes) {
      const [left, y] = [x(start), tops.get(track(lane, pipe))];
      const span = x(start + length) - left;
      const box = { x: left, y: y + 3, width: Math.max(span - (span > 3 ? 0.7 : 0), 0.4), height: TRACK_HEIGHT - 6 };
      const text = span > 12 && labels.find((label) => fitted(label, span) === label);
      return [
        svg("rect", { ...box, ...attributes }),
        text && svg("text", { class: "label", x: left + 4, y: y + 16 }, text),
      ];
    }

    function arrow(wait) {
      const [tail, head] = [tops.get(track(wait.causeLane, pipeOf(wait.cause))), tops.get(track(wait.lane, wait.pipe))];
      if (tail === undefined || tail === head || wait.start + wait.length > to) return null;
      const [at, middle, back] = [x(wait.start + wait.length), TRACK_HEIGHT / 2, head > tail ? -5 : 5];
      return svg("path", {
        class: "arrow",
        d: `M${at} ${tail + middle} V${head + middle} m-3 ${back} l3 ${-back} l3 ${back}`,
      });
    }

    const when = ({ start, length }) => `${time(length * cycle_us)} from ${time(start * cycle_us)}, modelled`;
    const work = (event) =>
      slice(event, [kernel.steps[event.step][0]], {
        class: `work ${pipeClass(event.pipe)}`,
        tip: () => [statement(event.step), when(event)],
      });
    const idle = (wait) =>
      slice(wait, waitLabels(wait), {
        class: `wait ${pipeClass(pipeOf(wait.cause))}`,
        pointerenter: () => show(pointed, arrow(wait)),
        pointerleave: () => show(pointed),
        tip: () => [
          `${wait.pipe} waits for ${statement(wait.cause)}`,
          `which runs on ${track(wait.causeLane, pipeOf(wait.cause))}`,
          `It waits in ${statement(wait.step)}`,
          when(wait),
        ],
      });
    const visibleWaits = waits.filter(isVisible);
    return svg(
      "svg",
      { width, height, role: "img", "aria-label": "Timeline" },
      ticks(from * cycle_us, to * cycle_us, width / 130).map((at) => [
        svg("path", { class: "grid", d: `M${x(at / cycle_us)} 4 V${height}` }),
        svg("text", { x: x(at / cycle_us) + 4, y: 14 }, `${Number(at.toPrecision(8))} µs`),
      ]),
      rows.map(({ lane, pipe }, number) => {
        const [y, isFirst] = [tops.get(track(lane, pipe)), rows[number - 1]?.lane !== lane];
        return [
          isFirst && [
            svg("path", { class: "grid", d: `M0 ${y} H${width}` }),
            svg("text", { x: 0, y: y + 16 }, cores[lane]),
          ],
          svg(
            "text",
            { class: "end strong", x: TRACK_LABELS - 8, y: y + 16, tip: () => [`${pipe} ${PIPES.get(pipe)}`] },
            pipe,
          ),
        ];
      }),
      visibleWaits.map(idle),
      events.filter(isVisible).map(work),
      visibleWaits.length <= MOST_ARROWS && visibleWaits.map(arrow),
      pointed,
    );
  }

  const shown = new Set(rows.map((row) => row.lane)).size;
  const hint = [
    shown < core_count && `${shown} of ${core_count} cores; trace.json has more. `,
    end < 0.99 * whole_end && `The first ${time(end * cycle_us)} of ${time(whole_end * cycle_us)}. `,
    "A pale bar is a wait, in the colour of the pipe that it waits for. Drag to move, and scroll with Ctrl to zoom.",
  ];
  const columns = [
    { title: "Longest waits", cell: ([lane, pipe]) => swatch(pipeClass(pipe), track(lane, pipe)) },
    { title: "Waits in", cell: ([, , step]) => html("code", {}, statement(step)) },
    { title: "For", cell: ([, , , lane, step]) => swatch(pipeClass(pipeOf(step)), track(lane, pipeOf(step))) },
    { title: "To finish", cell: ([, , , , step]) => html("code", {}, statement(step)) },
    { title: "Modelled time", kind: "number", cell: (wait) => time(wait[5] * cycle_us) },
  ];
  const longest = kernel.timeline.longest_waits;
  return card("Timeline", hint, view, longest.length > 0 && table(columns, longest));
}
