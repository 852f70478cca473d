// Requests to the review server. Each is safe to repeat, so one that is lost is sent again.

export const RETRY_MS = 2000;
const TIMEOUT_MS = 40000;

export class Refusal extends Error {}

// Resolves once the server has taken the request, and tells `onWait` why it has not yet.
export async function post(route, body, onWait) {
  for (;;) {
    let response, reply;
    try {
      response = await fetch(`api/${route}`, {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify(body),
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
      reply = await response.json();
    } catch {
      // No reply, or a proxy's error page in its place.
    }
    if (!reply) onWait("The review server cannot be reached. It may have stopped, or you may be offline.");
    else if (response.ok) return reply;
    else if (response.status === 401) onWait("The review server has a new link. Ask for it, and open it here.");
    else if (response.status >= 500) onWait(`The review server has a fault: ${reply.detail}.`);
    else throw new Refusal(reply.detail);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
