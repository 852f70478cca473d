// Verdicts that the server has not yet taken. They outlast the tab, and the next one sends them.

const PREFIX = "unsent ";

const warn = (event) => event.preventDefault();

// Keeps a verdict until `send` is done with it.
export async function deliver(verdict, send, key = `${PREFIX}${Date.now()} ${Math.random()}`) {
  localStorage.setItem(key, JSON.stringify(verdict));
  addEventListener("beforeunload", warn); // The reviewer may never come back.
  const reply = await send(verdict);
  removeEventListener("beforeunload", warn);
  localStorage.removeItem(key);
  return reply;
}

export async function deliverLeftovers(send) {
  for (const key of Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).sort()) {
    const verdict = JSON.parse(localStorage.getItem(key)); // Another tab may have sent it by now.
    if (verdict) await deliver(verdict, send, key);
  }
}
