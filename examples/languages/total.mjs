// Totals one order. `ask` is all the client that a Node.js task needs.
import { request } from "node:http";
import { text } from "node:stream/consumers";

/** Resolves to the answer's JSON, or to undefined if there is no such value. A string is sent as text. */
async function ask(method, path, value) {
  const isText = typeof value === "string";
  const headers = {
    Authorization: `Bearer ${process.env.RAYFLOW_TASK_TOKEN}`,
    "Content-Type": isText ? "text/plain" : "application/json",
  };
  const response = await new Promise((resolve, reject) =>
    request({ socketPath: process.env.RAYFLOW_TASK_SOCKET, method, path, headers }, resolve)
      .on("error", reject)
      .end(isText ? value : JSON.stringify(value)),
  );
  const body = await text(response);
  if (response.statusCode === 200) return JSON.parse(body);
  if (response.statusCode === 204 || response.statusCode === 404) return undefined;
  throw new Error(`${method} ${path}: ${body}`);
}

const order = await ask("GET", "/item");
const { map_index, try_number } = await ask("GET", "/context");
console.log(`Order ${order.id} is item ${map_index}, try ${try_number}.`);

const discount = Number((await ask("GET", "/variables/discount_percent")) ?? 0);
if (!(discount >= 0 && discount <= 100)) {
  await ask("POST", "/fail?retry=false", "The variable discount_percent must be from 0 to 100.");
} else if (order.lines.length === 0) {
  await ask("POST", "/skip", `Order ${order.id} is empty.`);
} else {
  const cents = order.lines.reduce((sum, line) => sum + line.cents * line.count, 0);
  await ask("PUT", "/xcoms/before_discount", cents);
  await ask("PUT", "/result", { id: order.id, cents: Math.round((cents * (100 - discount)) / 100) });
}
