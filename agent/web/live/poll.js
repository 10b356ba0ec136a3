// Asks the agent for one of its documents, again and again, while the page can be seen.

/** An agent that has been stopped refuses nothing, so only the delay shows that it is gone. */
const LATE_MS = 2000;
const TIMEOUT_MS = 10000;

/** Calls `onAnswer` with each document, and `onTrouble` with a reason whenever none comes. */
export async function poll(route, intervalMs, { onAnswer, onTrouble }) {
  // A relative address would inherit a password in the page's own, and `fetch` refuses those.
  const url = location.origin + location.pathname.replace(/[^/]*$/, route);
  let isInTrouble = false;
  for (;;) {
    await untilVisible();
    const late = setTimeout(() => isInTrouble || onTrouble("its answer is late"), LATE_MS);
    try {
      const answer = await ask(url);
      isInTrouble = false;
      onAnswer(answer);
    } catch (error) {
      isInTrouble = true;
      onTrouble(error.message);
    }
    clearTimeout(late);
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
  }
}

async function ask(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch((error) => {
    throw new Error(error.name === "TimeoutError" ? "it does not answer" : "it cannot be reached");
  });
  if (response.ok) {
    return response.json().catch(() => {
      throw new Error("its answer cannot be read");
    });
  }
  const firstLine = (await response.text()).split("\n")[0].slice(0, 200);
  throw new Error(`it answers with status ${response.status}, ${firstLine}`);
}

async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
  }
}
