"""Reading the files of an offline W&B run."""

import json
from collections import defaultdict

import pandas as pd
from wandb.proto.wandb_internal_pb2 import Record

BLOCK_SIZE, FILE_HEADER_SIZE, CHUNK_HEADER_SIZE = 32768, 7, 7
FULL_CHUNK, LAST_CHUNK = 1, 4


def read_records(file):
    """A `.wandb` file is a LevelDB log: chunks of protobuf records, in blocks."""
    data, offset, pending, records = file.read_bytes(), FILE_HEADER_SIZE, b"", defaultdict(list)
    while offset < len(data):
        if (remaining := BLOCK_SIZE - offset % BLOCK_SIZE) < CHUNK_HEADER_SIZE:
            offset += remaining
        length, chunk_type = (
            int.from_bytes(data[offset + 4 : offset + 6], "little"),
            data[offset + 6],
        )
        offset += CHUNK_HEADER_SIZE + length
        pending += data[offset - length : offset]
        if chunk_type in (FULL_CHUNK, LAST_CHUNK):
            record, pending = Record.FromString(pending), b""
            name = record.WhichOneof("record_type")
            records[name].append(getattr(record, name))
    return records


def parse_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_table(file, history_record, key):
    items = parse_items(history_record.item)
    assert items[f"{key}._type"] == "table-file"
    content = json.loads((file.parent / "files" / items[f"{key}.path"]).read_text())
    return pd.DataFrame(content["data"], columns=content["columns"])
