name: csv
reader: {_target_: relage.data.readers.label_file.read}
labels: null     # the label table: a delimited text file or an .xlsx workbook
encoding: null   # of a text file that is neither UTF-8 nor UTF-16, such as cp1252
sheet: null      # the name of the sheet, if several have labels
columns:         # the table's column names; null detects a column, and false disables an optional one
  {path: null, age: null, age_min: null, age_max: null, subject: null, age_std: null, split: null}
