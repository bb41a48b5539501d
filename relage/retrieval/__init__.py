"""Selection of the reference images that the DAR compares a query with."""
