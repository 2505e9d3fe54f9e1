// A user's script, which calls Claude through both of the Vercel AI SDK's providers.

import { anthropic } from "@ai-sdk/anthropic";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, streamText } from "ai";

const compatible = createOpenAICompatible({
  name: "claude",
  baseURL: process.env.OPENAI_BASE_URL ?? "http://127.0.0.1:9",
  apiKey: process.env.ANTHROPIC_API_KEY,
});

for (const model of [anthropic("claude-haiku-4-5"), compatible("claude-haiku-4-5")]) {
  const headers = { "dripgate-emulate": "input_tokens=1000, output_tokens=40, hold=0s" };
  const request = { model, headers, prompt: "Hello", maxOutputTokens: 100 };
  console.log((await generateText(request)).text);
  console.log(await streamText(request).text);
}
