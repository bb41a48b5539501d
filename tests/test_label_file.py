import csv
import datetime
import io
import shlex
import unicodedata
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_command

from relage.csv_io import read_csv
from relage.data import table_formats
from relage.data.readers import label_file
from relage.data.records import FaceRecord
from relage.data.spreadsheet import read_table_rows
from relage.errors import RelageError

TABLE = "path,age,subject,site\nimg/a.jpg,31.5,Zoë,x\nimg/b.jpg,7,007,y\n"
TABLE_VARIANTS = {
    "semicolons": TABLE.replace(",", ";").replace("31.5", "31,5").encode(),
    "tabs": TABLE.replace(",", "\t").encode(),
    "bom": TABLE.encode("utf-8-sig"),
    "utf-16": TABLE.replace(",", "\t").encode("utf-16"),
    "windows": TABLE.replace("/", "\\").replace("\n", "\r\n").encode(),
    "letter case": TABLE.replace("path,age,subject", "Path,AGE,Subject").encode(),
    "spaces": TABLE.replace(",", " , ").encode(),
    "full width": TABLE.replace("31.5", "３１．５").replace("x", "ｘ\xa0").encode(),
    "decomposed": unicodedata.normalize("NFD", TABLE).encode(),
    "empty rows": TABLE.replace("\n", "\n,,,\n\n").encode(),
    "title": f"Our images, by age\n\n{TABLE}".encode(),
}
LEGACY_SUBJECTS = {"cp1252": "zoë", "cp1251": "альфа", "gbk": "甲", "shift_jis": "乙"}
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def read_labels(directory, content, *, encoding=None, **columns):
    file = directory / "labels.csv"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return label_file.read(str(file), columns, encoding).samples


def make_table(**columns):
    """Return a CSV table with `path`, `age`, and a column for each space-separated string."""
    rows = zip(*(values.split() for values in columns.values()), strict=True)
    lines = [f"{index}.jpg,30,{','.join(row)}" for index, row in enumerate(rows)]
    return "\n".join([f"path,age,{','.join(columns)}", *lines])


def make_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def read_workbook(directory, workbook, sheet=None):
    workbook.save(directory / "labels.xlsx")
    return label_file.read(str(directory / "labels.xlsx"), {}, sheet=sheet).samples


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_table_variants_give_equal_records(variant, tmp_path):
    assert read_labels(tmp_path, TABLE_VARIANTS[variant]) == [
        FaceRecord(str(tmp_path / "img" / "a.jpg"), 31.5, "zoë", attributes={"site": "x"}),
        FaceRecord(str(tmp_path / "img" / "b.jpg"), 7, "007", attributes={"site": "y"}),
    ]


