// The transport of an extension that can use Node's modules.

import { connect } from "node:net";

// node:http would send this through the user's proxy in Bun. `sockets` holds the open ones.
export function post(path, body, sockets = new Set()) {
  return new Promise((resolve, reject) => {
    let response = "";
    const socket = connect(path).setEncoding("utf8").unref();
    sockets.add(socket);
    socket.on("data", (data) => (response += data)).on("error", reject);
    socket.on("close", () => {
      sockets.delete(socket);
      resolve(response.slice(response.indexOf("\r\n\r\n")));
    });
    socket.write(`POST / HTTP/1.0\r\ncontent-length: ${Buffer.byteLength(body)}\r\n\r\n${body}`);
  });
}
