/**
 * Which turn and which run of an item's new revision stands for each of the one before.
 *
 * Ids alone do not tell. Runs are numbered in order, so a late span makes `run-search-1` the id of another call, and a
 * turn's id changes when the span of the model call that said it arrives.
 */
class Revision {
  #turns;
  #nodes;

  constructor(before, after) {
    this.#turns = pairUp(before.turns, after.turns, [
      ({ id, step, call_id, text }) => [id, step, call_id, text],
      ({ step, call_id, text }) => [step, call_id, text],
      ({ step, text }) => [step, text],
      ({ id, step }) => [id, step],
    ]);
    // A call that is known only from messages has no span, so it is recognised by the first of its turns.
    const firstTurns = new Map();
    for (const turn of before.turns.toReversed()) firstTurns.set(before.nodes[turn.node], this.turn(turn.id));
    for (const turn of after.turns.toReversed()) firstTurns.set(after.nodes[turn.node], turn);
    this.#nodes = pairUp(before.nodes, after.nodes, [
      ({ span_id, kind, name }) => span_id && [span_id, kind, name],
      ({ span_id }) => span_id && [span_id],
      (node) => firstTurns.get(node) && [firstTurns.get(node).id, node.kind],
      ({ id, span_id }) => !span_id && [id],
    ]);
  }

  /** The turn that had this id, or undefined if it is gone. */
  turn(id) {
    return this.#turns.get(id);
  }

  node(id) {
    return this.#nodes.get(id);
  }
}

/**
 * By the id of a value in `before`, its partner in `after`. Each of the `keys`, the surest first, pairs in their order
 * those values that are still single and have the same key. A value that has no such key waits for the next.
 */
function pairUp(before, after, keys) {
  const [partners, single] = [new Map(), new Set(after)];
  for (const keyOf of keys) {
    const withKey = (values) => Map.groupBy(values.filter(keyOf), (value) => JSON.stringify(keyOf(value)));
    const candidates = withKey([...single]);
    for (const [key, values] of withKey(before.filter(({ id }) => !partners.has(id)))) {
      for (const [at, partner] of (candidates.get(key) ?? []).slice(0, values.length).entries()) {
        partners.set(values[at].id, partner);
        single.delete(partner);
      }
    }
  }
  return partners;
}