def test_columns_can_be_mapped(tmp_path):
    content = "Photo,Age (years)\n/a.jpg,3\n"
    (record,) = read_labels(tmp_path, content, path="photo", age="Age (years)")
    assert (record.path, record.age) == ("/a.jpg", 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,age\na.jpg,3\nb.jpg,thirty\n", "row 3: age is 'thirty'"),
        ("path,age\na.jpg,-1\n", "row 2: age is '-1'"),
        ("path,age\na.jpg,1984\n", "row 2: age is '1984'"),
        ("path,age\na.jpg,\n", "row 2: age is ''"),
        ("path,age\na.jpg,31,5\n", "row 2: 3 cells under 2 columns"),
        ("path,age,split\na.jpg,3,tset\n", "Did you mean 'test'"),
        ("path,ages\na.jpg,3\n", "no column 'age'.*data.columns.age=ages$"),
        ("filename,age\na.jpg,3\n", "no column 'path'.*data.columns.path=filename$"),
        ("Title\nimage;Age (years)\n", "path=image 'data.columns.age=age_\\(years\\)'$"),
        ("path,age,Age\na.jpg,3,4\n", "two columns named 'age'"),
        ('path,age,note\na.jpg,1,x\nb.jpg,2,"tall\nc.jpg,3,x\n', "row 3: a quote"),
        ('path,age,note\na.jpg,1,"tall\nb.jpg,2,6"\nc.jpg,3,x\n', "row 2: a quote"),
        ('path,age,note\na.jpg,1,"tall\n' + "b.jpg,2,x\n" * 20_000, "row 2: a quote"),
        (b"PK\3\4\0\0\0", "not a text file"),
        ("path,age,subject\na.jpg,1,é\n".encode() + b"b.jpg,2,\xe9\n", "in the encoding UTF-8"),
        ("", "is empty"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_invalid_table_error_names_cause(content, message, tmp_path):
    with pytest.raises(RelageError, match=message):
        read_labels(tmp_path, content)


def test_quoted_cell_may_span_lines(tmp_path):
    records = read_labels(tmp_path, 'path,age,note\na.jpg,1,"tall,\nthin"\nb.jpg,2,6"\n')
    assert [record.attributes["note"] for record in records] == ["tall, thin", '6"']


@pytest.mark.parametrize(("encoding", "subject"), LEGACY_SUBJECTS.items())
def test_legacy_encoding_must_be_named(encoding, subject, tmp_path):
    content = f"path,age,subject\na.jpg,30,{subject}\n".encode(encoding)
    with pytest.raises(RelageError, match=r"data\.encoding="):
        read_labels(tmp_path, content)
    assert read_labels(tmp_path, content, encoding=encoding)[0].subject == subject


def test_unknown_encoding_or_role_is_refused(tmp_path):
    with pytest.raises(RelageError, match="Did you mean 'subject'"):
        read_labels(tmp_path, TABLE, subjects="site")
    with pytest.raises(RelageError, match=r"data\.encoding=ansi1 is unknown"):
        read_labels(tmp_path, TABLE, encoding="ansi1")


@pytest.mark.parametrize(("table_form", "file_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_path_matches_either_unicode_form(table_form, file_form, tmp_path):
    directory = tmp_path / unicodedata.normalize(table_form, "données")
    image = directory / unicodedata.normalize(file_form, "été/zoë.jpg")
    image.parent.mkdir(parents=True)
    image.touch()
    content = unicodedata.normalize(table_form, "path,age\nété/zoë.jpg,3\n")
    assert Path(read_labels(directory, content)[0].path).samefile(image)


@pytest.mark.parametrize(
    "name", ["subject_id", "Subject ID", "person", "PersonName", "identity", "patient-no", "id_num"]
)
def test_subject_column_with_usual_name_is_used(name, tmp_path):
    records = read_labels(tmp_path, make_table(**{name: "a a b"}, id="1 1 2"))
    assert [record.subject for record in records] == ["a", "a", "b"]
    assert records[0].attributes == {"id": "1"}


@pytest.mark.parametrize(
    ("columns", "role"),
    [
        ({"person_id": "a a b", "identity": "c d d"}, "subject"),
        ({"id": "a a b"}, "subject"),
        ({"name": "a A b"}, "subject"),
        ({"std": "1 2 3"}, "age_std"),
        ({"is_train": "1 1 0"}, "split"),
    ],
)
def test_ambiguous_column_requires_choice(columns, role, tmp_path):
    content, name = make_table(**columns), next(iter(columns))
    with pytest.raises(RelageError, match=f"data.columns.{role}={name}, or pass .*{role}=false"):
        read_labels(tmp_path, content)
    record = read_labels(tmp_path, content, **{role: False})[0]
    assert (getattr(record, role), list(record.attributes)) == (None, list(columns))


def test_exact_or_mapped_subject_column_takes_precedence(tmp_path):
    content = make_table(subject="a a b", name="c c d", person_id="e e f")
    assert read_labels(tmp_path, content)[0].subject == "a"
    assert read_labels(tmp_path, content, subject="name")[0].subject == "c"


def test_row_identifiers_and_other_columns_stay_attributes(tmp_path):
    record = read_labels(tmp_path, make_table(id="1 2 3", site_id="1 1 2", set="a a b"))[0]
    assert record[2:6] == (None, None, None, {"id": "1", "site_id": "1", "set": "a"})


def test_split_and_age_std_columns_are_detected(tmp_path):
    records = read_labels(tmp_path, make_table(usage="Training val test", age_sd="1 2 3"))
    assert [record[3:5] for record in records] == [(1, "train"), (2, "valid"), (3, "test")]


def test_missing_value_markers_exclude_given_names(tmp_path):
    records = read_labels(tmp_path, make_table(subject="NA n/a NaN Na Nan"))
    assert [record.subject for record in records] == [None, None, None, "na", "nan"]


def test_workbook_gives_same_records_as_csv(tmp_path):
    rows = [
        ["Our images"],
        [],
        ["path", "age", "subject", "age_std", "date", "glasses"],
        ["a.jpg", 31.0, 7, 2.5, datetime.date(2020, 1, 2), True],
        ["b.jpg", "7.5", "007", "#N/A", None, False],
    ]
    content = ",".join(rows[2]) + "\na.jpg,31,7,2.5,2020-01-02,TRUE\nb.jpg,7.5,007,#N/A,,FALSE\n"
    workbook = make_workbook(notes=[["no labels"]], empty=[], labels=rows)
    assert read_workbook(tmp_path, workbook) == read_labels(tmp_path, content)


def test_overrides_suggested_by_errors_work_on_command_line(
    synthetic_directory, tmp_path, run_failing_command
):
    paths = [str(synthetic_directory / f"{index:06}.png") for index in [*range(60), 999]]
    rows = [["path", "Age (years)", "id"], *([path, 30, 1] for path in paths)]
    make_workbook(labels=rows).save(tmp_path / "labels.xlsx")
    command = ["check", "data=csv", f"data.labels={tmp_path / 'labels.xlsx'}", "data.align=false"]
    command += [f"hydra.run.dir={tmp_path / 'check'}"]
    command += shlex.split(run_failing_command(*command).partition("as in ")[2])
    assert "data.columns.subject=false" in run_failing_command(*command)
    run_command(*command, "data.columns.subject=false")
    assert read_csv(tmp_path / "check" / "problems.csv")["path"].tolist() == paths[-1:]


def test_merged_subject_cell_applies_to_each_row(tmp_path):
    rows = [["path", "age", "subject"], ["a.jpg", 1, "ann"], ["b.jpg", 2], ["c.jpg", 3, "bo"]]
    workbook = make_workbook(labels=rows)
    workbook["labels"].merge_cells("C2:C3")
    assert [record.subject for record in read_workbook(tmp_path, workbook)] == ["ann", "ann", "bo"]


def test_several_sheets_with_labels_require_choice(tmp_path):
    header = ["path", "age"]
    workbook = make_workbook(first=[header, ["a.jpg", 1]], second=[header, ["b.jpg", 2]])
    with pytest.raises(RelageError, match=r"sheets first, second.*data\.sheet="):
        read_workbook(tmp_path, workbook)
    with pytest.raises(RelageError, match="Did you mean 'second'"):
        read_workbook(tmp_path, workbook, "secnd")
    assert read_workbook(tmp_path, workbook, "second")[0].age == 2
    workbook["second"].sheet_state = "hidden"
    assert read_workbook(tmp_path, workbook)[0].age == 1


def test_invalid_workbook_error_names_cause(tmp_path, monkeypatch):
    rows = [[], ["path", "age"], ["a.jpg", datetime.date(2020, 3, 9)], ["x" * 30_000]]
    with pytest.raises(RelageError, match="row 3: age is '2020-03-09'"):
        read_workbook(tmp_path, make_workbook(labels=rows))
    monkeypatch.setattr(table_formats, "MAX_BYTES", 30_000)  # exceeded only after decompression
    with pytest.raises(RelageError, match="larger than the limit"):
        read_workbook(tmp_path, make_workbook(labels=rows))
    (tmp_path / "labels.xlsx").write_text(TABLE)
    with pytest.raises(RelageError, match="not a readable Excel workbook"):
        label_file.read(str(tmp_path / "labels.xlsx"), {})


@st.composite
def generate_tables(draw):
    """Generate rows, the header first, with the required columns in any position."""
    header = draw(st.permutations(["path", "age", "note", "site"][: draw(st.integers(2, 4))]))
    text = st.text(",;\t|\"'\\\n #aé甲", max_size=6)
    rows = [
        [
            {"path": f"{draw(text)}{index}.jpg", "age": "30"}.get(name) or draw(text)
            for name in header
        ]
        for index in range(draw(st.integers(1, 5)))
    ]
    return [header, *rows]


def read_cells(file):
    return [list(row.cells.values()) for row in read_table_rows(file, ["path", "age"])]


@SEEDED
@given(
    table=generate_tables(),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    terminator=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_written_table_is_read_whole_or_refused(
    tmp_path_factory, table, delimiter, quoting, terminator, encoding
):
    text, file = io.StringIO(), tmp_path_factory.getbasetemp() / "written.csv"
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=terminator).writerows(
        table
    )
    file.write_bytes(text.getvalue().encode(encoding))
    try:
        assert read_cells(file) == [[cell.strip() for cell in row] for row in table[1:]]
    except RelageError:
        # The only valid input that may be refused resembles rows merged by stray quotes.
        assert any("\n" in cell and delimiter in cell for row in table for cell in row)


@SEEDED
@given(table=generate_tables(), delimiter=st.sampled_from(",;\t|"))
def test_unescaped_quotes_never_drop_rows(tmp_path_factory, table, delimiter):
    file = tmp_path_factory.getbasetemp() / "unescaped.csv"
    replacements = str.maketrans(dict.fromkeys(",;\t|\n", '"'))
    lines = [delimiter.join(cell.translate(replacements) for cell in row) for row in table]
    file.write_text("\n".join(lines), "utf-8")
    try:
        assert len(read_cells(file)) == len(table) - 1
    except RelageError as error:
        assert any('"' in line for line in lines)
        assert ", row " in str(error)
