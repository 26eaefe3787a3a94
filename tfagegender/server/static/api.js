// Requests to the server. Every failure is an Error whose message can be shown to the user.

const REQUEST_TIMEOUT_SECONDS = 90;
const RETRY_DELAY_SECONDS = 1;
const MAX_BYTES = Number(document.body.dataset.maxBytes);
const MAX_FACES_PER_CSV_REQUEST = 1000;

/** Returns the result, preview and thumbnails for the image in `file`. `signal` cancels the request. */
export async function fetchPreview(file, signal) {
  if (file.size > MAX_BYTES) throw new Error(`the file is larger than the limit of ${MAX_BYTES / 1e6} MB`);
  // fetch reports an unreadable file as a network error, so the file is read first.
  const content = await file.arrayBuffer().catch(() => {
    throw new Error("the file cannot be read: it was moved, changed or deleted");
  });
  return JSON.parse(await postRequest("preview", content, signal));
}

/** Returns `results` as a CSV Blob. The server formats the rows, so they match those of `tfagegender predict`. */
export async function fetchCsv(results) {
  const parts = [];
  for (const chunk of splitResults(results)) {
    parts.push(await postRequest(`csv?header=${parts.length === 0}`, JSON.stringify(chunk)));
  }
  return new Blob(parts, { type: "text/csv" });
}

function* splitResults(results) {
  let [chunk, rowCount] = [[], 0];
  for (const result of results) {
    chunk.push(result);
    rowCount += result.faces.length || 1;
    if (rowCount >= MAX_FACES_PER_CSV_REQUEST) {
      yield chunk;
      [chunk, rowCount] = [[], 0];
    }
  }
  if (chunk.length) yield chunk;
}

/** Returns the response text. A 503 is retried until the timeout. */
async function postRequest(route, body, cancelSignal) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), 1000 * REQUEST_TIMEOUT_SECONDS);
  const signal = AbortSignal.any([timeout.signal, cancelSignal].filter(Boolean));
  let response, text;
  try {
    do {
      if (response) await new Promise((resolve) => setTimeout(resolve, 1000 * RETRY_DELAY_SECONDS));
      response = await fetch(route, { method: "POST", body, signal });
      text = await response.text();
    } while (response.status === 503);
  } catch {
    if (!timeout.signal.aborted) throw new Error("the server could not be reached");
    const cause = response ? "was busy for" : "did not respond in";
    throw new Error(`the server ${cause} ${REQUEST_TIMEOUT_SECONDS} seconds`);
  } finally {
    clearTimeout(timer);
  }
  if (response.ok) return text;
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new Error((isJson && JSON.parse(text).error) || `the server responded with status ${response.status}`);
}
