"""Small files that expand past a documented limit, for the tests and for `benchmarks.limits`."""

import gzip
import io
import json
import zipfile
from collections.abc import Callable
from typing import NamedTuple

import pyarrow
from openpyxl.xml.constants import SHARED_STRINGS

from tests.support.typed_files import build_parquet, build_pdf, build_pdf_page, build_workbook

MIB = 1 << 20
SHEET_PART = "xl/worksheets/sheet2.xml"
_NAMESPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
HEADER_ROW = '<row><c t="str"><v>query</v></c><c t="str"><v>tags</v></c></row>'


class ExpandingFile(NamedTuple):
    name: str
    build: Callable[[], bytes]
    expected_error: str

    def get_command(self):
        """Return the arguments of a command that reads the file, with a config that names it as the suite."""
        if self.name.endswith(".pdf"):
            return ["generate", self.name, "--out", "out.jsonl"]
        if self.name.startswith("traces"):
            return ["harvest", self.name, "--out", "out.jsonl", "--no-mask"]
        return ["run", "--dry-run"]


def build_zip(parts, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression, compresslevel=1) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def read_zip(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def build_raw_workbook(rows, after_rows="", prolog="", shared_string=""):
    """Return a workbook whose sheet has the XML `rows`."""
    parts = read_zip(build_workbook([["query"]]))
    parts[SHEET_PART] = (
        f"{prolog}<worksheet {_NAMESPACE}><sheetData>{rows}</sheetData>{after_rows}</worksheet>"
    )
    parts["xl/strings.xml"] = f"<sst {_NAMESPACE}><si><t>{shared_string}</t></si></sst>"
    override = f'<Override PartName="/xl/strings.xml" ContentType="{SHARED_STRINGS}"/><Override'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(b"<Override", override.encode(), 1)
    return build_zip(parts)


def _build_shared_string_workbook():
    rows = HEADER_ROW + '<row><c t="s"><v>0</v></c></row>' * 5000
    return build_raw_workbook(rows, shared_string="a" * 32_000)


def _build_sparse_workbook():
    return build_raw_workbook(f"<row>{'<c><v>1</v></c>' * 5000}</row>" + "<row><c><v>1</v></c></row>" * 5000)


def _build_repeated_texts(row_count, text_length):
    indexes = pyarrow.array([0] * row_count, pyarrow.int32())
    return pyarrow.DictionaryArray.from_arrays(indexes, pyarrow.array(["a" * text_length]))


def _build_query_parquet(queries, **options):
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False} | options
    return build_parquet(pyarrow.table({"query": queries}), dictionary_pagesize_limit=64 * MIB, **options)


def _build_nested_forms_pdf():
    def build_form(number):
        entries = b"/Subtype/Form/BBox[0 0 1 1]/Resources<</XObject<</X %d 0 R>>>>" % (number + 1)
        return entries, b"/X Do " * 30

    forms = [*map(build_form, range(3, 6)), (b"/Subtype/Form/BBox[0 0 1 1]", build_pdf_page("a" * 10_000))]
    return build_pdf([b"/X Do"], b"/XObject<</X 3 0 R>>", other_streams=forms)


def _build_long_mapping_pdf():
    character_map = b"1 beginbfchar <61> <%s> endbfchar" % (b"0061" * 250)
    return build_pdf(
        [build_pdf_page("a" * MIB)], font=b"/ToUnicode 3 0 R", other_streams=[(b"", character_map)]
    )


def _build_span_line(answer_length):
    attribute = {"key": "output.value", "value": {"stringValue": "a" * answer_length}}
    span = {"traceId": "1", "spanId": "1", "attributes": [attribute]}
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode() + b"\n"


def _build_nested_aliases():
    levels = (f"- &a{level} [{', '.join([f'*a{level - 1}'] * 10)}]" for level in range(1, 12))
    return "\n".join(["- &a0 [query]", *levels]).encode()


def _build_merge_keys():
    return b"- &a {%s}\n" % b", ".join(b"k%d: 1" % index for index in range(5000)) + b"- <<: *a\n" * 5000


EXPANDING_FILES = {
    "workbook, padded part": ExpandingFile(
        "a.xlsx", lambda: build_zip({"a.xml": bytes(129 * MIB)}, zipfile.ZIP_ZSTANDARD), "exceeds 128 MiB"
    ),
    "workbook, shared string": ExpandingFile("a.xlsx", _build_shared_string_workbook, "exceeds 128 MiB"),
    "workbook, sparse cells": ExpandingFile("a.xlsx", _build_sparse_workbook, "exceeds 128 MiB"),
    "workbook, XML entity": ExpandingFile(
        "a.xlsx",
        lambda: build_raw_workbook(HEADER_ROW, prolog='<!-- a --><!DOCTYPE a [<!ENTITY a "a">]>'),
        "not a valid Excel",
    ),
    "Parquet, dictionary": ExpandingFile(
        "a.parquet", lambda: _build_query_parquet(_build_repeated_texts(4096, MIB)), "exceeds 2048 MiB"
    ),
    "Parquet, list of repeats": ExpandingFile(
        "a.parquet",
        lambda: _build_query_parquet(
            pyarrow.ListArray.from_arrays([0, 1000], _build_repeated_texts(1000, MIB))
        ),
        "a cell of `query` is over the limit of 16 MiB",
    ),
    "Parquet, one large page": ExpandingFile(
        "a.parquet", lambda: _build_query_parquet(["a" * 40 * MIB]), "100 times its compressed size"
    ),
    "Parquet, run lengths": ExpandingFile(
        "a.parquet",
        lambda: _build_query_parquet(pyarrow.nulls(5_000_000, pyarrow.int8()), row_group_size=5_000_000),
        "100 times its compressed size",
    ),
    "PDF, repeated page": ExpandingFile(
        "a.pdf", lambda: build_pdf([build_pdf_page("a" * MIB)] * 100), "limit of 64 MiB"
    ),
    "PDF, one large stream": ExpandingFile("a.pdf", lambda: build_pdf([b" " * 65 * MIB]), "limit of 64 MiB"),
    "PDF, nested forms": ExpandingFile("a.pdf", _build_nested_forms_pdf, "limit of 64 MiB"),
    "PDF, character map": ExpandingFile("a.pdf", _build_long_mapping_pdf, "limit of 64 MiB"),
    "gzip, many records": ExpandingFile(
        "traces.jsonl.gz", lambda: gzip.compress(_build_span_line(1000) * 1000) * 4000, "100 times its size"
    ),
    "gzip, one record": ExpandingFile(
        "traces.jsonl.gz", lambda: gzip.compress(_build_span_line(17 * MIB), 1), "limit of 16 MiB"
    ),
    "Inspect archive": ExpandingFile(
        "a.eval",
        lambda: build_zip({"header.json": bytes(257 * MIB)}, zipfile.ZIP_ZSTANDARD),
        "256 MiB for one sample",
    ),
    "YAML, nested aliases": ExpandingFile("a.yaml", _build_nested_aliases, "limit of 64 MiB"),
    "YAML, merge keys": ExpandingFile("a.yaml", _build_merge_keys, "limit of 64 MiB"),
}


def write_project(project, file, judge_url):
    """Write `file`, and a project in which `file.get_command()` reads it."""
    project.write_default_files().write_file(file.name, file.build())
    project.write_config(suite={"cases": file.name}, judge={"base_url": judge_url, "model": "m"})
