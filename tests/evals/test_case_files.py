"""Case files as people and spreadsheets save them."""

import pytest

from axon import ConfigError
from axon.evals.cases import read_case_file

EXPECTED = [{"text": "Café, now", "label": "a"}, {"text": 'Say "hi"\nplease', "label": "007"}]
PLAIN = 'text,label\n"Café, now",a\n"Say ""hi""\nplease",007\n'


def read(tmp_path, content, name="cases.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_case_file(path)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r"),
        'text;label\nCafé, now;a\n"Say ""hi""\nplease";007\n',
        'sep=|\ntext|label\nCafé, now|a\n"Say ""hi""\nplease"|007\n',
        'text\tlabel\r\nCafé, now\ta\r\n"Say ""hi""\nplease"\t007\r\n'.encode("utf-16"),
        'text, label\n"Café, now", a\n"Say ""hi""\nplease", "007"\n',
        'text,label,,\n"Café, now",a,,\n,,,\n\n"Say ""hi""\nplease",007,,\n,,,\n',
        ',text,label\n0,"Café, now",a\n1,"Say ""hi""\nplease",007\n',
        f"Tickets of May,\n,\n{PLAIN}",
    ],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, content):
    assert [case.fields for case in read(tmp_path, content)] == EXPECTED


def test_json_lines_may_have_a_mark_gaps_and_any_character(tmp_path):
    content = '{"id": 0, "text": "a\u2028b"}\r\n\r\n{"text": "c"}'.encode("utf-8-sig")
    cases = read(tmp_path, content, "cases.jsonl")
    assert [(case.id, case.fields["text"]) for case in cases] == [("0", "a\u2028b"), ("#2", "c")]


def test_a_cell_may_be_a_whole_document(tmp_path):
    assert len(read(tmp_path, f"text\n{'x' * 200_000}\n")[0].fields["text"]) == 200_000


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "text,label\nHello, you,a\n", r"c.csv:2: 'a' is in column 3, which has no name"),
        ("c.csv", "Tickets,\ntext,label\nHello,a\n", "If that line is a title, remove it"),
        ("c.csv", "text,label\nHello\n", "c.csv:2: this row has 1 of the 2 cells"),
        ("c.csv", 'text,label\n"Hello,a\nBye,b\n', "c.csv:2: the quotes in this row do not pair up"),
        ("c.csv", "text,text\na,b\n", "two columns are called 'text'"),
        ("c.csv", "a,b;c\n1,2;3\n", "both ',' and ';' could be"),
        ("c.csv", "a,b\n1,2\na,b\n3,4\n", "c.csv:3: this row repeats the header"),
        ("c.csv", "text\nCafé\n".encode("cp1252"), "c.csv:2: this is not UTF-8 text"),
        ("c.csv", "ID,text\n1,a\n1,b\n", r"c.csv:3: the id '1' is also at .*c.csv:2"),
        ("c.jsonl", '{"id": 1}\n{"id": "1"}\n', "the id '1' is also at"),
        ("c.jsonl", '{"a": 1}\n{\n"a": 2}\n', "c.jsonl:2: '{' cannot be read"),
        ("c.jsonl", '"Hello"\n', "c.jsonl:1: 'Hello' is not a case"),
        ("c.xlsx", b"PK", "Save it as .jsonl or, from a spreadsheet, as .csv"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(ConfigError, match=message):
        read(tmp_path, content, name)
