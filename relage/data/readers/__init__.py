"""One reader per data set: a function `read` that returns a `DatasetIndex`."""
