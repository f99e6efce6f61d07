// `viewer/assignments.py` describes the leases by which a run goes to no more people than were asked for.

// A lease lasts half an hour, so renewing it more often than this would gain nothing.
const RENEWAL_PAUSE_MS = 60_000;

/** Keeps the tab's leases on the open run and on those with unsaved answers, for as long as someone works in it. */
class Leases {
  #openId = null;
  #renewedAt = 0;

  /** `unsavedIds()` gives the runs on which the annotator has unsaved answers in this tab. */
  constructor(source, unsavedIds) {
    Object.assign(this, { source, unsavedIds });
    // Only a person's input renews a lease, since the page goes on polling after they have walked away.
    const onInput = () => Date.now() - this.#renewedAt > RENEWAL_PAUSE_MS && this.moveTo(this.#openId);
    for (const type of ["keydown", "pointerdown", "wheel"]) addEventListener(type, onInput, { capture: true, passive: true });
  }

  moveTo(id) {
    const ids = [id, ...this.unsavedIds()].filter(Boolean);
    const released = [this.#openId].filter((left) => left && !ids.includes(left));
    [this.#openId, this.#renewedAt] = [id, Date.now()];
    // The page already says when the server does not answer, and the next input tries again.
    this.source.hold(ids, released).catch(() => (this.#renewedAt = 0));
  }
}
