name: afad
reader: {_target_: relage.data.readers.afad.read}
root: null   # the directory; by default $RELAGE_DATA/afad
known_framing: [0.5, 0.45, 1.3]   # fallback crop if no face is detected: center x, center y, side
