// The fields of a defect's report.

import type { FormField } from "../../components/dialogs.tsx";
import type { Defect } from "../../feed/api.ts";

export const REVISION_PLACEHOLDER = "/path/to/repo@commit";

/** Those after the title. */
export const DETAIL_FIELDS: Array<FormField & { name: keyof Defect }> = [
  { name: "evidence", label: "Evidence", isMultiline: true },
  { name: "criterion", label: "Done when" },
  { name: "impact", label: "Impact" },
  { name: "repair", label: "Suggested repair" },
  { name: "product", label: "Product" },
  { name: "surface", label: "Surface" },
  { name: "foundIn", label: "Found in", placeholder: REVISION_PLACEHOLDER },
];
