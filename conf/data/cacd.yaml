name: cacd
reader: {_target_: relage.data.readers.cacd.read}
root: null   # the directory; by default $RELAGE_DATA/cacd
known_framing: [0.5, 0.5, 1.0]   # fallback crop if no face is detected: center x, center y, side
