name: morph
reader: {_target_: relage.data.readers.morph.read}
root: null   # the directory; by default $RELAGE_DATA/morph
