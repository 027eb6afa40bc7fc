"""Reduces GitHub's OpenAPI description and webhook examples to the fixtures in `octokit/`.

Usage: python -m tests.github.reduce_octokit OPENAPI_TARBALL WEBHOOKS_EXAMPLES_TARBALL
"""

import json
import sys
import tarfile
from pathlib import Path

from tests.support.fake_github import OPERATIONS

FIXTURE_DIRECTORY = Path(__file__).with_name("octokit")
# For each event, the first example with each of these actions or refs is used.
EVENTS = {
    "pull_request": ("opened", "synchronize", "labeled", "unlabeled"),
    "pull_request_review": ("submitted", "dismissed"),
    "merge_group": ("checks_requested",),
    "push": ("refs/heads/master", "refs/tags/simple-tag"),
    "workflow_run": ("completed",),
    "workflow_dispatch": ("refs/heads/main",),
}
SCHEMA_KEYWORDS = ("type", "enum", "required", "nullable", "maxLength")


def read_tar_member(tarball, name):
    with tarfile.open(tarball) as archive:
        return archive.extractfile(f"package/{name}").read()


class OpenApiDescription:
    def __init__(self, raw):
        self.raw = raw
        self.shapes = {}

    def resolve_reference(self, node):
        kind, name = node["$ref"].split("/")[-2:] if "$ref" in node else (None, None)
        return self.resolve_reference(self.raw["components"][kind][name]) if kind else node

    def reduce_schema(self, schema):
        schema = self.resolve_reference(schema)
        reduced = {key: schema[key] for key in SCHEMA_KEYWORDS if key in schema}
        if "properties" in schema:
            reduced["properties"] = {
                name: self.reduce_schema(subschema) for name, subschema in schema["properties"].items()
            }
        return reduced

    def extract_shape(self, schema):
        """Return the field names of the response `schema`. A named schema is stored once in `shapes` and
        referenced by name.
        """
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            if name not in self.shapes:
                self.shapes[name] = None
                self.shapes[name] = self.extract_shape(self.resolve_reference(schema))
            return name
        if "items" in schema:
            return self.extract_shape(schema["items"])
        fields = {}
        for part in [
            schema,
            *(self.resolve_reference(p) for key in ("anyOf", "oneOf") for p in schema.get(key, [])),
        ]:
            properties = part.get("properties", {}).items()
            fields |= {
                field_name: self.extract_shape(subschema)
                for field_name, subschema in properties
                if not field_name.endswith("_url") or field_name in ("upload_url", "target_url")
            }
        return fields or None

    def reduce_operation(self, method, path, raw):
        parameters = [self.resolve_reference(parameter) for parameter in raw.get("parameters", [])]
        body = raw.get("requestBody", {}).get("content", {}).get("application/json")
        success_response = self.resolve_reference(next(iter(raw["responses"].values())))
        reply = success_response.get("content", {}).get("application/json")
        return {
            "method": method.upper(),
            "path": path,
            "query": {
                parameter["name"]: self.reduce_schema(parameter["schema"])
                for parameter in parameters
                if parameter["in"] == "query"
            },
            "body": body and self.reduce_schema(body["schema"]),
            "reply": reply and self.extract_shape(reply["schema"]),
        }


def reduce_description(raw):
    description = OpenApiDescription(raw)
    operations = {
        operation["operationId"]: description.reduce_operation(method, path, operation)
        for path, methods in raw["paths"].items()
        for method, operation in methods.items()
        if operation["operationId"] in OPERATIONS
    }
    assert operations.keys() == OPERATIONS.keys(), OPERATIONS.keys() - operations.keys()
    return operations, description.shapes


def remove_links(value):
    if isinstance(value, dict):
        return {k: remove_links(v) for k, v in value.items() if not k.endswith(("url", "_links"))}
    return [remove_links(item) for item in value] if isinstance(value, list) else value


def reduce_examples(webhooks):
    examples = {webhook["name"]: webhook["examples"] for webhook in webhooks}
    return {
        f"{name} {kind}": remove_links(
            next(example for example in examples[name] if example.get("action", example.get("ref")) == kind)
        )
        for name, kinds in EVENTS.items()
        for kind in kinds
    }


def write_fixture(name, entries):
    lines = [
        f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()
    ]
    (FIXTURE_DIRECTORY / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    openapi, examples = sys.argv[1:]
    operations, shapes = reduce_description(
        json.loads(read_tar_member(openapi, "generated/api.github.com.json"))
    )
    write_fixture("operations.json", operations)
    write_fixture("shapes.json", shapes)
    write_fixture(
        "events.json", reduce_examples(json.loads(read_tar_member(examples, "api.github.com/index.json")))
    )
    (FIXTURE_DIRECTORY / "LICENSE").write_bytes(read_tar_member(openapi, "LICENSE"))
