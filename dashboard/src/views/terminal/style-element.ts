// `<oko-style>` replaces `<style>` in xterm.js (see xterm-csp-plugin.ts). Its text becomes a constructed stylesheet.

class ConstructedStyleElement extends HTMLElement {
  #sheet = new CSSStyleSheet();

  override set textContent(rules: string) {
    this.#sheet.replaceSync(rules);
  }

  connectedCallback() {
    document.adoptedStyleSheets.push(this.#sheet);
  }

  disconnectedCallback() {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((sheet) => sheet !== this.#sheet);
  }
}

customElements.define("oko-style", ConstructedStyleElement);
