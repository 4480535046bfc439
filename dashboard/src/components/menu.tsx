// A button that opens a menu.

import { Check } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

const VIEWPORT_MARGIN_PX = 8;

export type MenuItem = { label: string; onSelect: () => void; isChecked?: boolean };

type MenuButtonProps = {
  label: string;
  class: string;
  children: ComponentChildren;
  /** Called when the menu opens, so that its items do not move under the pointer. */
  listItems: () => MenuItem[];
  shortcut?: string;
};

export function MenuButton({ label, class: className, children, listItems, shortcut }: MenuButtonProps) {
  const [items, setItems] = useState<MenuItem[] | null>(null);
  const button = useRef<HTMLButtonElement>(null);
  return (
    <>
      <button
        ref={button}
        type="button"
        class={className}
        aria-label={label}
        title={label}
        aria-haspopup="menu"
        aria-keyshortcuts={shortcut}
        onClick={() => setItems(listItems())}
      >
        {children}
      </button>
      {items && button.current && (
        <Menu label={label} items={items} anchor={button.current} onClose={() => setItems(null)} />
      )}
    </>
  );
}

type MenuProps = { label: string; items: MenuItem[]; anchor: HTMLElement; onClose: () => void };

function Menu({ label, items, anchor, onClose }: MenuProps) {
  const menuRef = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (menuRef.current) showMenu(menuRef.current, anchor);
  }, [anchor]);

  function closeMenu() {
    anchor.focus();
    onClose();
  }

  function handleKey(event: KeyboardEvent) {
    const buttons = [...(menuRef.current?.querySelectorAll("button") ?? [])];
    const index = buttons.indexOf(document.activeElement as HTMLButtonElement);
    const nextIndex = { ArrowDown: (index + 1) % buttons.length, ArrowUp: index - 1, Home: 0, End: -1 }[
      event.key
    ];
    if (nextIndex !== undefined) buttons.at(nextIndex)?.focus();
    else if (event.key === "Escape" || event.key === "Tab") closeMenu();
    else return;
    event.preventDefault();
  }

  return (
    <div
      ref={menuRef}
      class="menu"
      popover="auto"
      role="menu"
      aria-label={label}
      onKeyDown={handleKey}
      onToggle={({ newState }) => newState === "closed" && onClose()}
    >
      {items.map(({ label, onSelect, isChecked }, index) => (
        <button
          key={index}
          type="button"
          tabIndex={-1}
          {...(isChecked === undefined
            ? { role: "menuitem" }
            : { role: "menuitemradio", "aria-checked": isChecked })}
          onClick={() => {
            closeMenu();
            onSelect();
          }}
        >
          {isChecked !== undefined && <Check />}
          <span>{label}</span>
        </button>
      ))}
    </div>
  );
}

function showMenu(menu: HTMLElement, anchor: HTMLElement) {
  menu.showPopover();
  const { left, top, bottom } = anchor.getBoundingClientRect();
  const { width, height } = menu.getBoundingClientRect();
  const fitsBelow = bottom + height + VIEWPORT_MARGIN_PX < innerHeight;
  menu.style.left = `${Math.max(Math.min(left, innerWidth - width - VIEWPORT_MARGIN_PX), VIEWPORT_MARGIN_PX)}px`;
  menu.style.top = `${fitsBelow ? bottom + 4 : Math.max(top - height - 4, VIEWPORT_MARGIN_PX)}px`;
  (menu.querySelector<HTMLElement>('[aria-checked="true"]') ?? menu.querySelector("button"))?.focus();
}
