// What the plan's form holds. It is too long and too private for the URL, so the tab keeps it across a reload.

/** @type {{text: string, deletions: string, node: string, diff: boolean, files: File[]}} */
export const draft = {
  text: "",
  deletions: "",
  node: "",
  diff: false,
  ...JSON.parse(sessionStorage.getItem("plan") ?? "{}"),
  files: [],
};

/** @type {(changes: Partial<typeof draft>) => void} */
export function saveDraft(changes) {
  Object.assign(draft, changes);
  try {
    sessionStorage.setItem("plan", JSON.stringify({ ...draft, files: undefined }));
  } catch {
    // It is too long to keep, and an older one must not come back in its place.
    sessionStorage.removeItem("plan");
  }
}

/**
 * Files are read for each plan, so that none is made of what a file held before.
 * @type {() => Promise<{name: string, text: string}[]>}
 */
export async function readFiles() {
  const pasted = draft.text.trim() ? [{ name: "pasted", text: draft.text }] : [];
  return [...pasted, ...await Promise.all(draft.files.map(read))];
}

/**
 * Unlike File.text, a FileReader also decodes UTF-16, by its byte order mark.
 * @type {(file: File) => Promise<{name: string, text: string}>}
 */
const read = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve({ name: file.name, text: String(reader.result) });
  reader.onerror = () => reject(new Error(`${file.name}: it has changed or cannot be read; remove and add it again`));
  reader.readAsText(file);
});
