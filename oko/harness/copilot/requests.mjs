// Converts Copilot CLI's permission prompts and forms to the requests of Oko's channel.

// They repeat other fields, or describe only the dialog's choices.
const OMITTED_KEYS = /^(_|kind$|toolCallId$|canOffer|canPersist|commandIdentifiers$|newFileContents$|fileEdits$|resolvedPath$)/;
const BOOLEAN_OPTIONS = [
  { const: true, title: "Yes" },
  { const: false, title: "No" },
];

/** call is the `tool.execution_start` event's data, if the extension has seen it. */
export function describePermission(prompt, call) {
  const { fullCommandText: command, diff, ...fields } = prompt;
  const entries = Object.entries(fields).filter(([key]) => !OMITTED_KEYS.test(key));
  // A prompt for a path or a URL does not include the command that needs it.
  const callArguments = command === undefined && diff === undefined ? call?.arguments : undefined;
  const input = { command: command ?? callArguments?.command, ...Object.fromEntries(entries) };
  if (input.command === undefined && !("args" in input || "toolArgs" in input)) input.arguments = callArguments;
  if (diff !== undefined) input.diff = `\n${diff.trim()}`;
  return { tool: call?.toolName ?? prompt.kind, input };
}

function listOptions(field) {
  if (field.type === "boolean") return BOOLEAN_OPTIONS;
  const { oneOf, anyOf, enum: values = [], enumNames } = field.items ?? field;
  return oneOf ?? anyOf ?? values.map((value, index) => ({ const: value, title: enumNames?.[index] }));
}

function encodeValue({ question, field, options }, text) {
  const option = options.find(({ label }) => label === text);
  if (option) return option.value;
  if (field.type === "boolean") throw new Error(`"${question}" takes Yes or No, not ${text}`);
  if (field.type !== "number" && field.type !== "integer") return text;
  const isValid = field.type === "integer" ? Number.isInteger : Number.isFinite;
  if (!isValid(Number(text))) throw new Error(`"${question}" takes a value of type ${field.type}, not ${text}`);
  return Number(text);
}

/** Oko identifies a question by its text and an option by its label, so both are made unique. */
export function buildForm(message, schema) {
  const entries = Object.entries(schema?.properties ?? {});
  const makeUnique = (texts, suffixes) =>
    texts.map((text, index) => (texts.indexOf(text) === texts.lastIndexOf(text) ? text : `${text} (${suffixes[index]})`));
  const titles = entries.map(([name, { title, description }]) =>
    [title ?? (entries.length === 1 ? message : name), description].filter(Boolean).join(": "),
  );
  const names = entries.map(([name]) => name);
  const fields = makeUnique(titles, names).map((question, index) => {
    const field = entries[index][1];
    const values = listOptions(field).map((option) => option.const);
    const labels = makeUnique(listOptions(field).map((option) => String(option.title ?? option.const)), values);
    return { name: names[index], question, field, options: labels.map((label, i) => ({ label, value: values[i] })) };
  });
  const encodeAnswer = (item, answer) =>
    Array.isArray(answer) ? answer.map((text) => encodeValue(item, text)) : encodeValue(item, answer);
  return {
    questions: fields.map(({ question, field, options }) => ({
      question,
      options: options.map(({ label }) => ({ label })),
      multiSelect: field.type === "array",
    })),
    encodeValues: (values) => Object.fromEntries(fields.map((item) => [item.name, encodeAnswer(item, values[item.question])])),
  };
}
