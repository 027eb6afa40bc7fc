"""Builds workbooks, Parquet files and PDFs."""

import io
import zlib

import openpyxl
import pyarrow
import pyarrow.parquet


def build_workbook(*worksheets, customize=lambda worksheet: None):
    workbook = openpyxl.Workbook()
    for rows in worksheets:
        worksheet = workbook.create_sheet()
        for row in rows:
            worksheet.append(row)
    customize(workbook.worksheets[1])
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def build_parquet(rows, **options):
    table = pyarrow.Table.from_pylist(rows) if isinstance(rows, list) else rows
    pyarrow.parquet.write_table(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def build_pdf(contents, resources=b"", font=b"", other_streams=()):
    """Return a PDF with a page for each of the content streams `contents`. Equal streams are stored once.

    `other_streams` are pairs of dictionary entries and data, and are numbered from 3.
    """
    distinct_contents = list(dict.fromkeys(contents))
    streams = [*other_streams, *((b"", content) for content in distinct_contents)]
    first_page_number = 3 + len(streams)
    kids = b" ".join(b"%d 0 R" % (first_page_number + index) for index in range(len(contents)))
    font = b"/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica%s>>>>" % font
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[%s]/Count %d/Resources<<%s%s>>>>" % (kids, len(contents), font, resources),
    ]
    for entries, data in streams:
        data = zlib.compress(data, 1)
        objects.append(
            b"<<%s/Filter/FlateDecode/Length %d>>\nstream\n%s\nendstream" % (entries, len(data), data)
        )
    for content in contents:
        number = 3 + len(other_streams) + distinct_contents.index(content)
        objects.append(b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents %d 0 R>>" % number)
    body, xref_table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, pdf_object in enumerate(objects, 1):
        xref_table += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%s\nendobj\n" % (number, pdf_object)
    trailer = b"trailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF" % (len(objects) + 1, len(body))
    return body + xref_table + trailer


def build_pdf_page(*lines):
    """Return the content stream of a page that shows `lines`."""
    return b"BT /F 12 Tf 20 TL 20 700 Td %s ET" % b" T* ".join(b"(%s) Tj" % line.encode() for line in lines)
