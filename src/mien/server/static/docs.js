// Renders the server's OpenAPI document, so that this page always matches the code.

import { getById, createElement } from "./dom.js";

const MAX_LISTED_NAMES = 16;

const api = await (await fetch("openapi.json")).json();

const renderInlineCode = (text) =>
  text
    .split("`")
    .map((segment, index) => (index % 2 ? createElement("code", {}, segment) : segment));

const renderParagraphs = (text) =>
  text.split("\n\n").map((paragraph) => createElement("p", {}, ...renderInlineCode(paragraph)));

const renderTable = (rows) =>
  createElement(
    "table",
    {},
    ...rows.map((cells) =>
      createElement(
        "tr",
        {},
        ...cells.map((cell) => createElement("td", {}, ...renderInlineCode(cell))),
      ),
    ),
  );

const renderSection = (title, ...nodes) =>
  createElement("section", {}, createElement("h2", {}, title), ...nodes);

function getSchemaName(response) {
  const schema = response.content?.["application/json"]?.schema;
  return (schema?.items ?? schema)?.$ref?.split("/").pop();
}

function describeType(field) {
  const types = (field.anyOf ?? [field]).flatMap(({ type }) => type ?? "object");
  return types.filter((type) => type !== "null").join(" or ");
}

/** Returns a table row for each run of consecutive fields with the same description. */
function describeFields(properties) {
  const groups = [];
  for (const [name, field] of Object.entries(properties)) {
    const choices = field.enum ? ` One of ${field.enum.filter(Boolean).join(", ")}.` : "";
    const text = `(${describeType(field)}) ${field.description ?? ""}${choices}`;
    if (field.description && groups.at(-1)?.text === text) groups.at(-1).names.push(name);
    else groups.push({ names: [name], text });
  }
  return groups.map(({ names, text }) => {
    const codeNames = names.map((name) => `\`${name}\``);
    const label =
      names.length > MAX_LISTED_NAMES
        ? `${codeNames[0]} … ${codeNames.at(-1)}`
        : codeNames.join(" ");
    return [label, text];
  });
}

function describeParameter({ name, schema, description = "" }) {
  const choices = schema.enum ? ` One of ${schema.enum.join(", ")}.` : "";
  const defaultText = schema.default == null ? "" : ` Default: \`${schema.default}\`.`;
  return [`\`${name}\``, description + choices + defaultText];
}

function describeResponse(response) {
  const schemaName = getSchemaName(response);
  if (!schemaName) return response.description;
  const isList = response.content["application/json"].schema.type === "array";
  return isList
    ? `${response.description} As JSON, a list of ${schemaName}, as below.`
    : `${schemaName}, as below.`;
}

const nodes = renderParagraphs(api.info.description.replace("ADDRESS", location.origin));
const responseSchemaNames = new Set();
for (const [path, methods] of Object.entries(api.paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    const [status, response] = Object.entries(operation.responses)[0];
    const schema = getSchemaName(response);
    if (schema) responseSchemaNames.add(schema);
    nodes.push(
      renderSection(
        `${method.toUpperCase()} ${path}`,
        ...renderParagraphs(operation.description),
        renderTable([
          ...(operation.parameters ?? [])
            .filter((parameter) => parameter.in === "query")
            .map(describeParameter),
          ...(operation.requestBody ? [["Body", operation.requestBody.description]] : []),
          [`Response ${status}`, describeResponse(response)],
        ]),
      ),
    );
  }
}
for (const name of [...responseSchemaNames, "OutputInfo", "ErrorResponse"]) {
  const { description, properties, examples } = api.components.schemas[name];
  const section = renderSection(
    name,
    ...renderParagraphs(description),
    renderTable(describeFields(properties)),
  );
  if (examples) {
    section.append(
      createElement("h3", {}, "Sample response, with synthetic values"),
      createElement("pre", { tabIndex: 0 }, JSON.stringify(examples, null, 2)),
    );
  }
  nodes.push(section);
}
getById("api").append(...nodes);
