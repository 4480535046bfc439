"""The transports of JSON-RPC: the Unix socket, and HTTP with its websocket feed."""
