// The least that a pairing relay on Node's ws can do: two sockets that dial the
// same path get each other's messages. It has no authentication, counters or
// back-pressure.
//
// usage: node relay.js PORT plain|corked [CERT KEY]
"use strict";
const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const { WebSocketServer } = require("ws");

const [port, mode, cert, key] = process.argv.slice(2);
const server = cert
  ? https.createServer({ cert: fs.readFileSync(cert), key: fs.readFileSync(key) })
  : http.createServer();

const uncork = (socket) => socket.uncork();

function forward(from, to) {
  from.ws.on("message", (data, binary) => {
    // Corked, all the messages of one read leave in one write.
    if (mode === "corked" && !to.socket.writableCorked) {
      to.socket.cork();
      process.nextTick(uncork, to.socket);
    }
    to.ws.send(data, { binary });
  });
  from.ws.on("close", () => to.ws.terminate());
}

const waiting = new Map();
new WebSocketServer({ server, maxPayload: 8 << 20, perMessageDeflate: false }).on("connection", (ws, request) => {
  ws.on("error", () => ws.terminate());
  const end = { ws, socket: request.socket };
  const other = waiting.get(request.url);
  if (!other) {
    waiting.set(request.url, end);
    return;
  }
  waiting.delete(request.url);
  forward(end, other);
  forward(other, end);
});
server.listen(Number(port), "127.0.0.1");
