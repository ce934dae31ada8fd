import { appendFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";
import { covered } from "./covered.mjs"; // the test takes this file from docs/recording.md

function noted(name, shape, run) {
  const execute = async (input) => {
    appendFileSync(process.env.TOOL_LOG, `${name}\n`);
    return run(input);
  };
  return tool({ inputSchema: z.object(shape), execute: covered(name, execute) });
}

const tools = {
  weather: noted("weather", { city: z.string() }, ({ city }) => ({ city, sky: process.env.SKY ?? "sunny", year: 2030 })),
  book: noted("book", { seats: z.number() }, ({ seats }) => {
    throw new RangeError(`only ${seats - 1} seats are left`);
  }),
  send_email: noted("send_email", { to: z.string() }, ({ to }) => `sent to ${to}`),
};
const options = { tools, prompt: process.env.PROMPT ?? "Plan a day in Paris.", stopWhen: stepCountIs(9), maxRetries: 0 };
const result =
  process.argv[2] === "stream"
    ? streamText({ model: openai("gpt-test"), ...options })
    : await generateText({ model: openai.chat("gpt-test"), ...options });
console.log(`[${(await result.steps)[0].toolResults[0].output.year}]`);
console.log(await result.text);
