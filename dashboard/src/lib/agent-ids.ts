// Replaces the session ids in one of Oko's messages with names.

import { quoteIdentifier } from "./format.ts";

/** `address` is a name that a command resolves to the same agent, if there is one. */
export type AgentNames = { label: string; address: string | null };

const ID_PATTERN = /(?<![\w/.'@-])\w[\w-]{15,}(?:@[\w-]+(?:\.[\w-]+)*)?(?![\w/-]|\.\w)/g; // not within a path

/** An id stays if the message contrasts it with the name, as in `a already runs session ID`. */
export function replaceAgentIds(message: string, findNames: (id: string) => AgentNames | null) {
  const replaceInCommand = (command: string) =>
    command.replace(ID_PATTERN, (id) => {
      const address = findNames(id)?.address;
      return address ? quoteIdentifier(address) : id;
    });
  const replaceInProse = (prose: string) =>
    prose
      .replace(/(\S+) \(([^\s()]+)\)/g, (pair, name, id) => (findNames(id)?.label === name ? name : pair))
      .replace(ID_PATTERN, (id) => {
        const label = findNames(id)?.label;
        return label && !message.startsWith(`${label} `) ? label : id;
      });
  return message
    .split(/(`[^`\n]+`)/)
    .map((part, index) => (index % 2 ? replaceInCommand(part) : replaceInProse(part)))
    .join("");
}
