// The virtualised rows of a thread. It follows the end until the reader scrolls up.

import { ArrowDown } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useContext, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Virtualizer, type VirtualizerHandle } from "virtua";
import { Button } from "../../components/buttons.tsx";
import { ThreadContext } from "./context.ts";
import { EntryRow } from "./entry.tsx";
import { highlightTerms } from "./highlight.ts";
import type { Target } from "./store.ts";

const ESTIMATED_ROW_PX = 28;
const BUFFER_PX = 400;
const END_TOLERANCE_PX = 4;
const INPUT_EVENTS = ["wheel", "touchstart", "pointerdown", "keydown", "focusin"];

export function EntryList({ total }: { total: number }) {
  const { store } = useContext(ThreadContext);
  const [rows, target] = [store.rows.value, store.target.value];
  const targetRowIndex = target && (rows.get(target.index)?.callIndex ?? target.index);
  const scroller = useRef<HTMLElement>(null);
  const virtualizer = useRef<VirtualizerHandle>(null);
  // `isPinned` keeps the target in view while rows load and are measured, until the reader's next input.
  const position = useRef({
    isFollowing: !target,
    isPinned: false,
    isAtEnd: false,
    top: 0,
    markOffset: 0,
  }).current;
  const [showsLatestButton, setShowsLatestButton] = useState(false);
  const items = useMemo(() => ({ length: total }), [total]);

  function updatePosition(isScroll = false) {
    const [element, handle] = [scroller.current, virtualizer.current];
    if (!element || !handle) return;
    if (position.isFollowing && !isScroll) element.scrollTop = element.scrollHeight;
    else if (position.isPinned && !isScroll && targetRowIndex !== null)
      element.scrollTop =
        handle.getItemOffset(targetRowIndex) + position.markOffset - element.clientHeight / 3;
    const { scrollTop: top, scrollHeight, clientHeight } = element;
    position.isAtEnd = scrollHeight - top - clientHeight <= END_TOLERANCE_PX;
    if (isScroll && position.isAtEnd) position.isFollowing = !position.isPinned;
    else if (isScroll && top < position.top) position.isFollowing = false;
    position.top = top;
    setShowsLatestButton(!position.isFollowing && !position.isAtEnd);
    store.setRange(handle.findItemIndex(top), handle.findItemIndex(top + clientHeight));
  }

  function followEnd() {
    Object.assign(position, { isFollowing: true, isPinned: false });
    updatePosition();
  }

  useLayoutEffect(() => {
    if (position.isFollowing || (position.isAtEnd && !position.isPinned)) followEnd();
    else if (position.top || position.isAtEnd) updatePosition(); // not before the first jump to a target
  }, [total]);

  useLayoutEffect(() => {
    if (!target) return;
    Object.assign(position, { isFollowing: false, isPinned: true });
    scroller.current?.scrollIntoView({ block: "nearest" });
    if (!target.terms.length) position.markOffset = 0;
    updatePosition();
  }, [target]);

  useLayoutEffect(() => {
    const unpin = () => {
      position.isPinned = false;
    };
    for (const type of INPUT_EVENTS) scroller.current?.addEventListener(type, unpin, { passive: true });
    // A row that the reader unfolds must not scroll out of view.
    scroller.current?.addEventListener("click", (event) => {
      if ((event.target as Element).closest("button")) position.isFollowing = false;
    });
  }, [position]);

  function renderRow(_: unknown, index: number) {
    const row = rows.get(index);
    if (!row) return <div key={index} class="entry-placeholder" />;
    if (!target || index !== targetRowIndex) return <EntryRow key={index} row={row} />;
    return (
      <TargetRow
        key={index}
        target={target}
        onMarked={(offset) => Object.assign(position, { markOffset: offset })}
      >
        <EntryRow row={row} matchIndex={target.terms.length ? target.index : null} />
      </TargetRow>
    );
  }

  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard scrolls it */}
      <section ref={scroller} class="thread" aria-label="Messages" tabIndex={0}>
        <Virtualizer
          ref={virtualizer}
          data={items}
          itemSize={ESTIMATED_ROW_PX}
          bufferSize={BUFFER_PX}
          keepMounted={targetRowIndex === null ? undefined : [targetRowIndex]} // a mark may lie past its estimated height
          onScroll={() => updatePosition(true)}
          onResize={() => updatePosition()}
        >
          {renderRow}
        </Virtualizer>
      </section>
      {showsLatestButton && (
        <Button
          variant="latest"
          onClick={() => {
            scroller.current?.focus();
            followEnd();
          }}
        >
          <ArrowDown />
          Latest
        </Button>
      )}
    </>
  );
}

type TargetRowProps = { target: Target; onMarked: (offset: number) => void; children: ComponentChildren };

/** `onMarked` receives the distance in pixels from the row's top to its first mark. */
function TargetRow({ target, onMarked, children }: TargetRowProps) {
  const element = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (!element.current || !target.terms.length) return;
    const { firstRange, removeHighlight } = highlightTerms(element.current, target.terms);
    if (firstRange)
      onMarked(firstRange.getBoundingClientRect().top - element.current.getBoundingClientRect().top);
    return removeHighlight;
  }, [target]);
  return (
    <div ref={element} class="marked">
      {children}
    </div>
  );
}
