import { createOpenAI, openai } from "@ai-sdk/openai";
import { generateObject, generateText, Output, stepCountIs, streamText, tool, ToolLoopAgent } from "ai";
import OpenAI from "openai";
import { z } from "zod";

const passages = [{ id: "d1", source: "cats.md", text: "cats purr" }];
const tools = {
  search: tool({ inputSchema: z.object({ query: z.string() }), execute: async () => passages }),
  get_order: tool({ inputSchema: z.object({ number: z.number() }), execute: async () => "shipped" }),
};
const model = openai.chat("gpt-4o");
const settings = { model, tools, stopWhen: stepCountIs(5), maxRetries: 0 };
const schema = z.object({ fact: z.string() });
const fileSearch = { file_search: openai.tools.fileSearch({ vectorStoreIds: ["s"] }) };

/** Return a model whose stream has one text delta, and then `lastEvent`. */
function createFailingModel(lastEvent: object) {
  const events = [{ choices: [{ index: 0, delta: { content: "They" } }] }, lastEvent];
  const body = events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("");
  return createOpenAI({ fetch: async () => new Response(body) }).chat("gpt-4o");
}

export const agent = new ToolLoopAgent({ ...settings, instructions: "Be brief" });

const functions = {
  generated: (prompt: string) => generateText({ ...settings, prompt }),
  streamed: (prompt: string) => streamText({ ...settings, prompt }),
  nestedStream: (prompt: string) => ({ answer: streamText({ ...settings, prompt }), costUsd: 0.5 }),
  structured: (prompt: string) => generateText({ ...settings, prompt, output: Output.object({ schema }) }),
  object: (prompt: string) => generateObject({ model, prompt, schema }),
  toolless: (prompt: string) => generateText({ model, prompt }),
  withPassages: async (prompt: string) => ({ answer: await generateText({ model, prompt }), retrieved: passages }),
  async parts(prompt: string) {
    const { text, toolCalls, usage, steps } = streamText({ ...settings, prompt });
    return { answer: text, toolCalls, usage, steps };
  },
  spread: async (prompt: string) => ({ ...(await generateText({ model, prompt })), retrieved: passages }),
  withheldSearch: (prompt: string) => generateText({ model: openai("gpt-4o"), tools: fileSearch, prompt }),
  hostedSearch: (prompt: string) =>
    generateText({
      model: openai("gpt-4o"),
      tools: fileSearch,
      prompt,
      providerOptions: { openai: { include: ["file_search_call.results"] } },
    }),
  apiResponse: (input: string) =>
    new OpenAI().responses.create({
      model: "gpt-4o",
      input,
      tools: [{ type: "file_search", vector_store_ids: ["s"] }],
      include: ["file_search_call.results"],
    }),
  streamError: (prompt: string) =>
    streamText({ model: createFailingModel({ error: { message: "overloaded" } }), prompt }),
  filtered: (prompt: string) =>
    streamText({ model: createFailingModel({ choices: [{ index: 0, finish_reason: "content_filter" }] }), prompt }),
  httpResponse: (prompt: string) => streamText({ model, prompt }).toTextStreamResponse(),
};

export function answer(query: string, { metadata }) {
  return functions[metadata.name](query);
}
