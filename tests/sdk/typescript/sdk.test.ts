// The official SDK, unmodified, before the emulator and before the gateway.

import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";

import Anthropic, { type ClientOptions } from "@anthropic-ai/sdk";

import { dripgate } from "./dripgate.js";

const REQUEST: Anthropic.MessageCreateParamsNonStreaming = {
  model: "claude-haiku-4-5",
  max_tokens: 100,
  messages: [{ role: "user", content: "Hello" }],
};

const WAYS: Record<string, (client: Anthropic) => Promise<Anthropic.Message>> = {
  whole: (client) => client.messages.create(REQUEST),
  streamed: (client) => client.messages.stream(REQUEST).finalMessage(),
};

async function connect(
  t: TestContext,
  command: string,
  limits: string,
  options: ClientOptions = {},
): Promise<Anthropic> {
  const config = `
    upstreams.main = { url = "${await dripgate(t, "emulate", "")}", key = "upstream" }
    [orgs.acme]
    max_wait = "0s"
    limits."*" = { ${limits} }
    workspaces.app.keys = ["good"]
  `;
  const baseURL = await dripgate(t, command, config);
  const defaultHeaders = { "dripgate-emulate": "output_tokens=40, hold=0s" };
  return new Anthropic({ baseURL, apiKey: "good", defaultHeaders, ...options });
}

for (const command of ["emulate", "serve"]) {
  for (const [way, ask] of Object.entries(WAYS)) {
    test(`${command}, ${way}: it gets an answer`, async (t) => {
      const { content, usage } = await ask(await connect(t, command, "rpm = 1_000"));
      assert.ok(content[0].type === "text");
      assert.match(content[0].text, /^This answer is made up/);
      assert.equal(usage.output_tokens, 40);
    });

    test(`${command}, ${way}: it raises its own rate-limit error`, async (t) => {
      const client = await connect(t, command, "rpm = 0", { maxRetries: 0 });
      await assert.rejects(ask(client), Anthropic.RateLimitError);
    });

    // The wait is up to 2 s, and the SDK's own backoff would be at most 0.5 s.
    test(`${command}, ${way}: one retry at the stated time succeeds`, async (t) => {
      const statuses: number[] = [];
      const noting: typeof fetch = async (...request) => {
        const response = await fetch(...request);
        statuses.push(response.status);
        return response;
      };
      const options = { maxRetries: 1, fetch: noting };
      const client = await connect(t, command, 'rpm = 30, burst = "2s"', options);
      while (!statuses.includes(429) && statuses.length < 20) {
        await ask(client);
      }
      assert.deepEqual(statuses.slice(-2), [429, 200]);
    });
  }
}
