name: benchmark
reader: {_target_: relage.data.readers.benchmark.read}
labels: null   # an annotation file of the Facial Age Estimation Benchmark, such as AgeDB.json
root: null     # the directory of that data set's images
