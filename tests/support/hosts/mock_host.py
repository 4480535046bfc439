"""Stands in for `ssh` and a host. After the handshake it writes the bytes of the file that argv[1] names.

A file beside it, with the suffix `.results`, may hold its result for each method. There, `PEER_KEY`
stands for the first supervisor in the request. A result with an `error` key is the whole reply.
"""

import json
import sys
from pathlib import Path


def serve_link(script_path):
    output = sys.stdout.buffer
    output.write(b"oko-output-follows\n")
    for line in sys.stdin:
        with script_path.with_suffix(".received").open("a") as file:
            file.write(line)
        request = json.loads(line)
        result = {"protocol": 1, "version": "9\x1b[2J", "machine": "mock", "addedLater": True}
        if (results_path := script_path.with_suffix(".results")).exists():
            peer_key = request["params"].get("supervisors", [{"key": ""}])[0]["key"]
            result = json.loads(results_path.read_text().replace("PEER_KEY", peer_key)).get(
                request["method"], result
            )
        reply = result if "error" in result else {"result": result}
        output.write(json.dumps({"id": request.get("id")} | reply).encode() + b"\n")
        if request.get("method") == "link.watch":
            output.write(script_path.read_bytes())
        output.flush()


if __name__ == "__main__":
    if any("relay" in argument for argument in sys.argv[2:]):
        serve_link(Path(sys.argv[1]))
