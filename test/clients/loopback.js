// Loaded before any client: a connection to anywhere but loopback fails before it is tried.
import net from "node:net";

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...args) {
  const [first, second] = Array.isArray(args[0]) ? args[0] : args;
  const host = typeof first === "object" ? first.host : second;
  if (host !== "127.0.0.1") {
    throw new Error(`a client tried to reach ${JSON.stringify(host)}`);
  }
  return connect.apply(this, args);
};
