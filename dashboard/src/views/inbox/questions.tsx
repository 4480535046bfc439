// A dialog's questions. All are shown together, and the digits choose among the current one's options.

import { useRef, useState } from "preact/hooks";
import { ActionButton, runAction } from "../../components/buttons.tsx";
import type { Question, QuestionAnswer } from "../../feed/api.ts";
import { revealControls } from "../../lib/controls.ts";
import { getStoredSignal } from "../../lib/storage.ts";
import { VerbatimText } from "./agent-text.tsx";
import { type DialogProps, sendAnswer } from "./answers.ts";
import { splitQuestionRequest } from "./item-text.ts";

const MAX_SHORTCUT_DIGIT = 9;
const NO_DRAFTS: Record<number, QuestionAnswer> = {};
const EMPTY_ANSWER: QuestionAnswer = { options: [], text: null };

const isAnswered = (answer: QuestionAnswer) => answer.options.length > 0 || Boolean(answer.text?.trim());

export function Questions(props: DialogProps) {
  const { questions } = props.dialog;
  const drafts = getStoredSignal(`answers ${props.item.id}`, NO_DRAFTS);
  const [currentIndex, setCurrentIndex] = useState(0);
  const form = useRef<HTMLDivElement>(null);
  const isSending = useRef(false);
  const { descriptions, otherText } = splitQuestionRequest(props.dialog);
  const listAnswers = () => questions.map((_, index) => drafts.value[index] ?? EMPTY_ANSWER);

  /** Sends the answers if all are given, and otherwise goes to the first question that lacks one. */
  async function submitAnswers() {
    const answers = listAnswers();
    const openIndex = answers.findIndex((answer) => !isAnswered(answer));
    if (openIndex >= 0) return focusQuestion(openIndex);
    if (isSending.current) return;
    isSending.current = true;
    try {
      const result = await sendAnswer(props, "Answered", { answers });
      drafts.value = NO_DRAFTS;
      return result;
    } finally {
      isSending.current = false;
    }
  }

  function focusQuestion(index: number) {
    setCurrentIndex(index);
    form.current?.children[index]?.querySelector<HTMLElement>("button, input")?.focus();
  }

  function changeAnswer(index: number, answer: QuestionAnswer, isKeyPress: boolean) {
    drafts.value = { ...drafts.value, [index]: answer };
    setCurrentIndex(index);
    if (questions[index]?.multiple || !answer.options.length) return;
    if (questions.length === 1) runAction(submitAnswers);
    else if (index + 1 < questions.length) (isKeyPress ? focusQuestion : setCurrentIndex)(index + 1);
  }

  const answeredCount = listAnswers().filter(isAnswered).length;
  return (
    <>
      {otherText && <VerbatimText text={otherText} />}
      <div ref={form} class="questions must-be-seen">
        {questions.map((question, index) => (
          <QuestionField
            key={index}
            question={question}
            descriptions={descriptions[index] ?? []}
            answer={drafts.value[index] ?? EMPTY_ANSWER}
            isCurrent={index === currentIndex}
            onFocus={() => setCurrentIndex(index)}
            onChange={(answer, isKeyPress) => changeAnswer(index, answer, isKeyPress)}
            onSubmit={() => runAction(submitAnswers)}
          />
        ))}
      </div>
      <div class="actions must-be-seen">
        <ActionButton variant="primary" shortcut="A" action={submitAnswers}>
          Answer
        </ActionButton>
        <ActionButton shortcut="D" action={() => sendAnswer(props, "Declined", { decision: "deny" })}>
          Decline
        </ActionButton>
        {questions.length > 1 && (
          <span class="note">
            {answeredCount} of {questions.length} answered
          </span>
        )}
      </div>
    </>
  );
}

type QuestionFieldProps = {
  question: Question;
  descriptions: string[];
  answer: QuestionAnswer;
  isCurrent: boolean;
  onFocus: () => void;
  onChange: (answer: QuestionAnswer, isKeyPress: boolean) => void;
  onSubmit: () => void;
};

function QuestionField({ question, descriptions, answer, isCurrent, ...handlers }: QuestionFieldProps) {
  const text = revealControls(question.text);
  function selectOption(number: number, isKeyPress: boolean) {
    const otherNumbers = question.multiple ? answer.options.filter((other) => other !== number) : [];
    const isDeselected = question.multiple && answer.options.includes(number);
    const options = isDeselected
      ? otherNumbers
      : [...otherNumbers, number].sort((left, right) => left - right);
    handlers.onChange({ options, text: null }, isKeyPress);
  }
  return (
    <fieldset class={`question ${isCurrent ? "current" : ""}`} onFocusIn={handlers.onFocus}>
      <legend class="prose">
        {text}
        {question.multiple && <span class="muted"> (one or more)</span>}
      </legend>
      {question.options.map((label, index) => (
        <button
          key={index}
          type="button"
          class={`option ${question.multiple ? "multiple" : ""}`}
          aria-pressed={answer.options.includes(index + 1)}
          aria-keyshortcuts={isCurrent && index < MAX_SHORTCUT_DIGIT ? String(index + 1) : undefined}
          onClick={(event) => selectOption(index + 1, event.detail === 0)}
        >
          <span class="option-number" aria-hidden="true">
            {index + 1}
          </span>
          <span class="prose">
            {revealControls(label)}
            {descriptions[index] && (
              <span class="option-description"> {revealControls(descriptions[index])}</span>
            )}
          </span>
        </button>
      ))}
      {question.acceptsText && (
        <input
          aria-label={`Your answer to: ${text}`}
          aria-keyshortcuts={isCurrent ? "R" : undefined}
          placeholder={question.options.length ? "Or write an answer" : "Write an answer"}
          autocomplete="off"
          value={answer.text ?? ""}
          onInput={({ currentTarget }) => handlers.onChange({ options: [], text: currentTarget.value }, true)}
          onKeyDown={(event) => {
            if (event.key !== "Enter" || event.isComposing || event.repeat) return;
            event.preventDefault(); // or it would press the option that receives the focus
            handlers.onSubmit();
          }}
        />
      )}
    </fieldset>
  );
}
