// The dialog that shows a whole review, and sends it.

import { useState } from "preact/hooks";
import { Button } from "../../components/buttons.tsx";
import { openDialog } from "../../components/dialogs.tsx";
import { ErrorMessage } from "../../components/layout.tsx";
import { showToast } from "../../components/toasts.tsx";
import type { WorkRow } from "../../feed/api.ts";
import { formatLocation, formatQuote, listWrittenComments, locateComments } from "./comments.ts";
import { CommentEditor } from "./diff-rows.tsx";
import { SubmitForm } from "./parts.tsx";
import type { DiffFile } from "./patch.ts";
import { getComments, getSummary, sendReview } from "./review-draft.ts";

type ReviewProps = { row: WorkRow; files: DiffFile[] };

export function openReviewDialog(props: ReviewProps) {
  openDialog(`Review for ${props.row.name}`, (close) => <ReviewForm {...props} close={close} />);
}

function ReviewForm({ row, files, close }: ReviewProps & { close: () => void }) {
  const [errorMessage, setErrorMessage] = useState<string | null>(null);
  const [isSending, setIsSending] = useState(false);
  const summary = getSummary(row.key);
  const comments = locateComments(files, getComments(row.key).value);
  const writtenComments = listWrittenComments(comments);
  // Fixed at the opening, so that an editor stays while its text is blank.
  const [listedIds] = useState(writtenComments.map(({ comment }) => comment.id));
  const isEmpty = !writtenComments.length && !summary.value.trim();

  async function submitReview() {
    if (isEmpty || isSending) return;
    setIsSending(true);
    try {
      showToast(await sendReview(row, files));
      close();
    } catch (error) {
      setErrorMessage((error as Error).message);
    }
    setIsSending(false);
  }

  return (
    <SubmitForm onSubmit={submitReview}>
      <label class="field">
        <span>
          Summary <span class="muted">(optional)</span>
        </span>
        <textarea
          rows={2}
          value={summary.value}
          onInput={(event) => {
            summary.value = event.currentTarget.value;
          }}
        />
      </label>
      {listedIds
        .flatMap((id) => comments.filter(({ comment }) => comment.id === id))
        .map((located) => (
          <div key={located.comment.id} class="review-comment">
            <code>{formatLocation(located)}</code>
            <pre class="block">{formatQuote(located.comment)}</pre>
            <CommentEditor workKey={row.key} located={located} />
          </div>
        ))}
      <p class="note">It is sent as one message, which reopens a finished item.</p>
      <ErrorMessage text={errorMessage} />
      <div class="actions end">
        <Button onClick={close}>Keep as a draft</Button>
        <button type="submit" class="button primary" aria-disabled={isEmpty} aria-busy={isSending}>
          Send
        </button>
      </div>
    </SubmitForm>
  );
}
