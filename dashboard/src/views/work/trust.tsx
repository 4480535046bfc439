// Shows the commands of a repository's `.oko.toml`, and approves exactly that content.

import { useLayoutEffect, useState } from "preact/hooks";
import { ActionButton, Button } from "../../components/buttons.tsx";
import { openDialog } from "../../components/dialogs.tsx";
import { ErrorMessage } from "../../components/layout.tsx";
import { CodeSpans } from "../../components/text.tsx";
import type { ProjectView } from "../../feed/api.ts";
import { callMethod, type Params, queryMethod } from "../../feed/connection.ts";
import { revealControls } from "../../lib/controls.ts";

type Target = Params<"work.project">;

/** Asks if the file is not trusted and has `requiredCommand`, if any. Throws unless the user approves. */
export async function requestTrust(target: Target, requiredCommand?: string) {
  const project = await queryMethod("work.project", target).catch(() => null); // the operation reports it
  if (!project || project.trusted || (requiredCommand && !(requiredCommand in project.commands))) return;
  const { promise, resolve } = Promise.withResolvers<boolean>();
  openDialog("Trust these commands?", (close) => (
    <TrustForm target={target} project={project} close={close} onDecision={resolve} />
  ));
  if (!(await promise)) throw new Error(`${project.path} is not trusted, so nothing ran.`);
}

type TrustFormProps = {
  target: Target;
  project: ProjectView;
  close: () => void;
  onDecision: (isTrusted: boolean) => void;
};

/** Cancel has the first focus, so a key that was meant for the previous view approves nothing. */
function TrustForm({ target, project, close, onDecision }: TrustFormProps) {
  const [errorMessage, setErrorMessage] = useState<string | null>(null);
  useLayoutEffect(() => () => onDecision(false), [onDecision]);
  async function trustProject() {
    try {
      await callMethod("work.trust", { ...target, digest: project.digest ?? "" });
      onDecision(true);
      close();
    } catch (error) {
      setErrorMessage((error as Error).message);
    }
  }
  const commands = Object.entries(project.commands);
  return (
    <div class="stack work-form">
      <p class="prose">
        <code>{revealControls(project.path)}</code>{" "}
        {commands.length ? "has these commands:" : project.digest ? "has no command." : "was removed."}
      </p>
      {commands.map(([name, command]) => (
        <div key={name}>
          <strong>{revealControls(name)}</strong>
          <pre class="block">{revealControls(command)}</pre>
        </div>
      ))}
      {"verify" in project.commands && (
        <p class="read-errors">
          <CodeSpans text={project.notice} />
        </p>
      )}
      <ErrorMessage text={errorMessage} />
      <div class="actions end">
        <Button onClick={close}>Cancel</Button>
        <ActionButton variant="primary" action={trustProject}>
          Trust until it changes
        </ActionButton>
      </div>
    </div>
  );
}
