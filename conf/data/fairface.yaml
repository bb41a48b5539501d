name: fairface
reader: {_target_: relage.data.readers.fairface.read}
root: null   # the directory; by default $RELAGE_DATA/fairface
known_framing: [0.5, 0.33, 1.51]   # fallback crop if no face is detected: center x, center y, side
