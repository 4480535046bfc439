// One defect: its report, its history, its interventions, and its actions.

import { ChevronDown } from "lucide-preact";
import { isReadOnly } from "../../auth/credentials.ts";
import { Button, runAction, WritableOnly } from "../../components/buttons.tsx";
import { type FormOptions, openFormDialog } from "../../components/dialogs.tsx";
import { FieldList, Page, QueryResult, Section } from "../../components/layout.tsx";
import { MenuButton } from "../../components/menu.tsx";
import { AgentLink, Pill, Timestamp } from "../../components/text.tsx";
import type { DefectDetail, DefectNote, DefectState } from "../../feed/api.ts";
import { callMethod, type Params } from "../../feed/connection.ts";
import { useQuery } from "../../feed/hooks.ts";
import { getAgentName, getNameById } from "../../feed/names.ts";
import { agents, getAgentKey } from "../../feed/store.ts";
import { revealControls } from "../../lib/controls.ts";
import { DeliveryList } from "../send/deliveries.tsx";
import { DETAIL_FIELDS, REVISION_PLACEHOLDER } from "./fields.ts";

const REASON_FIELDS = [{ name: "reason", label: "Reason" }];

const ACTION_FORMS = {
  note: {
    confirmLabel: "Add a note",
    fields: [{ name: "text", label: "Note", isMultiline: true, isRequired: true }],
  },
  repaired: {
    confirmLabel: "Mark repaired",
    fields: [{ name: "revision", label: "Revision", isRequired: true, placeholder: REVISION_PLACEHOLDER }],
  },
  close: { confirmLabel: "Close", fields: REASON_FIELDS },
  withdraw: {
    confirmLabel: "Withdraw",
    fields: REASON_FIELDS,
    help: "It was no defect, so it earns and costs nobody anything.",
  },
  reopen: { confirmLabel: "Reopen", fields: REASON_FIELDS },
} satisfies Record<string, Partial<FormOptions>>;

type Verb = keyof typeof ACTION_FORMS;

// Selects only which buttons to show. The service decides what is allowed.
const VERBS_BY_STATE: Record<DefectState, Verb[]> = {
  open: ["note", "repaired", "close", "withdraw"],
  repaired: ["note", "close", "reopen"],
  closed: ["note", "reopen"],
  withdrawn: ["note", "reopen"],
};

export function DefectPage({ id }: { id: string }) {
  const query = useQuery("defects.show", { id }, { after: ["defect", "delivery", "instruction"] });
  const defect = query.value;

  function openActionForm(verb: Verb) {
    const form = ACTION_FORMS[verb];
    async function submitAction(values: object) {
      await callMethod(`defects.${verb}`, { id, ...values });
      query.refresh();
    }
    openFormDialog({ ...form, title: `${form.confirmLabel}: ${id}`, onSubmit: submitAction });
  }

  const subtitle = defect && (
    <>
      {defect.id} <Pill status={defect.state} />
    </>
  );
  const actions = defect && (
    <WritableOnly>
      {VERBS_BY_STATE[defect.state].map((verb) => (
        <Button key={verb} onClick={() => openActionForm(verb)}>
          {ACTION_FORMS[verb].confirmLabel}
        </Button>
      ))}
    </WritableOnly>
  );
  return (
    <Page title={revealControls(defect?.title ?? id)} subtitle={subtitle} actions={actions}>
      <QueryResult query={query}>{(defect) => <DefectBody defect={defect} />}</QueryResult>
    </Page>
  );
}

function DefectBody({ defect }: { defect: DefectDetail }) {
  const isAssignable = defect.state === "open" && !isReadOnly.value;
  const fields = {
    Owner: isAssignable ? <OwnerMenu defect={defect} /> : defect.owner && <AgentLink id={defect.owner} />,
    "Held by": defect.holders.length > 0 && (
      <div class="actions">
        {defect.holders.map((holder) => (
          <AgentLink key={holder} id={holder} />
        ))}
      </div>
    ),
    Recorded: (
      <>
        <Timestamp at={defect.recordedAt} /> by <AgentLink id={defect.recordedBy} />
      </>
    ),
    ...Object.fromEntries(
      DETAIL_FIELDS.map(({ name, label }) => [
        label,
        defect[name] && <p class="prose">{revealControls(defect[name])}</p>,
      ]),
    ),
    Revision: defect.revision && <span class="mono">{defect.revision}</span>,
  };
  return (
    <>
      <div class="card padded">
        <FieldList fields={fields} />
      </div>
      {defect.notes.length > 0 && (
        <Section title="History">
          <ul class="card records">
            {defect.notes.map((note, index) => (
              <NoteItem key={index} {...note} />
            ))}
          </ul>
        </Section>
      )}
      {defect.interventions.length > 0 && (
        <Section title="Interventions">
          <DeliveryList records={defect.interventions} />
        </Section>
      )}
    </>
  );
}

function OwnerMenu({ defect: { id, owner } }: { defect: DefectDetail }) {
  const buildItem = (label: string, isChecked: boolean, params: Partial<Params<"defects.assign">>) => ({
    label,
    isChecked,
    onSelect: () => runAction(() => callMethod("defects.assign", { ...params, id })),
  });
  const listItems = () => [
    ...[...agents.value.values()]
      .filter(({ role }) => role)
      .map((agent) =>
        buildItem(getAgentName(agent), getAgentKey(agent) === owner, { owner: getAgentKey(agent) }),
      ),
    buildItem("Nobody", !owner, { nobody: true }),
  ];
  const name = owner ? getNameById(owner) : "nobody";
  return (
    <MenuButton label={`Owner: ${name}`} class="button quiet" listItems={listItems}>
      {name}
      <ChevronDown />
    </MenuButton>
  );
}

function NoteItem({ kind, text, by, at }: DefectNote) {
  const owner = kind === "assigned" && text?.match(/^to (?!nobody$)(\S+)$/)?.[1];
  return (
    <li>
      <div class="record-head">
        <Pill status={kind} />
        <AgentLink id={by} />
        <Timestamp at={at} />
      </div>
      {owner ? (
        <p>
          to <AgentLink id={owner} />
        </p>
      ) : (
        text && <p class="prose">{revealControls(text)}</p>
      )}
    </li>
  );
}
