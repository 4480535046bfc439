// The button that opens the form for a new task. The first paint includes it, and not the form.

import { Plus } from "lucide-preact";
import { Button, WritableOnly } from "../../components/buttons.tsx";
import { openDialog } from "../../components/dialogs.tsx";
import { createLazyComponent } from "../../lib/lazy.tsx";

const TaskForm = createLazyComponent(async () => (await import("./task-form.tsx")).TaskForm);

export function NewTaskButton() {
  return (
    <WritableOnly>
      <Button variant="primary" onClick={() => openDialog("New task", (close) => <TaskForm close={close} />)}>
        <Plus /> New task
      </Button>
    </WritableOnly>
  );
}
