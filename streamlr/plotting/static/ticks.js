// Label an axis whose range is tiny beside its values, such as 1e12 to 1e12 + 2000, by offsets.
// plotly.js would write every digit of every tick, which leaves no room for the figure on a phone.

const MIN_OFFSET_RATIO = 1e4; // of the values' magnitude to their range
const MAX_TICK_COUNT = 5;

function formatTick(value, digits) {
  const rounded = Number(value.toPrecision(digits));
  const isShort = !rounded || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e6);
  const text = isShort
    ? rounded.toLocaleString("en", { maximumSignificantDigits: digits })
    : rounded.toExponential();
  return text.replace(/^-/, "−");
}

/** Return `axis`, with its ticks relative to a round number if its range or its `values` need that. */
export function offsetTicks(axis = {}, values) {
  if (axis.type === "date" || axis.tickformat) return axis;
  const [low, high] = axis.range ?? [Math.min(...values), Math.max(...values)];
  const span = high - low;
  if (!(span > 0 && Math.abs(low) > MIN_OFFSET_RATIO * span)) return axis;

  const power = 10 ** Math.ceil(Math.log10(span));
  const offset = Math.round(low / power) * power;
  const step =
    [0.05, 0.1, 0.2].map((factor) => factor * power).find((size) => span <= MAX_TICK_COUNT * size) ??
    power / 2;
  const first = Math.floor((low - offset) / step);
  const ticks = Array.from({ length: MAX_TICK_COUNT + 2 }, (_, index) => (first + index) * step);
  const label = `offset from ${formatTick(offset, 15)}`;
  return {
    ...axis,
    tickvals: ticks.map((tick) => offset + tick),
    ticktext: ticks.map((tick) => formatTick(tick, 3)),
    title: { text: axis.title ? `${axis.title.text}<br>${label}` : label },
  };
}
