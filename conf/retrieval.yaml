retrieval:
  method: nearest       # or random, among the training images of the query's initial age
  pool: 30              # P, the number of candidates per query
  references: 10        # R, the number of candidates that the DAR compares the query with
