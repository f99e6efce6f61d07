// Makes Logout final.
//
// Potato keeps the session in a cookie, and sets that cookie again with every reply. Its page sends reports as it
// closes, so a reply can arrive after the one that deleted the cookie, and sign the annotator back in. Logout therefore
// waits for the replies that are due, and the page sends nothing after it.

const repliesDue = new Set();
const logoutChannel = new BroadcastChannel("otel-runtree-logout");
let isSilenced = false;

const browserFetch = fetch.bind(window);
window.fetch = (...request) => {
  if (isSilenced) return new Promise(() => {});
  const reply = browserFetch(...request);
  const settled = reply.catch(() => {}).then(() => repliesDue.delete(settled));
  repliesDue.add(settled);
  return reply;
};

// The reply to a beacon cannot be waited for, so each is sent as a request that likewise outlives the page.
navigator.sendBeacon = (url, body) => {
  fetch(url, { method: "POST", body, keepalive: true }).catch(() => {});
  return true;
};

document.querySelector("a.logout-btn")?.addEventListener("click", async (event) => {
  const address = event.currentTarget.href;
  event.preventDefault();
  logoutChannel.postMessage("logging out");
  // Potato saves an answer a moment after it is given, which may not have happened yet.
  window.saveAnnotations?.();
  isSilenced = true;
  await Promise.all(repliesDue);
  location.assign(address);
});
