"""The questions of a request, and the form data that answers them. OMP's `ask` tool takes an HTML form."""

from collections.abc import Iterator, Sequence
from html.parser import HTMLParser

from attrs import Factory, define, frozen

from oko.core.answers import QuestionAnswer
from oko.core.dialog_requests import format_question
from oko.core.screen_state import Question

_VOID_TAGS = frozenset({"input", "img", "br", "hr", "col", "wbr"})
_INLINE_TAGS = frozenset({"a", "b", "code", "em", "i", "kbd", "small", "span", "strong", "td", "th", "u"})
_SELF_CLOSING_TAGS = frozenset({"option", "p", "li"})  # a sibling's start tag ends the element
_IGNORED_INPUT_TYPES = frozenset({"hidden", "submit", "reset", "button"})
_MAX_DEPTH = 100  # deeper elements are flattened, to bound the recursion


@frozen
class FormField:
    name: str
    question: Question
    option_values: tuple[object, ...]

    def encode_answer(self, answer: QuestionAnswer) -> object:
        values = answer.select_values(self.option_values)
        return values if self.question.multiple else values[0]


@frozen
class Form:
    text: str
    fields: tuple[FormField, ...]


@define(eq=False)
class _Element:
    tag: str
    attributes: dict[str, str]
    children: list[_Element | str] = Factory(list)

    def iter_elements(self) -> Iterator[_Element]:
        for child in self.children:
            if isinstance(child, _Element):
                yield child
                yield from child.iter_elements()

    def join_text(self) -> str:
        """Without the content of its controls."""
        return "".join(
            child if isinstance(child, str) else child.join_text() + " " * (child.tag not in _INLINE_TAGS)
            for child in self.children
            if isinstance(child, str) or child.tag not in ("select", "textarea")
        )

    @property
    def label(self) -> str:
        return " ".join(self.join_text().split())


class _TreeBuilder(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.open_elements = [_Element("", {})]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _SELF_CLOSING_TAGS and self.open_elements[-1].tag == tag:
            self.open_elements.pop()
        element = _Element(tag, {name: value or "" for name, value in attrs})
        self.open_elements[-1].children.append(element)
        if tag not in _VOID_TAGS and len(self.open_elements) < _MAX_DEPTH:
            self.open_elements.append(element)

    def handle_endtag(self, tag: str) -> None:
        if any(element.tag == tag for element in self.open_elements):
            while self.open_elements.pop().tag != tag:
                pass

    def handle_data(self, data: str) -> None:
        self.open_elements[-1].children.append(data)


class _Preformatted(str):
    """The text of a `pre`, which keeps its whitespace."""

    __slots__ = ()


@define
class _FieldDraft:
    name: str
    text: str
    is_multiple: bool = False
    options: list[tuple[str, object]] = Factory(list)  # label and value


class _FormReader:
    """Lists a form's lines of text and its fields, in document order."""

    def __init__(self, root: _Element) -> None:
        self.parts: list[str | _FieldDraft] = [""]
        self.fields: dict[str, _FieldDraft] = {}
        self._labels_by_id = {
            element.attributes["for"]: element.label
            for element in root.iter_elements()
            if element.tag == "label" and "for" in element.attributes
        }
        self._read_children(root, {}, "")

    def _read_children(self, parent: _Element, group_attributes: dict[str, str], label: str) -> None:
        """`group_attributes` are those of the enclosing `booldeck`; `label` is the enclosing label's text."""
        for child in parent.children:
            if isinstance(child, str):
                self._add_text("" if label else child)
            elif child.tag in ("input", "select", "textarea"):
                self._read_control(child, label or self._labels_by_id.get(child.attributes.get("id", ""), ""))
            elif child.tag == "card":
                options: list[tuple[str, object]] = [
                    (group_attributes.get("yes") or "Yes", True),
                    (group_attributes.get("no") or "No", False),
                ]
                self._get_field(child, child.label).options += options
            elif child.tag == "pre":
                self.parts += [_Preformatted(child.join_text().strip("\n")), ""]
            elif child.tag == "img":
                self._add_text(f" [image: {child.attributes.get('alt', '')}] ")
            else:
                line_break = [] if child.tag in _INLINE_TAGS else [""]
                self.parts += line_break
                child_group_attributes = child.attributes if child.tag == "booldeck" else group_attributes
                self._read_children(
                    child, child_group_attributes, child.label if child.tag == "label" else label
                )
                self.parts += line_break
                self._add_text(" " * (child.tag in ("td", "th")))

    def _add_text(self, text: str) -> None:
        if isinstance(last_part := self.parts[-1], str):
            self.parts[-1] = last_part + text

    def _read_control(self, control: _Element, label: str) -> None:
        input_type = control.attributes.get("type", "").lower()
        if input_type in _IGNORED_INPUT_TYPES or not control.attributes.get("name"):
            return
        if input_type in ("radio", "checkbox"):
            field, value = self._get_field(control, ""), control.attributes.get("value")
            field.is_multiple = input_type == "checkbox"
            field.options.append((label or value or field.name, value or label or "on"))
            return
        field = self._get_field(control, label)
        field.is_multiple = control.tag == "select" and "multiple" in control.attributes
        for option in control.iter_elements():
            if option.tag == "option" and "disabled" not in option.attributes:
                field.options.append((option.label, option.attributes.get("value", option.label)))

    def _get_field(self, control: _Element, label: str) -> _FieldDraft:
        """A new field without a `label` takes the preceding line, such as a legend, as its question."""
        name = control.attributes.get("name", "")
        if name not in self.fields:
            while self.parts and isinstance(line := self.parts[-1], str) and not line.strip():
                self.parts.pop()
            if not label and self.parts and type(line := self.parts[-1]) is str:
                label = " ".join(line.split())
                self.parts.pop()
            self.fields[name] = _FieldDraft(name, label or control.attributes.get("placeholder") or name)
            self.parts += [self.fields[name], ""]
        return self.fields[name]


def parse_form(html: str) -> Form:
    tree_builder = _TreeBuilder()
    tree_builder.feed(html)
    tree_builder.close()
    lines: list[str] = []
    fields = []
    for part in _FormReader(tree_builder.open_elements[0]).parts:
        if isinstance(part, _FieldDraft):
            question = Question(part.text, tuple(label for label, _ in part.options), part.is_multiple)
            fields.append(FormField(part.name, question, tuple(value for _, value in part.options)))
            lines += format_question(question)
        elif part.strip():
            lines.append(part.rstrip() if isinstance(part, _Preformatted) else " ".join(part.split()))
    return Form("\n".join(lines), tuple(fields))


def encode_form(fields: Sequence[FormField], answers: Sequence[QuestionAnswer]) -> dict[str, object]:
    return {field.name: field.encode_answer(answer) for field, answer in zip(fields, answers, strict=True)}
