import pandas as pd
import pytest

from relage.csv_io import read_csv, write_csv

TABLE = pd.DataFrame({"path": ["=a.jpg", "b\nc.jpg"], "subject": ["007", "NA"], "age": [1.5, 31]})


def test_round_trip_preserves_text_and_numbers(tmp_path):
    write_csv(TABLE, tmp_path / "table.csv")
    assert read_csv(tmp_path / "table.csv").to_dict() == TABLE.to_dict()


def test_truncation_within_any_row_is_refused(tmp_path):
    file = tmp_path / "table.csv"
    write_csv(TABLE, file)
    content = file.read_bytes()
    row_ends = {content.index(b"'=a"), content.index(b'"b')}
    for length in set(range(len(content))) - row_ends:
        file.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"truncated|EOF inside string"):
            read_csv(file)
