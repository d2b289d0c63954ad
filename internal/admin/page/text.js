// Numbers, times and names as words.

const invisible = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/**
 * Spells out the characters by which a name could pass for another, or turn the text around it.
 * @type {(text: string) => string}
 */
export const visible = (text) => text.replace(invisible, (found) => `\\u{${found.codePointAt(0)?.toString(16)}}`);

const numbers = new Intl.NumberFormat("en");

/** @type {(count: number) => string} */
export const number = (count) => numbers.format(count);

/** @type {(count: number, one: string, many?: string) => string} */
export const counted = (count, one, many = one + "s") => `${number(count)} ${count === 1 ? one : many}`;

/** @type {(text: string) => string[]} */
export const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

const times = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" });

/** @type {(time: number) => string} */
export const moment = (time) => times.format(time);

/**
 * Says how far a time is from now, such as "in 3 days" or "2 minutes ago".
 * @type {(time: number) => string}
 */
export function fromNow(time) {
  const span = duration(Math.abs(time - Date.now()));
  return time > Date.now() ? `in ${span}` : `${span} ago`;
}

/** @type {(milliseconds: number) => string} */
function duration(milliseconds) {
  const minutes = Math.floor(milliseconds / 60_000);
  const hours = Math.floor(minutes / 60);
  if (hours >= 72) return counted(Math.floor(hours / 24), "day");
  if (hours >= 2) return counted(hours, "hour");
  return minutes > 0 ? counted(minutes, "minute") : "less than a minute";
}
