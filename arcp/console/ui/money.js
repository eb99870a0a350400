// Amounts of money as exact decimal text. One model call may cost a few millionths.

const DECIMAL = /^(-?\d+)(?:\.(\d+))?(?:e([-+]?\d{1,3}))?$/i;

/** As whole `units` of 10 to the power of minus `places`. Anything but a number is zero. */
function parse(amount) {
  const [, whole = "0", fraction = "", power = 0] = DECIMAL.exec(amount?.rawJSON ?? amount) ?? [];
  return { units: BigInt(whole + fraction), places: fraction.length - power };
}

function combine(terms) {
  const places = terms.reduce((most, term) => Math.max(most, term.places), 0);
  const units = terms.reduce(
    (all, one) => all + one.units * 10n ** BigInt(places - one.places),
    0n,
  );
  const digits = String(units < 0 ? -units : units).padStart(places + 1, "0");
  const point = digits.length - places;
  const fraction = digits.slice(point).replace(/0+$/, "");
  return `${units < 0 ? "-" : ""}${digits.slice(0, point)}${fraction && `.${fraction}`}`;
}

export const sum = (amounts) => combine(amounts.map(parse));

export function difference(first, second) {
  const { units, places } = parse(second);
  return combine([parse(first), { units: -units, places }]);
}

/** Every digit, and never an exponent. */
export function shown(amount) {
  return sum([amount]).replace(/\d+/, (whole) => BigInt(whole).toLocaleString("en"));
}

/** Of a lease's `USD:5`. Three letters are one currency in any case. */
export function currencyOf(entry) {
  const [name] = entry.split(":");
  return name.length === 3 ? name.toUpperCase() : name;
}

/** Of amounts by currency, as in "0.42 USD, 3 credits". */
export function listed(amounts) {
  return Object.entries(amounts ?? {})
    .map(([currency, amount]) => `${shown(amount)} ${currency}`)
    .join(", ");
}
