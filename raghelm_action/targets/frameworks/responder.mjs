// Calls a Node target: a function, or an agent of the Vercel AI SDK.
// The result is `{ value }`, or `{ chunks, isStreamed }` with the milliseconds at which each chunk arrived.
// targets/node.py merges the chunks. The fields that start with `_` are declared in parsing/.

import { randomUUID } from "node:crypto";
import { subscribe } from "node:diagnostics_channel";

const FIELD_NAMES = { toolCalls: "tool_calls", costUsd: "cost_usd", sessionId: "session_id" };

// The AI SDK's calls in the current request that had tools. A result shows only the tools that were used.
const callIdsWithTools = new Set();
subscribe("tracing:ai:telemetry:start", ({ event }) => {
  if (Object.keys(event?.tools ?? {}).length) callIdsWithTools.add(event.callId);
});

const isObject = (value) => typeof value === "object" && value !== null;
const isAiAgent = (value) => isObject(value) && typeof value.generate === "function" && "tools" in value;
// The `in` operator is used because the getters of a streaming result start to consume it.
const isAiResult = (value) => "finishReason" in value && "usage" in value && "warnings" in value;
const isStream = (value) => Symbol.asyncIterator in value || (Symbol.iterator in value && "next" in value);

/** Return a function that maps a case's request to chunks, with the `conversationFields` that it forwards. */
export default function createResponder({ value, owner, key }) {
  const { call, acceptsContext } = isAiAgent(value)
    ? adaptAgent(value, "generate")
    : isAiAgent(owner) && ["generate", "stream"].includes(key)
      ? adaptAgent(owner, key)
      : adaptFunction(value, owner);

  async function respond(request) {
    callIdsWithTools.clear();
    const startTime = performance.now();
    const chunks = [];
    let isStreamed = false;
    await call(request, (chunk, isFromStream = false) => {
      chunks.push([performance.now() - startTime, chunk ?? null]);
      isStreamed ||= isFromStream;
    });
    const isSingleValue = !isStreamed && chunks.length === 1 && !chunks[0][1]?._finish_reason;
    return isSingleValue ? { value: chunks[0][1] } : { chunks, isStreamed };
  }
  return Object.assign(respond, { conversationFields: acceptsContext ? ["history", "session_id"] : [] });
}

function adaptFunction(target, owner) {
  if (typeof target !== "function") {
    throw new TypeError(
      "the export is neither a function nor an agent of the AI SDK. Export a function that calls it: " +
        "export async function answer(query) { return { answer, retrieved, toolCalls } }",
    );
  }
  // `length` omits a parameter that has a default. That is the context in `(query, { history } = {})`, but
  // not in `(query, limit = 5)`.
  const acceptsContext = target.length !== 1 || /^[^(]*\([^,)]*,\s*\{/.test(target);

  function call({ query, id, metadata, history = [], session_id = randomUUID() }, addChunk) {
    const context = { id, metadata, history, session_id, sessionId: session_id };
    return readResult(target.call(owner, query, ...(acceptsContext ? [context] : [])), addChunk);
  }
  return { call, acceptsContext };
}

function adaptAgent(agent, methodName) {
  // A process has one conversation at a time. Unlike `history`, its messages include the tools' results.
  let session;

  async function call({ query, history = [], session_id }, addChunk) {
    const previousMessages = session_id && session?.id === session_id ? session.messages : history;
    const messages = [...previousMessages, { role: "user", content: query }];
    const result = await agent[methodName]({ messages, allowSystemInMessages: true });
    await readResult(result, addChunk);
    session = { id: session_id, messages: [...messages, ...(await result.responseMessages)] };
  }
  return { call, acceptsContext: true };
}

/** Wait for `pendingResult` and for any stream in it, and pass each chunk to `addChunk`. */
async function readResult(pendingResult, addChunk, isStreamed = false) {
  const result = await pendingResult;
  if (!isObject(result) || Array.isArray(result)) return addChunk(result, isStreamed);
  if (isAiResult(result)) return readAiResult(result, addChunk);
  if (isStream(result)) {
    // An empty stream is still a stream.
    addChunk({}, true);
    for await (const chunk of result) await readResult(chunk, addChunk, true);
    return;
  }
  // `instanceof Response` would load the HTTP client, and add that to the first call's latency.
  if (result[Symbol.toStringTag] === "Response" || ArrayBuffer.isView(result)) {
    throw new TypeError(
      `the function gave a ${result.constructor.name}. Return the result of streamText, or a stream of strings.`,
    );
  }
  // A spread of generateText's result loses its getters.
  const isSpreadResult = Array.isArray(result.steps) && "totalUsage" in result && result.answer === undefined;
  if (isSpreadResult) {
    const { text, finishReason } = result.steps.at(-1);
    await readAiResult({ ...result, text, finishReason }, addChunk);
  }
  const answer = await result.answer;
  // The other fields are complete only after a stream in `answer` has ended.
  const hasNestedResult = isObject(answer) && (isStream(answer) || isAiResult(answer));
  if (hasNestedResult) await readResult(answer, addChunk);
  addChunk({ ...(await resolveFields(result)), answer: hasNestedResult ? undefined : answer }, isStreamed);
}

/** Return the properties of `result` with their promises resolved, in the form of response fields. */
async function resolveFields(result) {
  const fields = {};
  for (const name of new Set([...Object.keys(result), ...listGetterNames(result)])) {
    const value = await result[name];
    // A generator may change a list after it has yielded it.
    fields[FIELD_NAMES[name] ?? name] = Array.isArray(value) ? [...value] : value;
  }
  if (Array.isArray(fields.tool_calls)) fields.tool_calls = fields.tool_calls.map(toToolCall);
  if (Array.isArray(fields.steps)) fields.steps = fields.steps.length;
  return fields;
}

function listGetterNames(instance) {
  const prototype = Object.getPrototypeOf(instance);
  if (!prototype || prototype === Object.prototype) return [];
  const descriptors = Object.entries(Object.getOwnPropertyDescriptors(prototype));
  return [...descriptors.filter(([, { get }]) => get).map(([name]) => name), ...listGetterNames(prototype)];
}

function toToolCall(call) {
  return call?.toolName ? { name: call.toolName, arguments: call.input } : call;
}

/** Read the result of the AI SDK's generateText, streamText, generateObject or streamObject. */
async function readAiResult(result, addChunk) {
  // `textStream` would hide errors.
  for await (const part of result.stream ?? result.fullStream ?? []) {
    if (part.type === "error") throw part.error;
    if (part.type === "abort") throw new Error("the stream was aborted");
    if (part.type === "text-delta") addChunk(part.text ?? part.textDelta, true);
  }
  const steps = (await result.steps) ?? [];
  const toolResults = steps.flatMap((step) => step.toolResults.map(({ output }) => output ?? null));
  const sources = steps.flatMap((step) => step.sources).filter(({ url }) => url);
  const toolCalls = steps.flatMap((step) => step.toolCalls.map(toToolCall));
  const hasTools = toolCalls.length || sources.length || callIdsWithTools.has(steps[0]?.callId);
  addChunk({
    _final_answer: "object" in result ? JSON.stringify(await result.object) : await result.text,
    _finish_reason: (await result.finishReason) ?? "unknown",
    _tool_results: hasTools ? [...toolResults, sources.map(({ url }) => ({ url }))] : undefined,
    tool_calls: toolCalls,
    steps: steps.length || 1,
    usage: await (result.totalUsage ?? result.usage),
  });
}
