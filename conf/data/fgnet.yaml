name: fgnet
reader: {_target_: relage.data.readers.fgnet.read}
root: null   # the directory; by default $RELAGE_DATA/fgnet
