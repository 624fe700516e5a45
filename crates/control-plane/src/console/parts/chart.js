// Small charts of counts and times. Each step tells its values when pointed at.

import { h, svg } from "../dom.js";
import { dateAndTime } from "../format.js";

const HEIGHT = 100;

/** `series` are `{ key, name, tone }`: stacked bars, or with `lines`, a line each. */
export function chart({ points, series, format, lines = false }) {
  const values = (point) => series.map(({ key }) => point[key] ?? 0);
  const extent = (point) =>
    lines ? Math.max(...values(point)) : values(point).reduce((a, b) => a + b);
  const top = roundUp(Math.max(...points.map(extent), 1));
  const y = (value) => HEIGHT - (value / top) * HEIGHT;
  const tip = (point, x) => {
    const known = series.filter(({ key }) => point[key] !== null);
    const text = [
      dateAndTime(point.time),
      ...known.map(({ key, name }) => `${name}: ${format(point[key])}`),
    ];
    return svg("rect.tip", { x, width: 1, height: HEIGHT }, svg("title", text.join("\n")));
  };
  const drawing = svg(
    "svg",
    {
      viewBox: `0 0 ${points.length} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${series.map(({ name }) => name).join(" and ")}, at most ${format(top)}`,
    },
    [0, top / 2, top].map((level) => svg("path.level", { d: `M0 ${y(level)}H${points.length}` })),
    lines
      ? series.map((each) => line(points, each, y))
      : points.map((point, x) => bar(point, x, series, y)),
    points.map(tip),
  );
  const ends = [points[0], points.at(-1)].map(({ time }) =>
    h("span", dateAndTime(time).slice(5, 16)),
  );
  const legend = series.map(({ name, tone }) => h(`span.key.${tone}`, name));
  return h(
    "div.chart",
    h(
      "div.scale",
      [top, top / 2, 0].map((level) => h("span", format(level))),
    ),
    drawing,
    h("div.axis", ends[0], h("span", legend), ends[1]),
  );
}

function bar(point, x, series, y) {
  let sum = 0;
  return series.map(({ key, tone }) => {
    sum += point[key];
    return (
      point[key] > 0 &&
      svg(`rect.${tone}`, { x: x + 0.12, width: 0.76, y: y(sum), height: HEIGHT - y(point[key]) })
    );
  });
}

/** A step without a value leaves a gap, and a value alone is a dot. */
function line(points, { key, tone }, y) {
  const steps = points.map((point, x) => {
    if (point[key] === null) return "";
    return `${points[x - 1]?.[key] == null ? "M" : "L"}${x + 0.5} ${y(point[key])}h0.001`;
  });
  return svg(`path.trace.${tone}`, { d: steps.join("") });
}

/** A round, even number at or above `value`, so that half of it is round too. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return (
    unit *
    [1.2, 1.6, 2, 3, 4, 6, 8, 10].find(
      (factor) => factor * unit >= value && (factor * unit) % 2 === 0,
    )
  );
}
